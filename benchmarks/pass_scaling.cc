// The program of the `passes` benchmark. It builds a graph of one shape with a given number of
// nodes, and prints the CPU seconds that `passes::compile` takes for the cpu device, which
// generates no machine code. With no arguments it lists the shapes.
#include <algorithm>
#include <array>
#include <ctime>
#include <iostream>
#include <string>
#include <string_view>
#include <vector>

#include "plait/passes/plan.h"
#include "plait/plait.h"

namespace plait {
namespace {

Tensor floats(const Shape& shape) { return input(shape, DType::kFloat32); }

// No two are equal, so none are merged.
Tensor data(const Shape& shape, int number) {
  return tensor(std::vector<float>(shape.numel().value(), static_cast<float>(number)), shape);
}

// Calls `add` with 0, 1, 2... until the graph has that many nodes, those of each call included.
template <typename Add>
void grow(int64_t nodes, Add add) {
  for (int i = 0; GraphScope::current()->expanded_size() < nodes; ++i) add(i);
}

void chain(int64_t nodes) {
  Tensor x = floats({64, 64});
  grow(nodes, [&](int i) { x = ops::tanh(x * (i + 2) + 1); });
  output(x);
}

void fan(int64_t nodes) {
  const Tensor x = floats({8, 64});
  std::vector<Tensor> parts;
  grow(nodes, [&](int i) { parts.push_back(ops::exp(x * (i + 2))); });
  output(ops::concat(parts));
}

// All the products are live at once, unless the scheduler sees better.
void late_sum(int64_t nodes) {
  const Tensor x = floats({32, 32});
  std::vector<Tensor> parts;
  grow(nodes * 2 / 3, [&](int i) { parts.push_back(ops::matmul(x + (i + 1), x)); });
  Tensor total = x;
  for (const Tensor& part : parts) total = total + part;
  output(total);
}

void outputs(int64_t nodes) {
  Tensor x = floats({"n"});
  grow(nodes, [&](int i) { output(x = ops::abs(x - (i + 1))); });
}

void writes(int64_t nodes) {
  constexpr int kRows = 1024;
  const Tensor table = variable(data({kRows, 16}, 0));
  const Tensor x = floats({16});
  grow(nodes, [&](int i) {
    ops::select_(table, {i % kRows}) += ops::select_(table, {(7 * i + 1) % kRows}) * x;
  });
}

void variables(int64_t nodes) {
  const Tensor x = floats({4, 8});
  grow(nodes, [&](int i) {
    const Tensor state = variable(data({8, 8}, i));
    state *= 0.5;
    ops::slice_(ops::transpose_(state), {0}, {8}, {2}) += x;
  });
}

void views(int64_t nodes) {
  const Tensor root = floats({8, 8});
  Tensor view = root;
  grow(nodes, [&](int i) {
    if (i % 4 == 0) view = root;
    view = ops::transpose_(ops::flip_(view, i % 2));
    view += i + 1;
  });
}

void layers(int64_t nodes) {
  Tensor x = floats({16, 32});
  grow(nodes, [&](int i) {
    x = ops::relu(ops::matmul(x, constant(data({32, 32}, i))) + constant(data({32}, i)));
  });
  output(x);
}

void named(int64_t nodes) {
  Tensor x = floats({"batch", "length", 32});
  grow(nodes, [&](int i) {
    const Tensor y = ops::matmul(ops::layer_norm(x), constant(data({32, 32}, i)));
    const Tensor scores = ops::softmax(ops::matmul(y, ops::transpose(x, {0, 2, 1})) * 0.25);
    x = x + ops::gelu(ops::matmul(scores, x) + constant(data({32}, i)));
  });
  output(x);
}

void calls(int64_t nodes) {
  Tensor x = floats({"n", 16});
  const Tensor total = variable(data({16}, 0));
  const Subgraph body = create_graph(
      [&](const Tensor& y) {
        total += ops::sum(y, 0);
        return ops::tanh(y * total + 1);
      },
      x);
  grow(nodes, [&](int /*turn*/) { x = ops::call(body, x).front(); });
  output(x);
}

void loops_in_turn(int64_t nodes) {
  Tensor x = floats({"n", 16});
  const Tensor count = input({}, DType::kInt64);
  grow(nodes, [&](int i) {
    const auto turn = [&](const Tensor& y) { return ops::tanh(y * (i + 2) + 1) - y; };
    x = ops::repeat(create_graph(turn, x), count, x).front();
  });
  output(x);
}

struct GraphShape {
  std::string_view name;
  void (*build)(int64_t nodes);
};

constexpr auto kShapes = std::to_array<GraphShape>({{"chain", chain},
                                                    {"fan", fan},
                                                    {"late_sum", late_sum},
                                                    {"outputs", outputs},
                                                    {"writes", writes},
                                                    {"variables", variables},
                                                    {"views", views},
                                                    {"layers", layers},
                                                    {"named", named},
                                                    {"calls", calls},
                                                    {"loops", loops_in_turn}});

double seconds_to_compile(const GraphShape& shape, int64_t nodes) {
  Ir ir;
  {
    const GraphScope scope(ir.main_graph());
    shape.build(nodes);
  }
  const std::vector<passes::Target> targets = {{"cpu", &open_device("cpu")}};
  const std::clock_t start = std::clock();
  const passes::Plan plan = passes::compile(ir.main_graph(), targets);
  return static_cast<double>(std::clock() - start) / CLOCKS_PER_SEC;
}

}  // namespace
}  // namespace plait

int main(int argc, char** argv) {
  using plait::kShapes;
  if (argc == 1) {
    for (const plait::GraphShape& shape : kShapes) std::cout << shape.name << '\n';
    return 0;
  }
  const auto* shape = std::ranges::find(kShapes, argv[1], &plait::GraphShape::name);
  if (argc != 3 || shape == kShapes.end()) {
    std::cerr << "usage: pass_scaling [SHAPE NODES]\n";
    return 2;
  }
  plait::seconds_to_compile(*shape, 20);  // The device's libraries start up on first use.
  std::cout << plait::seconds_to_compile(*shape, std::stoll(argv[2])) << '\n';
}
