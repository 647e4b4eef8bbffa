#include "plait/codegen/tiles/softmax.h"

#include <cmath>
#include <limits>
#include <numbers>
#include <vector>

#include "plait/codegen/lane_values.h"

namespace plait::codegen {
namespace {

using formula::Number;
using loops::Register;
using loops::ScalarOp;
using enum AttentionAxes::Operand;

constexpr double kInfinity = std::numeric_limits<double>::infinity();

// The coefficients of 2^x for |x| up to 1/2, lowest degree first. The first is exactly 1, so a peak
// that stays where it is changes no sum.
std::vector<double> power_series(DType dtype) {
  // These minimise the greatest relative error, to 1e-7.
  if (dtype == DType::kFloat32)
    return {1, 0.693147f, 0.24022247f, 0.055507112f, 0.009671294f, 0.0013269407f};
  constexpr int kDegree = 13;
  std::vector<double> series = {1};
  for (int k = 1; k <= kDegree; ++k) series.push_back(series.back() * std::numbers::ln2 / k);
  return series;
}

int mantissa_bits_of(DType dtype) { return dtype == DType::kFloat32 ? 23 : 52; }
int exponent_bias_of(DType dtype) { return dtype == DType::kFloat32 ? 127 : 1023; }

// exp(difference) / 2^shift, for a difference up to 0. Cheaper than `exp`: nothing overflows, and
// the difference is already rounded, so one rounding more in its product with log2(e) does no harm.
Number shifted_exp(Number difference, Number shift) {
  const DType dtype = difference.reg.dtype;
  const Number bias = shift.like(exponent_bias_of(dtype)) - shift;
  // A sum with this is rounded to an integer, whose low bits are a biased exponent.
  const Number rounder = bias + std::ldexp(1.5, mantissa_bits_of(dtype));
  // At this limit they are zeros, and so is the result. A NaN passes.
  const Number least = bias * -std::numbers::ln2;
  const Number x = formula::select(difference < least, least, difference);
  const Number rounded = mul_add(x, std::numbers::log2e, rounder);
  const Number rest = mul_add(x, std::numbers::log2e, rounder - rounded);
  const std::vector<double> series = power_series(dtype);
  Number power = x.like(series.back());
  for (size_t k = series.size() - 1; k-- > 0;) power = mul_add(power, rest, series[k]);
  return power * (rounded.bits() << mantissa_bits_of(dtype)).bitcast(dtype);
}

}  // namespace

Softmax::Softmax(loops::Emitter& out, const AttentionAxes& axes, int lanes)
    : out_(out), axes_(axes), dtype_(axes.anchor.output()->dtype().arithmetic()), lanes_(lanes) {}

Number Softmax::constant(const Scalar& value) const {
  return {&out_, out_.constant(value, dtype_, lanes_)};
}

Number Softmax::in_lanes(Register value) const { return {&out_, splat(out_, value, lanes_)}; }

void Softmax::start() {
  // The logarithm of the number of keys, rounded up.
  const Number count = in_lanes(out_.cast(out_.index(max(2 * axes_.keys - 1, 1)), dtype_));
  const Number exponent = count.bits() >> mantissa_bits_of(dtype_);
  headroom_ = exponent.cast(dtype_) - exponent_bias_of(dtype_);
}

Register Softmax::scale(loops::Emitter& out) const {
  const Number given{&out, out.constant(axes_.attending.scale, dtype_)};
  if (!axes_.attending.over_root_features) return given.reg;
  const Number features{&out, out.cast(out.index(axes_.features), dtype_)};
  return (given / formula::apply(ScalarOp::kSqrt, features)).reg;
}

Register Softmax::element_of(Hook& hook, Operand operand, const Index& index) const {
  NestEmitter& out = hook.out();
  const Register element = hook.load(operand, index);
  if (operand == kQuery) return out.apply(ScalarOp::kMul, {element, scale(out)});
  if (!element.dtype.is_bool()) return element;
  return out.select(element, out.constant(kInfinity, dtype_), out.constant(-kInfinity, dtype_));
}

// The lowest finite number, since -inf less -inf would be NaN.
Number Softmax::first_peak() const {
  return constant(dtype_ == DType::kFloat32 ? std::numeric_limits<float>::lowest()
                                            : std::numeric_limits<double>::lowest());
}

// With no features, the scale never meets a query. If it is infinite, the scores are still NaN.
Number Softmax::first_total() const {
  if (axes_.features.is_static()) return constant(0);
  return in_lanes(scale(out_)) * 0;
}

Number Softmax::never() const { return constant(-kInfinity); }

// A `bool` has become either infinity. As a ceiling, that also hides a score that is NaN. One that
// it allows becomes infinite, and so still makes its row NaN.
Number Softmax::score_of(Number product, const MaskLoader& load) const {
  Number score = product;
  if (axes_.attending.cap != 0)
    score = formula::apply(ScalarOp::kTanh, score) * axes_.attending.cap;
  if (axes_.masks.empty()) return score;
  if (axes_.masks.back() == kKept) score = formula::select(load(kKept) < 0, score.like(0), score);
  const Number mask = load(kMask);
  if (!axes_.anchor.inputs[kMask]->dtype().is_bool()) return score + mask;
  return formula::select(score < mask, score, mask);
}

// Where the product is not kept, the mask is the score. Elsewhere the product is taken to make up
// for less than half of a mask that is vast.
Number Softmax::is_weightless(Number peak, const MaskLoader& load) const {
  const Number faint = peak - (exponent_bias_of(dtype_) + 1);
  Number limit = raise(first_peak(), at_most(faint * 2, -Attending::kVast));
  if (axes_.masks.back() == kKept) limit = formula::select(load(kKept) < 0, faint, limit);
  return load(kMask) < limit;
}

Number Softmax::weigh(Number score, Number peak) const {
  return shifted_exp(score - peak, headroom_);
}

Number Softmax::decay(Number before, Number peak) const {
  return shifted_exp(before - peak, constant(0));
}

// A row whose keys are all hidden gets 0 / 0, but a sum over no keys is 0.
Number Softmax::factor_for(Number total) const {
  const Number inverse = total.like(1) / total;
  if (axes_.keys.is_static()) return inverse;
  return formula::select(in_lanes(out_.within(0, axes_.keys)), inverse, total.like(0));
}

}  // namespace plait::codegen
