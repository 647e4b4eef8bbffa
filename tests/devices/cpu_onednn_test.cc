// oneDNN's products and convolutions, against the reference device. Operands are small whole
// numbers, so every order of summation gives the same result and comparisons are exact.
#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <functional>
#include <limits>
#include <random>
#include <thread>
#include <vector>

#include "plait/graph/text.h"
#include "plait/plait.h"

namespace plait {
namespace {

constexpr const char* kDevice = "cpu:onednn";
constexpr float kInfinity = std::numeric_limits<float>::infinity();
constexpr float kNan = std::numeric_limits<float>::quiet_NaN();
constexpr int kAnyCount = -1;

// Where an operand's data comes from, which decides how it is packed.
enum class Held : uint8_t { kConstant, kVariable, kInput };
constexpr Held kEveryWay[] = {Held::kConstant, Held::kVariable, Held::kInput};

class OneDnn : public testing::Test {
 protected:
  using Build = std::function<Tensor()>;

  int64_t pick(int64_t least, int64_t most) {
    return least + static_cast<int64_t>(random_() % (most - least + 1));
  }

  Tensor numbers(const Shape& shape) {
    const Tensor data = Tensor::empty({DType::kFloat32, shape});
    std::generate_n(data.data<float>(), shape.numel().value(), [&] { return pick(-4, 4); });
    return data;
  }

  static Tensor in(const Shape& shape, const std::string& name = "") {
    return input(shape, DType::kFloat32, name);
  }

  Tensor fixed(const Shape& shape) { return constant(numbers(shape)); }

  Tensor operand(const Shape& shape, Held held) {
    if (held == Held::kInput) return in(shape);
    return held == Held::kConstant ? fixed(shape) : variable(numbers(shape));
  }

  static Ir trace(const Build& build) {
    Ir ir;
    GraphScope scope(ir.main_graph());
    output(build(), "y");
    return ir;
  }

  TensorMap inputs_for(const Session& session, const Sizes& sizes) {
    TensorMap inputs;
    for (const Port& port : session.inputs()) {
      inputs[port.name] = numbers(port.type.shape.evaluate(sizes));
    }
    return inputs;
  }

  static void expect_equal(const Tensor& actual, const Tensor& expected) {
    ASSERT_EQ(actual.type(), expected.type());
    const auto same = [](float a, float b) { return a == b || (std::isnan(a) && std::isnan(b)); };
    const std::vector<float> a = actual.to_vector<float>(), b = expected.to_vector<float>();
    const auto [left, right] = std::ranges::mismatch(a, b, same);
    if (left == a.end()) return;
    ADD_FAILURE() << "element " << left - a.begin() << " is " << *left << ", not " << *right;
  }

  // Runs one session at each of `runs`. Of its kernels, at least one must be oneDNN's.
  void check(int kernels, const Build& build, const std::vector<Sizes>& runs = {{}}) {
    const Ir ir = trace(build);
    SCOPED_TRACE(to_text(ir, {.max_elements = 1}));
    Session cpu(ir, kDevice, {.threads = static_cast<int>(pick(1, 3)), .guard_buffers = true});
    Session reference(ir, "reference");
    for (const Sizes& sizes : runs) {
      const TensorMap inputs = inputs_for(cpu, sizes);
      expect_equal(cpu.run(inputs).at("y"), reference.run(inputs).at("y"));
    }
    if (kernels == kAnyCount) return;
    EXPECT_THAT(cpu.explain(), testing::HasSubstr("on cpu:onednn, oneDNN"));
    EXPECT_EQ(cpu.report().kernels, kernels) << cpu.explain();
  }

  // A convolution on [batch, spatial..., channels], as the layout pass leaves it.
  static Tensor conv_channels_last(const Tensor& x, const Tensor& w, int64_t padding,
                                   const OptionalOperand& bias = {}) {
    const Tensor y = ops::conv(ops::transpose(x, {0, 3, 1, 2}), w, 1, padding, 1, 1, bias);
    return ops::transpose(y, {0, 2, 3, 1});
  }

  // An input of `shape`, seen through a random transpose, slice and broadcast.
  Tensor strided_input(const Ints& shape) {
    const auto rank = static_cast<int64_t>(shape.size());
    Ints order = Ints::range(0, rank), stored = shape, starts = Ints::filled(rank, 0);
    if (pick(0, 1) == 1) std::shuffle(order.begin(), order.end() - pick(0, 1), random_);
    for (int64_t axis = 0; axis < rank; ++axis) {
      if (pick(0, 4) == 0) stored[axis] += (starts[axis] = pick(0, 2)) + pick(0, 5);
      if (axis < rank - 2 && pick(0, 5) == 0) stored[axis] = 1, starts[axis] = 0;
    }
    Tensor x = ops::transpose(in(Shape(stored).select(order)), inverse_permutation(order));
    for (int64_t axis = 0; axis < rank; ++axis) {
      if (stored[axis] <= shape[axis]) continue;
      x = ops::slice(x, starts[axis], starts[axis] + shape[axis], 1, axis);
    }
    return pick(0, 1) == 1 ? ops::broadcast_to(x, shape) : x;
  }

  Tensor random_epilogue(Tensor y, const Shape& bias_shape) {
    if (pick(0, 1) == 1) y = y + operand(bias_shape, kEveryWay[pick(0, 2)]);
    if (pick(0, 2) == 0) y = y + in(y.shape());
    if (pick(0, 2) == 0) y = y * -0.5;
    return pick(0, 1) == 1 ? ops::relu(y) : y;
  }

  std::mt19937_64 random_{static_cast<uint64_t>(GTEST_FLAG_GET(random_seed))};
};

TEST_F(OneDnn, MultipliesAtEverySizeOfOneCompilation) {
  for (const Held held : kEveryWay) {
    check(
        1, [&] { return ops::matmul(in({"b", "n", 19}), operand({19, 27}, held)); },
        {{{"b", 1}, {"n", 1}}, {{"b", 3}, {"n", 0}}, {{"b", 1}, {"n", 50}}, {{"b", 7}, {"n", 41}}});
  }
  check(1, [&] { return ops::matmul(in({"m", "k"}), in({"k", "n"})); },
        {{{"m", 1}, {"k", 1}, {"n", 1}},
         {{"m", 5}, {"k", 0}, {"n", 3}},
         {{"m", 300}, {"k", 9}, {"n", 1}},
         {{"m", 1}, {"k", 70}, {"n", 33}}});
}

TEST_F(OneDnn, BroadcastsABatchThatIsOneAtRunTime) {
  check(1, [&] { return ops::matmul(in({"a", 2, 5, 8}), in({"b", 1, 8, 6})); },
        {{{"a", 1}, {"b", 3}}, {{"a", 3}, {"b", 1}}, {{"a", 3}, {"b", 3}}, {{"a", 1}, {"b", 1}}});
}

TEST_F(OneDnn, FusesEachEpilogueInEitherOperandOrder) {
  const std::function<Tensor(const Tensor&)> epilogues[] = {
      [&](const Tensor& y) { return y + fixed({10}); },
      [&](const Tensor& y) { return in({1, 1, 10}) + y; },
      [&](const Tensor& y) { return y + in(y.shape()); },
      [&](const Tensor& y) { return 0.25 * y; },
      [&](const Tensor& y) { return y / -8; },
      [&](const Tensor& y) { return ops::maximum(0, y); },
      [&](const Tensor& y) { return ops::relu((in(y.shape()) + (y + fixed({10}))) * 2); },
      [&](const Tensor& y) { return ops::relu(ops::reshape(y, {-1, 10}) + fixed({10})); }};
  for (const auto& epilogue : epilogues) {
    for (const Held held : kEveryWay) {
      check(1, [&] { return epilogue(ops::matmul(in({2, "n", 12}), operand({12, 10}, held))); },
            {{{"n", 1}}, {{"n", 9}}});
    }
  }
}

TEST_F(OneDnn, LeavesOtherConsumersToGeneratedKernels) {
  const std::function<Tensor(const Tensor&)> consumers[] = {
      [&](const Tensor& y) { return y + in({6, 1}); },
      [&](const Tensor& y) { return y + in({2, 6, 6}); },
      [&](const Tensor& y) { return y + ops::transpose(in({6, 6})); },
      [&](const Tensor& y) { return y + y; },
      [&](const Tensor& y) { return y * in({}); },
      [&](const Tensor& y) { return y / 0.0; },
      [&](const Tensor& y) { return ops::maximum(y, 1); },
      [&](const Tensor& y) { return ops::relu(y) + fixed({6}); },
      [&](const Tensor& y) { return ops::transpose(y); }};
  for (const auto& consumer : consumers) {
    check(2, [&] { return consumer(ops::matmul(in({6, 4}), fixed({4, 6}))); });
  }
}

TEST_F(OneDnn, AddsAResidualThatIsAlsoAnOperandOrIsNeededLater) {
  check(2, [&] {
    const Tensor x = in({40, 24}) + 1;
    return ops::matmul(x, fixed({24, 24})) + x;
  });
  check(3, [&] {
    const Tensor residual = ops::matmul(in({40, 8}), fixed({8, 24}));
    return (ops::matmul(in({40, 8}), fixed({8, 24})) + residual) - 2 * residual;
  });
}

TEST_F(OneDnn, RunsAttentionProductsWithoutCopyingHeads) {
  const auto heads = [](const Tensor& x, const Ints& order) {
    return ops::transpose(ops::reshape(x, {"b", "s", 3, 8}), order);
  };
  const std::vector<Sizes> runs = {
      {{"b", 1}, {"s", 1}}, {{"b", 1}, {"s", 17}}, {{"b", 4}, {"s", 1}}, {{"b", 3}, {"s", 40}}};
  const auto attend = [&](const Tensor& q, const Tensor& k, const Tensor& v) {
    const Tensor scores = ops::matmul(heads(q, {0, 2, 1, 3}), heads(k, {0, 2, 3, 1})) / 4;
    const Tensor mixed = ops::matmul(scores, heads(v, {0, 2, 1, 3}));
    return ops::reshape(ops::transpose(mixed, {0, 2, 1, 3}), {"b", "s", 24});
  };
  const Shape shape = {"b", "s", 24};
  check(2, [&] { return attend(in(shape), in(shape), in(shape)); }, runs);
  const auto from_one_projection = [&] {
    const std::vector<Tensor> parts = ops::split(in({"b", "s", 72}), 3, 2);
    return attend(parts[0], parts[1], parts[2]);
  };
  check(2, from_one_projection, runs);
}

TEST_F(OneDnn, TakesViewsOfOperandsAsStrides) {
  for (const Held held : kEveryWay) {
    check(1, [&] { return ops::matmul(in({5, 9}), ops::transpose(operand({7, 9}, held))); });
    check(1,
          [&] { return ops::matmul(in({5, 9}), ops::slice(operand({9, 30}, held), 3, 8, 1, 1)); });
  }
  check(1, [&] { return ops::matmul(ops::transpose(in({9, 5})), in({9, 7})); });
  check(1, [&] { return ops::matmul(fixed({5, 9}), in({"n", 9, 7})); }, {{{"n", 3}}});
  check(1, [&] {
    return ops::matmul(ops::broadcast_to(in({5, 9}), {4, 5, 9}),
                       ops::broadcast_to(in({9, 7}), {4, 9, 7}));
  });
  check(2, [&] { return ops::matmul(ops::flip(in({5, 9}), 0), in({9, 7})); });
}

TEST_F(OneDnn, MultipliesRandomViews) {
  for (int trial = 0; trial < 60; ++trial) {
    check(kAnyCount, [&] {
      Ints batch;
      for (int64_t axes = pick(0, 3); axes > 0; --axes) batch.push_back(pick(1, 4));
      const auto extent = [&] { return pick(0, 4) == 0 ? pick(1, 2) : pick(3, 36); };
      const int64_t m = extent(), k = extent(), n = extent();
      const Tensor x = strided_input(Shape(batch).append({m, k}).sizes());
      const Tensor w = pick(0, 3) == 0 ? operand({k, n}, kEveryWay[pick(0, 2)])
                                       : strided_input(Shape(batch).append({k, n}).sizes());
      const Tensor y = random_epilogue(ops::matmul(x, w), {n});
      Ints order = Ints::range(0, y.rank());
      std::shuffle(order.begin(), order.end() - 1, random_);
      return ops::transpose(y, order);
    });
  }
}

TEST_F(OneDnn, ConvolvesRandomShapes) {
  for (int trial = 0; trial < 60; ++trial) {
    const auto build = [&] {
      const int64_t rank = pick(1, 3), groups = pick(0, 1) == 1 ? 1 : pick(2, 9);
      const int64_t most = groups == 1 ? 20 : 3, widest = pick(1, 3);
      const int64_t inputs = pick(1, most), outputs = groups * pick(1, most);
      Shape x = {"n", groups * inputs}, w = {outputs, inputs};
      Ints strides, dilations, padding = Ints::filled(2 * rank, 0);
      const int64_t most_padding = pick(0, 3);
      for (int64_t axis = 0; axis < rank; ++axis) {
        w.emplace_back(pick(1, widest));
        strides.push_back(pick(1, 2));
        dilations.push_back(pick(1, 2));
        x.push_back((w.back() - 1) * dilations.back() + pick(1, 12 / rank));
        padding[axis] = pick(0, most_padding);
        padding[rank + axis] = pick(0, most_padding);
      }
      const Tensor y =
          ops::conv(in(x), operand(w, kEveryWay[pick(0, 2)]), strides, padding, dilations, groups);
      return random_epilogue(y, Shape::filled(rank + 1, 1).with(0, outputs));
    };
    check(kAnyCount, build, {{{"n", 1}}, {{"n", 3}}});
  }
}

TEST_F(OneDnn, RunsAResidualBlockAsOneKernelAConvolution) {
  const auto block = [&] {
    const Tensor x = in({"n", "h", "w", 16});
    Tensor y = ops::relu(conv_channels_last(x, fixed({8, 16, 1, 1}), 0, fixed({8})));
    y = ops::relu(conv_channels_last(y, fixed({48, 8, 3, 3}), 1, fixed({48})));
    return ops::relu(conv_channels_last(y, fixed({16, 48, 1, 1}), 0, fixed({16})) + x);
  };
  check(3, block,
        {{{"n", 1}, {"h", 1}, {"w", 1}},
         {{"n", 2}, {"h", 7}, {"w", 7}},
         {{"n", 1}, {"h", 3}, {"w", 30}}});
}

TEST_F(OneDnn, LeavesAHugeStrideToGeneratedCode) {
  const Ir ir = trace([&] { return ops::conv(in({1, 8, 5}), fixed({8, 8, 3}), INT32_MAX); });
  Session cpu(ir, kDevice);
  const TensorMap inputs = inputs_for(cpu, {});
  expect_equal(cpu.run(inputs).at("y"), Session(ir, "reference").run(inputs).at("y"));
  EXPECT_THAT(cpu.explain(), testing::HasSubstr("on cpu:onednn, template"));
}

TEST_F(OneDnn, CutsLargeResultsIntoSlabsWithAShorterLast) {
  check(1, [&] {
    const Tensor y = ops::matmul(in({1601, 1}), fixed({1, 1024}));
    return ops::relu(y + in(y.shape()));
  });
  check(1, [&] {
    const Tensor y = conv_channels_last(in({7, 60, 60, 1}), fixed({64, 1, 1, 2}), 0);
    return ops::relu(y + in(y.shape()));
  });
}

TEST_F(OneDnn, SharesTheColumnsOfAFewRowsAmongThreads) {
  for (const int64_t columns : {96, 101, 150, 203}) {
    for (const Held held : {Held::kConstant, Held::kVariable}) {
      const Ir ir = trace([&] {
        const Tensor y = ops::matmul(in({"n", 701}), operand({701, columns}, held));
        return ops::relu((y + in({columns}) + (in(y.shape()) + 1)) * 2);
      });
      Session cpu(ir, kDevice, {.threads = 3, .guard_buffers = held == Held::kVariable});
      Session reference(ir, "reference");
      for (const int64_t rows : {1, 6}) {
        const TensorMap inputs = inputs_for(cpu, {{"n", rows}});
        expect_equal(cpu.run(inputs).at("y"), reference.run(inputs).at("y"));
      }
    }
  }
}

TEST_F(OneDnn, AppliesTheEpilogueToSumsOverNothing) {
  for (const Held held : kEveryWay) {
    check(kAnyCount, [&] {
      return ops::relu(ops::matmul(in({2, 0}), operand({0, 3}, held)) + fixed({3}) + in({2, 3}));
    });
  }
  check(1, [&] { return (ops::matmul(in({2, "k"}), in({"k", 3})) + in({3}) + in({2, 3})) * 2; },
        {{{"k", 0}}});
  check(1, [&] { return conv_channels_last(in({1, "h", 2, 3}), fixed({4, 3, 1, 1}), 1, in({4})); },
        {{{"h", 0}}});
}

TEST_F(OneDnn, FusedReluKeepsNanAndInfinityAndGivesPositiveZero) {
  const std::vector<float> values = {kNan, -kNan, kInfinity, -kInfinity, -1, -1e-30F, 1e-30F, 0, 2};
  const Build builds[] = {
      [] { return ops::matmul(in({9, 1, 1, 1}, "x"), constant(tensor({1.0F}, {1, 1}))); },
      [] {
        const Tensor w =
            constant(tensor({0.0F, 0.0F, 0.0F, 0.0F, 1.0F, 0.0F, 0.0F, 0.0F, 0.0F}, {1, 1, 3, 3}));
        return ops::conv(in({9, 1, 1, 1}, "x"), w, 1, 1);
      },
      [] {
        const Tensor zero = ops::matmul(constant(tensor(std::vector(9, 0.0F), {9, 1, 1, 1})),
                                        variable(tensor({1.0F}, {1, 1})));
        return zero + in({9, 1, 1, 1}, "x");
      }};
  for (const Build& build : builds) {
    Session session(trace([&] { return ops::relu(build()); }), kDevice);
    const Tensor y = session.run({{"x", tensor(values, {9, 1, 1, 1})}}).at("y");
    EXPECT_EQ(session.report().kernels, 1) << session.explain();
    expect_equal(y, tensor<float>({kNan, kNan, kInfinity, 0, 0, 0, 1e-30F, 0, 2}, {9, 1, 1, 1}));
    for (int i = 2; i < 9; ++i) EXPECT_FALSE(std::signbit(y.data<float>()[i])) << i;
  }
}

TEST_F(OneDnn, KeepsEveryBitOfItsOperands) {
  const float third = 1.0F / 3;
  for (const Held held : {Held::kConstant, Held::kVariable}) {
    const Tensor w = tensor(std::vector(64, third), {1, 64});
    const auto build = [&] {
      return ops::matmul(in({64, 1}, "x"), held == Held::kConstant ? constant(w) : variable(w));
    };
    const TensorMap inputs = {{"x", tensor(std::vector(64, third), {64, 1})}};
    EXPECT_THAT(Session(trace(build), kDevice).run(inputs).at("y").to_vector<float>(),
                testing::Each(third * third));
  }
}

TEST_F(OneDnn, PacksAVariableAgainAfterEachWrite) {
  for (const bool convolve : {false, true}) {
    const Shape shape = convolve ? Shape{8, 8, 3, 3} : Shape{8, 8};
    for (const bool graph_writes : {false, true}) {
      const Ir ir = trace([&] {
        const Tensor w = variable(numbers(shape), "w");
        const auto apply = [&](const Tensor& x) {
          return convolve ? conv_channels_last(x, w, 1) : ops::matmul(x, w);
        };
        const Tensor y = apply(in({1, 4, 4, 8}));
        if (graph_writes) w += 1;
        return apply(y);
      });
      std::vector<Session> cpu, reference;
      cpu.emplace_back(ir, kDevice);
      reference.emplace_back(ir, "reference");
      const TensorMap inputs = inputs_for(cpu[0], {});
      for (int step = 0; step < 30; ++step) {
        const int64_t which = pick(0, std::ssize(cpu) - 1), action = pick(0, 4);
        const Tensor data = numbers(shape);
        for (std::vector<Session>* sessions : {&cpu, &reference}) {
          if (action == 0) (*sessions)[which].write("w", data);
          if (action == 1) (*sessions)[which].reset();
          if (action == 2) sessions->push_back((*sessions)[which].fork());
        }
        expect_equal(cpu[which].run(inputs).at("y"), reference[which].run(inputs).at("y"));
      }
    }
  }
}

TEST_F(OneDnn, SeesNewWeightsInTheSameInputArray) {
  const Ir ir = trace([&] { return ops::matmul(in({300, 8}), in({8, 8}, "w")); });
  Session cpu(ir, kDevice), reference(ir, "reference");
  const TensorMap inputs = inputs_for(cpu, {});
  for (int run = 0; run < 2; ++run) {
    inputs.at("w").assign(numbers({8, 8}));
    expect_equal(cpu.run(inputs).at("y"), reference.run(inputs).at("y"));
  }
}

TEST_F(OneDnn, TakesBuffersAlignedOnlyToTheirElements) {
  const auto misaligned = [](const Tensor& data) {
    const auto storage = Storage::allocate(data.nbytes().value() + sizeof(float));
    const Tensor shifted = Tensor::from_storage(storage, data.type(), sizeof(float));
    shifted.assign(data);
    return shifted;
  };
  const Build builds[] = {
      [&] { return ops::matmul(in({32, 32}), in({32, 32})) + in({32}); },
      [&] { return ops::matmul(in({32, 32}), fixed({32, 32})) + in({32}); },
      [&] { return conv_channels_last(in({1, 6, 6, 16}), in({16, 16, 3, 3}), 1, in({16})); }};
  for (const Build& build : builds) {
    const Ir ir = trace([&] {
      const Tensor y = build();
      return ops::relu(y + in(y.shape()));
    });
    Session cpu(ir, kDevice);
    TensorMap inputs = inputs_for(cpu, {});
    for (auto& [name, data] : inputs) data = misaligned(data);
    const Tensor expected = Session(ir, "reference").run(inputs).at("y");
    const Tensor y = misaligned(numbers(expected.shape()));
    cpu.run(inputs, {{"y", y}});
    expect_equal(y, expected);
  }
}

TEST_F(OneDnn, RunsFromManyThreadsAtOnce) {
  const Ir ir = trace([&] {
    const Tensor y = conv_channels_last(in({"n", 8, 8, 8}), in({16, 8, 3, 3}), 1);
    const Tensor z = ops::matmul(y, variable(numbers({16, 8})));
    return ops::matmul(z, ops::transpose(in({8, 12, 8}), {0, 2, 1}));
  });
  Session cpu(ir, kDevice, {.threads = 2}), reference(ir, "reference");
  std::vector<std::jthread> threads;
  for (int64_t n = 1; n <= 4; ++n) {
    const TensorMap inputs = inputs_for(cpu, {{"n", n}});
    threads.emplace_back([&cpu, inputs, expected = reference.run(inputs).at("y")] {
      for (int run = 0; run < 20; ++run) expect_equal(cpu.run(inputs).at("y"), expected);
    });
  }
}

}  // namespace
}  // namespace plait
