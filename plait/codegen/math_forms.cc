// Each function reduces its argument to a short interval, and evaluates a polynomial there. Written
// coefficients minimise the error in units of the result's last place; they were rounded to their
// dtype one at a time, with the rest fitted again after each. The others are Taylor's.
#include "plait/codegen/math_forms.h"

#include <cmath>
#include <cstdint>
#include <numbers>

namespace plait::codegen::formula {
namespace {

// erf(x) / x - 1, for |x| up to 1.
Number erf_curve(Number square) {
  if (is_single(square)) {
    return polynomial(square, {0.12837914f, -0.3761237f, 0.11280482f, -0.02671874f, 0.004925102f,
                               -0.00056586607f});
  }
  return series(square, 18, [](int k) {
    if (k == 0) return 0.1283791670955125739;
    return 2 * std::numbers::inv_sqrtpi * alternate(k) * inverse_factorial(k) / (2 * k + 1);
  });
}

// The eighth root of 1 - erf(1 + beyond), which is smooth enough that no exponential is needed.
Number erf_root(Number beyond) {
  if (is_single(beyond)) {
    return polynomial(beyond, {0.7935802f, -0.26177913f, -0.040449485f, 0.01865537f, 0.0027885244f,
                               -0.0015477845f, 0.00014468515f});
  }
  return polynomial(
      beyond, {0.7935801874438461, -0.2617790418255843, -0.04045750261169895, 0.01871814427614237,
               0.0026035470827868896, -0.001293595227626899, -2.5315213917195793e-05,
               5.085845703027526e-05, -4.517171157731987e-06, -4.9269903935321345e-08,
               -1.2410255246338766e-07, 1.1169463814115696e-08, 1.755365804708023e-08,
               -7.663817024606293e-09, 1.8066148382961009e-09, -2.958799037677764e-10,
               3.403962833514498e-11, -2.463254501596717e-12, 8.333762282849222e-14});
}

// The other side of a right triangle whose hypotenuse is 1.
Number other_side(Number x) { return apply(ScalarOp::kSqrt, (-x + 1) * (x + 1)); }

}  // namespace

double ln2_high(Number x) { return by_width(x, 0x1.62e4p-1, 0x1.62e42ffp-1); }

double ln2_low(Number x) {
  return by_width(x, std::numbers::ln2 - ln2_high(x), -0x1.718432a1b0e26p-35);
}

Number polynomial(Number x, const std::vector<double>& coefficients) {
  auto coefficient = coefficients.rbegin();
  Number sum = x.like(*coefficient);
  while (++coefficient != coefficients.rend()) sum = mul_add(sum, x, *coefficient);
  return sum;
}

std::vector<double> first_terms(int terms, const Coefficient& coefficient) {
  std::vector<double> coefficients(terms);
  for (int k = 0; k < terms; ++k) coefficients[k] = coefficient(k);
  return coefficients;
}

double inverse_factorial(int n) {
  double factorial = 1;
  for (int k = 2; k <= n; ++k) factorial *= k;
  return 1 / factorial;
}

PowerOfTwo::PowerOfTwo(Number x, int bias) {
  const Number rounded = mul_add(x, std::numbers::log2e, rounder(x) + bias);
  const Number n = rounded - (rounder(x) + bias);
  rest = mul_add(n, -ln2_low(x), mul_add(n, -ln2_high(x), x));
  exponent = rounded.bits() << mantissa_bits(x);
}

Number PowerOfTwo::excess(bool rough) const {
  const Number square = rest * rest;
  const Number curve =
      is_single(rest)
          ? polynomial(rest, {0.49999997f, 0.16666546f, 0.041667435f, 0.008366259f, 0.0013870646f})
          : series(rest, rough ? 7 : 12, [](int k) { return inverse_factorial(k + 2); });
  return mul_add(square, curve, rest);
}

Factors Factors::of_normal(Number x) {
  const auto root_of_half = by_width<int64_t>(x, 0x3F3504F3, 0x3FE6A09E667F3BCD);
  const Number offset = x.bits() - root_of_half;
  const int shift = mantissa_bits(x);
  return {.n = is_single(x) ? offset >> shift : (offset >> 32).cast(DType::kInt32) >> (shift - 32),
          .m = ((offset & ((int64_t{1} << shift) - 1)) + root_of_half).bitcast(x.reg.dtype)};
}

Factors Factors::of(Number x) {
  const int shift = mantissa_bits(x);
  const Number subnormal = x < std::ldexp(1.0, 1 - exponent_bias(x));
  const auto [n, m] = of_normal(select(subnormal, x * std::ldexp(1.0, shift), x));
  return {n + select(subnormal, n.like(-shift), n.like(0)), m};
}

Number Factors::log_tail(std::optional<Number> extra, bool rough) const {
  const Number f = m - 1;
  const Number addend = extra ? *extra : f.like(-0.0);
  if (is_single(f)) {
    const Number curve = polynomial(f, {-0.49999985f, 0.33333874f, -0.25002134f, 0.19965392f,
                                        -0.16565552f, 0.14880991f, -0.14320496f, 0.088424765f});
    return mul_add(f * f, curve, addend);
  }
  // ln(1 + f) = 2 artanh(s), where 2s = f - fs.
  const Number s = f / (f + 2), square = s * s;
  const Number curve = series(square, rough ? 6 : 10, [](int k) { return 2.0 / (2 * k + 3); });
  return mul_add(s, mul_add(square, curve, -f), addend);
}

Number Factors::log(std::optional<Number> extra, bool rough) const {
  const Number count = n.cast(m.reg.dtype);
  if (is_single(m)) return mul_add(count, std::numbers::ln2, log_tail(extra) + (m - 1));
  const Number small = extra ? mul_add(count, ln2_low(m), *extra) : count * ln2_low(m);
  return mul_add(count, ln2_high(m), log_tail(small, rough) + (m - 1));
}

Number with_log_limits(Number x, Number result) {
  result = select(x < kInfinity, result, x);
  result = select(x < 0, x.like(kNan), result);
  return select(equal(x, 0), x.like(-kInfinity), result);
}

Number exp(Number x) {
  // The exponent is that of 2^n / 2, which is finite for n = 128 and exactly 0 for n = -126.
  const PowerOfTwo power(at_least(at_most(x, 89), -87.3), exponent_bias(x) - 1);
  return polynomial(power.rest,
                    {2.0f, 1.9999989f, 0.9999829f, 0.33336347f, 0.083797075f, 0.016525283f}) *
         power.exponent.bitcast(x.reg.dtype);
}

Number half_expm1(Number x) {
  const PowerOfTwo power(x, exponent_bias(x) - 1);
  const Number half = power.exponent.bitcast(x.reg.dtype), excess = power.excess();
  return mul_add(excess, half, half - 0.5);
}

Number expm1(Number x) {
  const Number half = half_expm1(at_least(at_most(x, by_width(x, 89, 710)), by_width(x, -18, -38)));
  // Halving would lose the sign of a zero and the last bit of a subnormal.
  return select(abs(x) < by_width(x, 0x1p-25, 0x1p-54), x, half + half);
}

Number log(Number x) { return with_log_limits(x, Factors::of(x).log()); }

Number log1p(Number x, std::optional<Number> doublings) {
  const Number sum = x + 1;
  // What the sum lost to rounding, times the logarithm's slope.
  const Number correction = (x - (sum - 1)) / sum;
  Factors factors = Factors::of_normal(sum);
  if (doublings) factors.n = factors.n + *doublings;
  const Number result = with_log_limits(sum, factors.log(correction));
  return select(equal(x, 0), x, result);
}

Number erf(Number x) {
  const Number near = mul_add(x, erf_curve(x * x), x);
  const Number beyond = at_most(abs(x), by_width(x, 4, 6)) - 1;
  Number root = erf_root(beyond);
  root = root * root;
  root = root * root;
  const Number far = flip_sign(mul_add(-root, root, 1), x);
  return select(beyond < 0, near, far);
}

Number angle_of(Number y, Number x) {
  const Number across = abs(x), up = abs(y), steep = across < up;
  const Number low = select(steep, across, up), high = select(steep, up, across);
  // Past a slope of 1/2, measure from the diagonal. The difference is then exact.
  const Number diagonal = high < low + low;
  const Number t = select(diagonal, low - high, low) / select(diagonal, low + high, high);
  const Number square = t * t;
  const Number curve =
      series(square, by_width(x, 10, 24), [](int k) { return -alternate(k) / (2 * k + 3); });
  Number angle = mul_add(t * square, curve, t);
  angle = select(diagonal, angle + std::numbers::pi / 4, angle);
  angle = select(steep, -angle + std::numbers::pi / 2, angle);
  angle = select(x.bits() < 0, -angle + std::numbers::pi, angle);
  return flip_sign(angle, y);
}

Number asin(Number x) { return angle_of(x, other_side(x)); }

Number acos(Number x) { return angle_of(other_side(x), x); }

}  // namespace plait::codegen::formula
