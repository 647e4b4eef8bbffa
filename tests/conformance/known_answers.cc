// Small graphs of kinds that compilers get wrong, with answers that come from no device. Each has
// only the outputs that it names, since one more could hide a fault of fusion.
#include <cmath>
#include <limits>

#include "plait/plait.h"
#include "tests/conformance/case.h"

namespace plait::conformance {
namespace {

using Values = std::vector<Scalar>;

// Gives a case its operands: constant or not, and with a leading axis that repeats them.
struct Given {
  Tensor operator()(DType dtype, const Shape& shape, const Values& values) const {
    return b.operand(constant, Shape{copies}.append(shape), dtype, repeated(values));
  }
  Tensor operator()(DType dtype, const Values& values) const {
    return (*this)(dtype, {values.size()}, values);
  }
  void expect(const Tensor& result, const Shape& shape, const Values& values) const {
    if (result.shape() != Shape{copies}.append(shape)) {
      fail(ErrorKind::kValue, "each copy should have shape ", shape, ", but all have ",
           result.shape());
    }
    b.expect(result, repeated(values));
  }
  void expect(const Tensor& result, const Values& values) const {
    expect(result, {values.size()}, values);
  }

  Builder& b;
  bool constant;
  int64_t copies;
};

void add(Cases& cases, const std::string& name, const std::function<void(const Given&)>& build,
         int64_t many = 20'001) {
  for (const bool constant : {false, true}) {
    for (const int64_t copies : {int64_t{1}, many}) {
      cases.push_back({cat(name, constant ? ", constant" : "", ", ", copies, " times"),
                       [=](Builder& b) { build({b, constant, copies}); }});
    }
  }
}

constexpr DType kFloat = DType::kFloat32;
constexpr DType kInt = DType::kInt32;

void add_optimiser(Cases& cases) {
  add(cases, "zeros of a pad count in a pool", [](const Given& g) {
    const Tensor padded = ops::pad(g(kFloat, {1, 3}, {-3, -2, -1}), {0, 0, 1}, {0, 0, 1});
    g.expect(ops::max_pool(padded, 2, 1), {1, 4}, {0, -2, -1, 0});
  });
  add(cases, "an identity transpose before a matmul", [](const Given& g) {
    const Tensor x = ops::transpose(g(kFloat, {2, 2}, {1, 2, 3, 4}), {0, 1, 2});
    g.expect(ops::matmul(x, g(kFloat, {2, 2}, {5, 6, 7, 8})), {2, 2}, {19, 22, 43, 50});
  });
  add(cases, "a cast there and back", [](const Given& g) {
    g.expect(ops::cast(ops::cast(g(DType::kUInt16, {200}), DType::kInt8), DType::kUInt16), {65480});
  });
  add(cases, "a cast to an integer and then to bool", [](const Given& g) {
    g.expect(ops::cast(ops::cast(g(kFloat, {0.5, 1.5, -0.5}), kInt), DType::kBool), {0, 1, 0});
  });
  add(cases, "a cast to float16 and back", [](const Given& g) {
    g.expect(ops::cast(ops::cast(g(kFloat, {2049, 1e5}), DType::kFloat16), kFloat),
             {2048, std::numeric_limits<double>::infinity()});
  });
  add(cases, "the square of a root", [](const Given& g) {
    const Tensor root = ops::sqrt(g(kFloat, {-0.0, -1}));
    g.expect(root * root, {0.0, std::nan("")});
  });
  add(cases, "a sum that wraps before it widens", [](const Given& g) {
    const Tensor x = g(DType::kUInt8, {200});
    g.expect(ops::cast(x + x, kInt), {144});
  });
  using Divide = Tensor (*)(const Operand&, const Operand&);
  const auto division = [&](const std::string& name, Divide divide, const Values& answers) {
    add(cases, name, [=](const Given& g) {
      g.expect(divide(g(kInt, {-7, 7, INT32_MIN, 5}), g(kInt, {2, -2, -1, 0})), answers);
    });
    add(cases, name + " by a literal", [=](const Given& g) {
      g.expect(divide(g(kInt, {-7}), 2), {answers[0]});
      g.expect(divide(g(kInt, {INT32_MIN}), -1), {answers[2]});
    });
  };
  division("floor_divide", ops::floor_divide, {-4, -4, INT32_MIN, 0});
  division("div", ops::div, {-3, -3, INT32_MIN, 0});
  division("remainder", ops::remainder, {1, -1, 0, 0});
  division("fmod", ops::fmod, {-1, 1, 0, 0});
  add(cases, "shifts past the width", [](const Given& g) {
    g.expect(ops::shift_left(g(kInt, {1, 1, 1}), g(kInt, {31, 32, -1})), {INT32_MIN, 0, 0});
    g.expect(ops::shift_right(g(kInt, {-8, -8, 8}), g(kInt, {2, 33, 33})), {-2, -1, 0});
  });
  add(cases, "a cast that saturates", [](const Given& g) {
    g.expect(ops::cast(g(kFloat, {3e9, -3e9, std::nan("")}), kInt), {INT32_MAX, INT32_MIN, 0});
  });
  add(
      cases, "a float16 sum past its precision",
      [](const Given& g) { g.expect(ops::sum(g(DType::kFloat16, {4096}, {1}), 1), {}, {4096}); },
      19);
  add(
      cases, "a float16 mean past its range",
      [](const Given& g) { g.expect(ops::mean(g(DType::kFloat16, {70'000}, {1}), 1), {}, {1}); },
      2);
}

void add_indices(Cases& cases) {
  add(cases, "a product over nothing", [](const Given& g) {
    g.expect(ops::matmul(g(kFloat, {2, 0}, {}), g(kFloat, {0, 3}, {})), {2, 3}, {0});
  });
  add(cases, "reductions of nothing", [](const Given& g) {
    g.expect(ops::sum(g(kFloat, {0}, {}), 1), {}, {0});
    g.expect(ops::max(g(kFloat, {0}, {}), 1), {}, {-std::numeric_limits<double>::infinity()});
    g.expect(ops::max(g(kInt, {0}, {}), 1), {}, {INT32_MIN});
  });
  add(cases, "nothing broadcast with one",
      [](const Given& g) { g.expect(g(kFloat, {0, 1}, {}) + g(kFloat, {1, 3}, {1}), {0, 3}, {}); });
  add(cases, "indices from the end", [](const Given& g) {
    g.expect(ops::take_along_axis(g(kInt, {3, 5, 7}), g(DType::kInt64, {-1, -3})), {7, 3});
    const Tensor indices = g.b.operand(g.constant, {2}, kInt, repeated({-1, -3}));
    g.expect(ops::index_select(g(kInt, {3, 5, 7}), indices, 1), {7, 3});
  });
}

void add_aliases(Cases& cases) {
  add(cases, "a shift onto itself", [](const Given& g) {
    const Tensor a = ops::clone(g(kInt, {5, 6, 7, 8}));
    ops::copy_(ops::slice_(a, 1, 4, 1, 1), ops::slice_(a, 0, 3, 1, 1));
    g.expect(a, {5, 5, 6, 7});
  });
  add(cases, "a transpose onto itself", [](const Given& g) {
    const Tensor a = ops::clone(g(kInt, {2, 2}, {0, 1, 2, 3}));
    ops::copy_(a, ops::transpose_(a, {0, 2, 1}));
    g.expect(a, {2, 2}, {0, 2, 1, 3});
  });
  add(cases, "a write that reads its target", [](const Given& g) {
    const Tensor target = ops::clone(g(kFloat, {10, 20}));
    ops::copy_(target, 2 * g(kFloat, {1, 2}) + target);
    g.expect(target, {12, 24});
  });
}

}  // namespace

Cases known_answers() {
  Cases cases;
  add_optimiser(cases);
  add_indices(cases);
  add_aliases(cases);
  return cases;
}

}  // namespace plait::conformance
