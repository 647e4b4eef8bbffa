// Exponentials, logarithms, and what is made of them.
#include <cmath>
#include <numbers>

#include "plait/codegen/gpu/maths_forms.h"
#include "plait/codegen/gpu/maths_pairs.h"

namespace plait::codegen::gpu::maths {
namespace {

using formula::Factors;
using formula::inverse_factorial;
using formula::kInfinity;
using formula::kNan;
using loops::ScalarOp;

// The exponential of this overflows even if halved, and that of its negative rounds to 0.
double most_exponent(Number x) { return by_width(x, 110, 760); }

// e^x 2^doublings, for x within `most_exponent`. All roundings but the last are of small terms.
Number exp_of_pair(Pair x, int doublings = 0) {
  const Number whole = x.high + x.low;
  const Number rounded = mul_add(whole, std::numbers::log2e, rounder(whole));
  const Number n = rounded - rounder(whole);
  const Pair rest = ordered_sum(mul_add(n, -ln2_high(n), x.high), mul_add(n, -ln2_low(n), x.low));
  const Number curve = economized(rest.high, -0.35, 0.35, by_width(n, 6, 11),
                                  [](int k) { return inverse_factorial(k + 2); });
  const Pair line = ordered_sum(n.like(1), rest.high);
  const Number small =
      mul_add(rest.high * rest.high, curve, mul_add(rest.low, line.high, line.low));
  return scaled(line.high + small, rounded.bits() - n.like(rounder(n) - doublings).bits());
}

// e^x / 2, for x that is not negative.
Number half_exp(Number x) { return exp_of_pair({at_most(x, most_exponent(x)), x.like(-0.0)}, -1); }

// ln x for a positive and finite x, with about ten bits to spare for a large power to use up.
Pair log_as_pair(Number x) {
  const auto [exponent, m] = Factors::of(x);
  const Number n = exponent.cast(x.reg.dtype), f = m - 1;
  // ln m = 2 artanh(s) + 2 artanh(e), where s is short, and e so small that it is its own artanh.
  const Number s = upper_part(f / (f + 2));
  const Pair parts = shortened(f);
  const Number e =
      mul_add(-s, parts.low, mul_add(-s, parts.high, f - (s + s))) / mul_add(-s, f, f + 2);
  // artanh(s) = s + s w, and 3w = s^2 + higher.
  const Number square = s * s;
  const Number higher =
      square * square *
      economized(square, 0, 0.0295, by_width(x, 4, 8), [](int k) { return 3.0 / (2 * k + 5); });
  const Number w_high = upper_part((square + higher) * (1.0 / 3));
  const Number w_low = (mul_add(w_high, -3, square) + higher) * (1.0 / 3);
  const Number twice = s + s;
  const Pair first = ordered_sum(n * ln2_high(x), twice);
  const Pair second = ordered_sum(first.high, twice * w_high);
  const Number small = mul_add(twice, w_low, mul_add(n, ln2_low(x), e + e));
  return {second.high, (first.low + second.low) + small};
}

// A constant, whose high part is short at either width.
struct Constant {
  double high, low;
};

// The logarithm to the base that has these logarithms of e and of 2. A whole one comes out exact.
Number log_to_base(Number x, Constant of_e, Constant of_two) {
  const Factors factors = Factors::of(x);
  const Number n = factors.n.cast(x.reg.dtype), f = factors.m - 1;
  const Pair natural = shortened(ordered_sum(f, factors.log_tail()));
  const Pair fraction = product(natural, {x.like(of_e.high), x.like(of_e.low)});
  const Pair sum = ordered_sum(n * of_two.high, fraction.high);
  return with_log_limits(x, sum.high + (sum.low + mul_add(n, of_two.low, fraction.low)));
}

// ln(1 + near), or ln 2x where x is so large that `near` is about 2x, and may have overflowed.
Number log_of_nearly_twice(Number x, Number near) {
  const Number large = x.like(std::ldexp(1.0, mantissa_bits(x) + 2)) < x;
  return log1p(select(large, x, near), large.cast(DType::kInt32));
}

}  // namespace

Number exp(Number x) {
  if (is_single(x)) return formula::exp(x);
  return exp_of_pair({at_least(at_most(x, most_exponent(x)), -most_exponent(x)), x.like(-0.0)});
}

Number log2(Number x) { return log_to_base(x, {0x1.714p0, 0x1.47652b82fe177p-12}, {1, 0}); }

Number log10(Number x) {
  return log_to_base(x, {0x1.bdp-2, -0x1.213ab646bc735p-12}, {0x1.34p-2, 0x1.04d427de7fbccp-12});
}

Number pow(Number x, Number y) {
  const Number base = abs(x), one = x.like(1);
  // From here up, every power is even, and only that of 1 is in range.
  const double most = std::ldexp(1.0, mantissa_bits(x) + 16);
  const Number bounded = at_least(at_most(y, most), -most);
  const Pair exponent = product(shortened(log_as_pair(base)), shortened(bounded));
  const Number at_end = equal(x, 0) | equal(base, kInfinity);
  const Number grows = (base < 1) ^ (x.like(0) < y);
  Number result = select(at_end | !(abs(exponent.high) < most_exponent(x)),
                         select(grows, x.like(kInfinity), x.like(0)), exp_of_pair(exponent));

  const auto is_whole = [](Number value) { return equal(apply(ScalarOp::kFloor, value), value); };
  const Number whole = is_whole(bounded);
  result = select(whole & !is_whole(bounded * 0.5), flip_sign(result, x), result);
  const Number undefined = ((x < 0) & !whole & !at_end) | !equal(x, x) | !equal(y, y);
  return select(equal(y, 0) | equal(x, 1), one, select(undefined, x.like(kNan), result));
}

Number sinh(Number x) {
  const Number magnitude = abs(x), square = x * x, half = half_exp(magnitude);
  const Number curve = economized(square, 0, 1, by_width(x, 4, 7),
                                  [](int k) { return inverse_factorial(2 * k + 3); });
  return select(magnitude < 1, mul_add(x * square, curve, x),
                flip_sign(half - x.like(0.25) / half, x));
}

Number cosh(Number x) {
  const Number half = half_exp(abs(x));
  return half + x.like(0.25) / half;
}

Number tanh(Number x) {
  const Number magnitude = at_most(abs(x), by_width(x, 10, 20)), one = x.like(1);
  const Number half = half_expm1(magnitude + magnitude), small = half < 1;
  // Near 1 it is the shortfall that is divided out, so a rough division cannot pass or miss 1.
  const Number share = select(small, half, one) / (half + 1);
  return flip_sign(select(small, share, one - share), x);
}

Number asinh(Number x) {
  const Number magnitude = abs(x), square = x * x;
  const Number near = magnitude + square / (apply(ScalarOp::kSqrt, square + 1) + 1);
  return flip_sign(log_of_nearly_twice(magnitude, near), x);
}

Number acosh(Number x) {
  const Number above = x - 1;
  const Number near = above + apply(ScalarOp::kSqrt, mul_add(above, above, above + above));
  return select(x < 1, x.like(kNan), log_of_nearly_twice(x, near));
}

Number atanh(Number x) {
  const Number magnitude = abs(x), twice = magnitude + magnitude;
  const Number result = log1p(twice + twice * magnitude / (-magnitude + 1)) * 0.5;
  return select(x.like(1) < magnitude, x.like(kNan), flip_sign(result, x));
}

}  // namespace plait::codegen::gpu::maths
