// Control flow runs on the host, so what a device must get right is the state that it carries.
#include "plait/plait.h"
#include "tests/conformance/case.h"

namespace plait::conformance {
namespace {

using Tensors = std::vector<Tensor>;

Tensor matrix(Builder& b, const Dim& rows, DType dtype) {
  return b.input({rows, 19}, dtype, special());
}

// Writes one argument in part, and swaps the two.
Tensors shuffle(const Tensor& x, const Tensor& y) {
  ops::copy_(ops::slice_(x, {}, {}, 2, 1), ops::flip(ops::slice(y, {}, {}, 2, 1)));
  return {y, ops::roll(x, {1}, 1)};
}

}  // namespace

Cases control_cases() {
  Cases cases;
  const auto add = [&](const std::string& name, const auto& run) {
    for_dtypes(cases, name, DTypes::kAny, 6, [run](Builder& b, DType dtype) {
      const Dim rows = b.dimension({3, 0, 1, 5}), turns = b.dimension({4, 2, 1, 0});
      const Tensors pair = {matrix(b, rows, dtype), matrix(b, rows, dtype)};
      for (const Tensor& result : run(create_graph(shuffle, pair[0], pair[1]), pair, turns))
        b.check(result);
    });
  };
  add("call",
      [](const Subgraph& step, const Tensors& pair, const Dim&) { return ops::call(step, pair); });
  add("repeat", [](const Subgraph& step, const Tensors& pair, const Dim& turns) {
    return ops::repeat(step, turns, pair);
  });
  add("while_loop", [](const Subgraph& step, const Tensors& pair, const Dim& turns) {
    const Tensor left = ops::clone(turns);
    return ops::while_loop(create_graph([&](const Tensors&) { return (left -= 1) >= 0; }, pair),
                           step, pair);
  });
  add("conditional", [](const Subgraph& step, const Tensors& pair, const Dim& turns) {
    return ops::conditional(ops::greater(turns, 1), step, step, pair, {pair[1], pair[0]});
  });
  return cases;
}

}  // namespace plait::conformance
