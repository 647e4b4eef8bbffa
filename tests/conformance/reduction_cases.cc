// Reductions, and the norms that are built from them, along each kind of axis.
#include "plait/plait.h"
#include "tests/conformance/case.h"

namespace plait::conformance {
namespace {

using enum DTypes;

// How a reduction meets its operand.
struct Form {
  std::string name;
  std::function<Shape(Builder&)> shape;
  Ints axes;
  int rarity;
  bool may_be_empty = false;  // Along `axes`.
  bool constant = false;
};

// No form reduces more elements than this.
constexpr double kTerms = 400;

std::vector<Form> forms() {
  const auto named = [](Builder& b) -> Shape {
    return {b.dimension({5, 0, 1, 3}), b.dimension({37, 4, 1, 400})};
  };
  const auto fixed = [](const Shape& shape) { return [shape](Builder&) { return shape; }; };
  return {
      {"rows", named, {1}, 1},
      {"columns",
       [](Builder& b) -> Shape {
         return {b.dimension({9, 2, 1, 300}), b.dimension({37, 0, 1, 16})};
       },
       {0},
       4},
      {"an axis that may be empty", named, {0}, 8, true},
      {"an empty axis", fixed({3, 0}), {1}, 16, true},
      {"an axis of one", fixed({19, 1}), {1}, 16},
      {"short rows", fixed({70, 3}), {1}, 12},
      {"a middle axis", fixed({3, 7, 21}), {1}, 12},
      {"axes apart", fixed({4, 5, 33}), {0, 2}, 12},
      {"every axis", fixed({3, 5, 19}), {0, 1, 2}, 12},
      {"a constant", fixed({4, 18}), {1}, 16, false, true},
      {"rows on threads",
       [](Builder& b) -> Shape { return {b.dimension({701, 1, 1, 1}), 131}; },
       {1},
       48},
  };
}

using Reduce = Tensor (*)(const Operand&, const Axes&, bool);

void add_reduction(Cases& cases, const std::string& name, DTypes set, Reduce reduce,
                   const Samples& samples, const std::function<Bound(DType)>& bound) {
  for (const Form& form : forms()) {
    for_dtypes(cases, cat(name, " of ", form.name), set, form.rarity, [=](Builder& b, DType dtype) {
      const Tensor x = b.operand(form.constant, form.shape(b), dtype, samples);
      const Tensor result = reduce(x, form.axes, b.random().one_in(2));
      b.check(result, bound(result.dtype()));
    });
  }
  for_dtypes(cases, name + " of rank 0", set, 16, [=](Builder& b, DType dtype) {
    const Tensor result = reduce(b.input({}, dtype, samples), {}, false);
    b.check(result, bound(result.dtype()));
  });
}

// The builders widen integers before they add or multiply them, which a stored graph need not.
Tensor reduce_as_it_is(const char* op, const Operand& x, const Axes& axes, bool keepdims) {
  return record(op_named(op), {x.to_tensor()},
                {{"axes", axes.value_or(Ints())}, {"keepdims", keepdims}})[0];
}

void add_reductions(Cases& cases) {
  const auto exact = [](DType) { return Bound{.signed_zeros = false}; };
  const auto sum = [](DType dtype) { return accumulated(dtype, kTerms); };
  const auto product = [](DType dtype) {
    return Bound{.relative = 1 + accumulated(dtype, kTerms).absolute};
  };
  const auto few = [](DType) {
    return Bound{.relative = 16, .absolute = 4, .signed_zeros = false};
  };
  add_reduction(cases, "sum", kAny, ops::sum, sometimes_not_finite(200), sum);
  add_reduction(cases, "prod", kAny, ops::prod, uniform(0.9, 1.1), product);
  add_reduction(cases, "max", kAny, ops::max, sometimes_not_finite(60), exact);
  add_reduction(cases, "min", kAny, ops::min, sometimes_not_finite(60), exact);
  add_reduction(cases, "mean", kFloats, ops::mean, uniform(), few);
  add_reduction(cases, "logsumexp", kFloats, ops::logsumexp, uniform(-100, 100), few);
  add_reduction(
      cases, "var", kFloats,
      [](const Operand& x, const Axes& axes, bool keep) { return ops::var(x, axes, keep); },
      uniform(2, 4), few);
  const std::vector<Scalar> mostly_zero = {0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 1, 0, 0};
  add_reduction(cases, "any", kBools, ops::any, repeated(mostly_zero), exact);
  add_reduction(
      cases, "all", kBools,
      [](const Operand& x, const Axes& axes, bool keep) { return ops::all(~x, axes, keep); },
      repeated(mostly_zero), exact);
  for (const char* op : {"ReduceSum", "ReduceProd"}) {
    for_dtypes(cases, op, kIntegers, 1, [op](Builder& b, DType dtype) {
      // Odd factors, since a few even ones would make every product wrap to 0.
      const Tensor x = b.input({3, b.dimension({37, 0, 1, 300})}, dtype) | 1;
      b.check(reduce_as_it_is(op, x, 1, false));
    });
  }
  for_dtypes(cases, "a long sum and maximum", kNumbers, 6, [exact](Builder& b, DType dtype) {
    const Tensor x = b.input({b.dimension({300'007, 0, 1, 4099})}, dtype, whole(-3, 3));
    b.check(ops::sum(x), exact(dtype));
    b.check(ops::max(x + ops::flip(x)), exact(dtype));
  });
}

void add_positions(Cases& cases) {
  for (const Form& form : forms()) {
    if (form.may_be_empty) continue;
    for (const bool largest : {true, false}) {
      const std::string name = cat(largest ? "argmax" : "argmin", " of ", form.name);
      for_dtypes(cases, name, kAny, form.rarity, [=](Builder& b, DType dtype) {
        // Few distinct values make ties.
        const Samples samples = dtype.is_float() && b.random().one_in(2)
                                    ? sometimes_not_finite(20)
                                    : whole(dtype.is_bool() ? 0 : -3, 1);
        const Tensor x = b.operand(form.constant, form.shape(b), dtype, samples);
        const auto axis = form.axes.size() == 1 ? std::optional(form.axes[0]) : std::nullopt;
        b.check((largest ? ops::argmax : ops::argmin)(x, axis, b.random().one_in(2)));
      });
    }
  }
}

void add_norms(Cases& cases) {
  constexpr Bound kNorm = {.relative = 16, .absolute = 32, .signed_zeros = false};
  for (const Form& form : forms()) {
    const int64_t axis = form.axes[0];
    const auto add = [&](const char* name, const Samples& samples, Bound bound, auto norm) {
      for_dtypes(cases, cat(name, " of ", form.name), kFloats, form.rarity,
                 [=](Builder& b, DType dtype) {
                   b.check(norm(b, b.operand(form.constant, form.shape(b), dtype, samples)), bound);
                 });
    };
    const auto parameter = [axis](Builder& b, const Tensor& x) {
      const Shape shape = x.shape().slice(axis, x.rank());
      return b.operand(shape.is_static() && b.random().one_in(2), shape, x.dtype());
    };
    // Far enough from 0 that `exp` overflows unless the maximum is taken away first.
    add("softmax", uniform(200, 208), {.relative = 32},
        [axis](Builder&, const Tensor& x) { return ops::softmax(x, axis); });
    add("log_softmax", uniform(200, 208), kNorm,
        [axis](Builder&, const Tensor& x) { return ops::log_softmax(x, axis); });
    add("layer_norm", uniform(), kNorm, [=](Builder& b, const Tensor& x) {
      const Tensor weight = parameter(b, x);
      return ops::layer_norm(x, weight, parameter(b, x), 1e-2, axis);
    });
    add("rms_norm", uniform(), kNorm,
        [=](Builder& b, const Tensor& x) { return ops::rms_norm(x, parameter(b, x), 1e-2, axis); });
  }
  for_dtypes(cases, "norms without weights", kFloats, 1, [=](Builder& b, DType dtype) {
    const Tensor x = b.input({b.dimension({3, 0, 1, 9}), 48}, dtype);
    b.check(ops::layer_norm(x), kNorm);
    b.check(ops::rms_norm(x), kNorm);
  });
  for_dtypes(cases, "softmax of what is not finite", kFloats, 1, [](Builder& b, DType dtype) {
    b.check(ops::softmax(b.input({40, 19}, dtype, sometimes_not_finite(20))), {.relative = 32});
  });
  for (const bool fixed : {false, true}) {
    const std::string weights = fixed ? " with constant weights" : "";
    for_dtypes(cases, "batch and group norm" + weights, kFloats, 1, [=](Builder& b, DType dtype) {
      const Tensor x =
          b.input({b.dimension({2, 0, 1, 3}), 6, 5, b.dimension({7, 2, 1, 19})}, dtype);
      std::vector<Tensor> p(4);
      for (Tensor& one : p) one = b.operand(fixed, {6}, dtype, uniform(0.5, 1));
      b.check(ops::batch_norm(x, p[0], p[1], p[2], p[3]), kNorm);
      b.check(ops::group_norm(x, p[0], p[1], 3), kNorm);
    });
  }
}

}  // namespace

Cases reduction_cases() {
  Cases cases;
  add_reductions(cases);
  add_positions(cases);
  add_norms(cases);
  return cases;
}

}  // namespace plait::conformance
