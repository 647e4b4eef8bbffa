// Small graphs of kinds that compilers get wrong, with answers that come from no device. Each has
// only the outputs that it names, since one more could hide a fault of fusion.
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

// `many` copies are work for several tasks.
void add(Cases& cases, const std::string& name, const std::function<void(const Given&)>& build,
         int64_t many = 5'001) {
  for (const bool constant : {false, true}) {
    for (const int64_t copies : {int64_t{1}, many}) {
      cases.push_back({cat(name, constant ? ", constant" : "", ", ", copies, " times"),
                       [=](Builder& b) { build({b, constant, copies}); }});
    }
  }
}

constexpr DType kFloat = DType::kFloat32;
constexpr DType kInt = DType::kInt32;
constexpr double kInfinity = std::numeric_limits<double>::infinity();
constexpr double kNan = std::numeric_limits<double>::quiet_NaN();

void add_windows_and_products(Cases& cases) {
  add(cases, "zeros of a pad count in a pool", [](const Given& g) {
    const Tensor padded = ops::pad(g(kFloat, {1, 3}, {-3, -2, -1}), {0, 0, 1}, {0, 0, 1});
    g.expect(ops::max_pool(padded, 2, 1), {1, 4}, {0, -2, -1, 0});
  });
  add(cases, "a pad before a pool that pads", [](const Given& g) {
    const Tensor padded = ops::pad(g(kFloat, {1, 3}, {-3, -2, -1}), {0, 0, 1}, {0, 0, 0}, -5);
    g.expect(ops::max_pool(padded, 2, 1, 1), {1, 5}, {-5, -3, -2, -1, -1});
  });
  add(cases, "zeros of a pad count in an average", [](const Given& g) {
    const Tensor padded = ops::pad(g(kFloat, {1, 3}, {2, 4, 6}), {0, 0, 1}, {0, 0, 1});
    g.expect(ops::average_pool(padded, 2, 1), {1, 4}, {1, 3, 5, 3});
  });
  add(cases, "ones of a pad count in a convolution", [](const Given& g) {
    const Tensor padded = ops::pad(g(kFloat, {1, 2}, {2, 4}), {0, 0, 1}, {0, 0, 1}, 1);
    g.expect(ops::conv(padded, ops::ones({1, 1, 2})), {1, 3}, {3, 6, 5});
  });
  add(cases, "a transpose and its inverse before a matmul", [](const Given& g) {
    const Tensor w =
        ops::transpose(ops::transpose(g(kFloat, {2, 2}, {5, 6, 7, 8}), {1, 2, 0}), {2, 0, 1});
    g.expect(ops::matmul(g(kFloat, {2, 2}, {1, 2, 3, 4}), w), {2, 2}, {19, 22, 43, 50});
  });
  add(cases, "a transpose of leading axes before a matmul", [](const Given& g) {
    const Tensor x = ops::transpose(g(kFloat, {2, 2, 1, 1}, {1, 2, 3, 4}), {0, 2, 1, 3, 4});
    g.expect(ops::matmul(x, g(kFloat, {1, 1, 1, 1}, {10})), {2, 2, 1, 1}, {10, 30, 20, 40});
  });
  add(cases, "an identity transpose before a matmul", [](const Given& g) {
    const Tensor x = ops::transpose(g(kFloat, {2, 2}, {1, 2, 3, 4}), {0, 1, 2});
    g.expect(ops::matmul(x, g(kFloat, {2, 2}, {5, 6, 7, 8})), {2, 2}, {19, 22, 43, 50});
  });
}

void add_casts(Cases& cases) {
  const auto chain = [&](DType from, const Values& values, DType through, DType to,
                         const Values& answers) {
    add(cases, cat("a cast from ", from, " through ", through, " to ", to), [=](const Given& g) {
      g.expect(ops::cast(ops::cast(g(from, values), through), to), answers);
    });
  };
  chain(DType::kUInt16, {200}, DType::kInt8, DType::kUInt16, {65480});
  chain(DType::kInt8, {-1}, DType::kUInt8, kInt, {255});
  chain(DType::kInt8, {-1}, DType::kUInt16, DType::kInt64, {65535});
  chain(kInt, {256, 257}, DType::kUInt8, DType::kBool, {0, 1});
  chain(kInt, {-7, 0}, DType::kBool, kInt, {1, 0});
  chain(kInt, {16'777'217}, kFloat, kInt, {16'777'216});
  chain(kFloat, {0.5, 1.5, -0.5}, kInt, DType::kBool, {0, 1, 0});
  chain(kFloat, {2.5, -0.5}, kInt, kFloat, {2, 0});
  chain(kFloat, {300, -1}, kInt, DType::kUInt8, {44, 255});
  chain(kFloat, {2049, 1e5}, DType::kFloat16, kFloat, {2048, kInfinity});
  chain(kFloat, {257}, DType::kBFloat16, kFloat, {256});
  chain(DType::kFloat64, {16'777'217}, kFloat, DType::kFloat64, {16'777'216});
}

void add_algebra(Cases& cases) {
  add(cases, "the square of a root", [](const Given& g) {
    const Tensor root = ops::sqrt(g(kFloat, {-0.0, -1}));
    g.expect(root * root, {0.0, kNan});
  });
  using Unary = Tensor (*)(const Tensor&);
  const auto rule = [&](const std::string& name, DType dtype, const Values& values, Unary function,
                        const Values& answers) {
    add(cases, name, [=](const Given& g) { g.expect(function(g(dtype, values)), answers); });
  };
  const Values odd = {-0.0, -2, kInfinity, kNan};
  rule("a float times zero", kFloat, odd, [](const Tensor& x) { return x * 0; },
       {-0.0, -0.0, kNan, kNan});
  rule("a float plus zero", kFloat, odd, [](const Tensor& x) { return x + 0; },
       {0.0, -2, kInfinity, kNan});
  rule("zero less a float", kFloat, {0.0}, [](const Tensor& x) { return 0 - x; }, {0.0});
  rule("a float less itself", kFloat, odd, [](const Tensor& x) { return ops::sub(x, x); },
       {0.0, 0.0, kNan, kNan});
  rule("a float over itself", kFloat, odd, [](const Tensor& x) { return ops::div(x, x); },
       {kNan, 1, kNan, kNan});
  rule("a float equal to itself", kFloat, odd, [](const Tensor& x) { return ops::equal(x, x); },
       {1, 1, 1, 0});
  rule("the root of a square", kFloat, {-0.0, -2, 1e30},
       [](const Tensor& x) { return ops::sqrt(x * x); }, {0.0, 2, kInfinity});
  rule("the power of a logarithm", kFloat, {-1, 1},
       [](const Tensor& x) { return ops::exp(ops::log(x)); }, {kNan, 1});
  rule("a sum that wraps before it widens", DType::kUInt8, {200},
       [](const Tensor& x) { return ops::cast(x + x, kInt); }, {144});
  rule("a product that wraps before it widens", DType::kInt16, {300},
       [](const Tensor& x) { return ops::cast(x * x, kFloat); }, {24464});
  rule("a negation that wraps before it widens", DType::kInt8, {-128},
       [](const Tensor& x) { return ops::cast(-x, kInt); }, {-128});
  rule("a sum that wraps before it is compared", kInt, {INT32_MAX, 0},
       [](const Tensor& x) { return ops::greater(x + 1, x); }, {0, 1});
  rule("a product that wraps before it is divided", kInt, {INT32_MAX},
       [](const Tensor& x) { return ops::div(x * 2, 2); }, {-1});
}

void add_integer_rules(Cases& cases) {
  using Divide = Tensor (*)(const Operand&, const Operand&);
  // The answers are for -7 and 2, and for 7 and -2. A quotient of the least integer and -1 wraps.
  const auto division = [&](const std::string& name, Divide divide, int first, int second,
                            bool is_quotient) {
    for (const auto& [dtype, least] : {std::pair<DType, int64_t>{DType::kInt8, INT8_MIN},
                                       {DType::kInt16, INT16_MIN},
                                       {kInt, INT32_MIN},
                                       {DType::kInt64, INT64_MIN}}) {
      const int64_t wrapped = is_quotient ? least : 0;
      add(cases, cat(name, " ", dtype), [=](const Given& g) {
        g.expect(divide(g(dtype, {-7, 7, least, 5}), g(dtype, {2, -2, -1, 0})),
                 {first, second, wrapped, 0});
      });
      add(cases, cat(name, " ", dtype, " by a literal"), [=](const Given& g) {
        g.expect(divide(g(dtype, {-7}), 2), {first});
        g.expect(divide(g(dtype, {least}), -1), {wrapped});
      });
    }
  };
  division("floor_divide", ops::floor_divide, -4, -4, true);
  division("div", ops::div, -3, -3, true);
  division("remainder", ops::remainder, 1, -1, false);
  division("fmod", ops::fmod, -1, 1, false);
  add(cases, "shifts past the width", [](const Given& g) {
    g.expect(ops::shift_left(g(kInt, {1, 1, 1}), g(kInt, {31, 32, -1})), {INT32_MIN, 0, 0});
    g.expect(ops::shift_right(g(kInt, {-8, -8, 8}), g(kInt, {2, 33, 33})), {-2, -1, 0});
  });
  add(cases, "a cast that saturates", [](const Given& g) {
    g.expect(ops::cast(g(kFloat, {3e9, -3e9, kNan}), kInt), {INT32_MAX, INT32_MIN, 0});
  });
}

void add_long_sums(Cases& cases) {
  for (const DType dtype : {DType(DType::kFloat16), DType(DType::kBFloat16)}) {
    add(
        cases, cat("a sum past the precision of ", dtype),
        [=](const Given& g) { g.expect(ops::sum(g(dtype, {4096}, {1}), 1), {}, {4096}); }, 19);
    add(
        cases, cat("sums down columns past the precision of ", dtype),
        [=](const Given& g) { g.expect(ops::sum(g(dtype, {4096, 3}, {1}), 1), {3}, {4096}); }, 5);
    add(
        cases, cat("a product past the precision of ", dtype),
        [=](const Given& g) {
          g.expect(ops::matmul(g(dtype, {1, 4096}, {1}), g(dtype, {4096, 1}, {1})), {1, 1}, {4096});
        },
        19);
  }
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
    g.expect(ops::max(g(kFloat, {0}, {}), 1), {}, {-kInfinity});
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

// The target is a value of the graph's own, made from a constant or an input, or the input itself.
void add_write(Cases& cases, const std::string& name, const Shape& shape, const Values& before,
               const std::function<void(const Given&, const Tensor&)>& write, const Values& after) {
  for (const bool cloned : {true, false}) {
    add(cases, name + (cloned ? ", in a clone" : ""), [=](const Given& g) {
      const Tensor x = g(kInt, shape, before);
      const Tensor target = cloned ? ops::clone(x) : g.constant ? x + 0 : x;
      write(g, target);
      g.expect(target, shape, after);
    });
  }
}

void add_aliases(Cases& cases) {
  const auto part = [](const Tensor& a, int64_t start, int64_t stop) {
    return ops::slice_(a, start, stop, 1, 1);
  };
  const auto positions = [](const Given& g, const Values& values) {
    return g.b.operand(g.constant, {values.size()}, DType::kInt64, repeated(values));
  };
  add_write(cases, "a shift onto itself", {4}, {5, 6, 7, 8},
            [=](const Given&, const Tensor& a) { ops::copy_(part(a, 1, 4), part(a, 0, 3)); },
            {5, 5, 6, 7});
  add_write(cases, "a transpose onto itself", {2, 2}, {0, 1, 2, 3},
            [](const Given&, const Tensor& a) { ops::copy_(a, ops::transpose_(a, {0, 2, 1})); },
            {0, 2, 1, 3});
  add_write(cases, "a write that reads its target", {2}, {10, 20},
            [](const Given& g, const Tensor& b) { ops::copy_(b, 2 * g(kInt, {1, 2}) + b); },
            {12, 24});
  add_write(cases, "an assignment that adds at one index twice", {3}, {3, 5, 7},
            [=](const Given& g, const Tensor& x) {
              const Tensor twice = positions(g, {1, 1});
              const Tensor picked =
                  ops::add_(ops::index_select(x, twice, 1), ops::index_select(x, twice, 1));
              ops::index_copy_(x, twice, picked, 1);
            },
            {3, 10, 7});
  add_write(cases, "an accumulation at one index twice", {3}, {3, 5, 7},
            [=](const Given& g, const Tensor& x) {
              const Tensor twice = positions(g, {1, 1});
              ops::index_add_(x, twice, ops::index_select(x, twice, 1), 1);
            },
            {3, 15, 7});
  add_write(cases, "a scatter from the end", {3}, {3, 5, 7},
            [](const Given& g, const Tensor& x) {
              ops::scatter_(x, g(DType::kInt64, {-1, -3}), g(kInt, {1, 2}), 1);
            },
            {2, 5, 1});
  for (const int64_t k : {0, 1}) {
    add(cases, cat("a read after a write at ", k, ", which data chose"), [=](const Given& g) {
      const Tensor v = ops::clone(g(kInt, {8, 9}));
      ops::fill_(part(v, 0, 1), 1);
      ops::fill_(ops::dynamic_slice_(v, positions(g, {k}), {1}, {1}), 2);
      g.expect(part(v, 0, 1), {k == 0 ? 2 : 1});
    });
  }
}

}  // namespace

Cases known_answers() {
  Cases cases;
  add_windows_and_products(cases);
  add_casts(cases);
  add_algebra(cases);
  add_integer_rules(cases);
  add_long_sums(cases);
  add_indices(cases);
  add_aliases(cases);
  return cases;
}

}  // namespace plait::conformance
