// Each function reduces its argument to a short interval, and evaluates a polynomial there. The
// coefficients, lowest degree first, minimise the greatest error in units of the result's last
// place; they were rounded to `float32` one at a time, with the rest fitted again after each.
#include "plait/codegen/math.h"

#include <cstdint>
#include <initializer_list>
#include <iterator>
#include <limits>
#include <numbers>
#include <utility>

#include "plait/codegen/formula.h"
#include "plait/codegen/lane_values.h"

namespace plait::codegen {
namespace formula {
namespace {

using loops::Instruction;
using loops::Opcode;

constexpr double kInfinity = std::numeric_limits<double>::infinity();
constexpr int kMantissaBits = 23;

Number polynomial(Number x, std::initializer_list<float> coefficients) {
  auto coefficient = std::rbegin(coefficients);
  Number sum = x.like(*coefficient);
  while (++coefficient != std::rend(coefficients)) sum = mul_add(sum, x, *coefficient);
  return sum;
}

// x = n ln 2 + rest, where n is an integer from -126 to 128, and |rest| is at most (ln 2) / 2.
struct PowerOfTwo {
  explicit PowerOfTwo(Number x) {
    // The sum is rounded to an integer, whose low bits are the biased exponent of 2^(n - 1).
    constexpr double kRounder = 0x1.8p23 + 126;
    // Few enough bits that its product with n is exact.
    constexpr double kLn2High = 0x1.62e4p-1;
    const Number rounded = mul_add(x, std::numbers::log2e, kRounder);
    const Number n = rounded - kRounder;
    rest = mul_add(n, kLn2High - std::numbers::ln2, mul_add(n, -kLn2High, x));
    half = (rounded.bits() << kMantissaBits).bitcast(DType::kFloat32);
  }

  // e^rest - 1.
  Number excess() const {
    const Number square = rest * rest;
    return mul_add(
        square,
        polynomial(rest, {0.49999997f, 0.16666546f, 0.041667435f, 0.008366259f, 0.0013870646f}),
        rest);
  }

  Number rest;
  // 2^n / 2, which is finite for n = 128 and exactly 0 for n = -126.
  Number half;
};

Number exp(Number x) {
  const PowerOfTwo power(at_least(at_most(x, 89), -87.3));
  return polynomial(power.rest,
                    {2.0f, 1.9999989f, 0.9999829f, 0.33336347f, 0.083797075f, 0.016525283f}) *
         power.half;
}

// (e^x - 1) / 2, for x from -87 to 89.
Number half_expm1(Number x) {
  const PowerOfTwo power(x);
  const Number excess = power.excess();
  return mul_add(excess, power.half, power.half - 0.5);
}

Number expm1(Number x) {
  const Number half = half_expm1(at_least(at_most(x, 89), -18));
  // Halving would lose the sign of a zero and the last bit of a subnormal.
  return select(abs(x) < 0x1p-25, x, half + half);
}

Number tanh(Number x) {
  const Number magnitude = at_most(abs(x), 10);
  const Number half = half_expm1(magnitude + magnitude);
  return flip_sign(half / (half + 1), x);
}

// ln(x * 2^exponent) + extra, for x that is positive, normal and finite.
Number log_of_normal(Number x, Number exponent, Number extra) {
  constexpr int32_t kRootOfHalf = 0x3F3504F3;
  // x = 2^n (1 + f), where 1 + f lies between the square roots of 1/2 and 2.
  const Number offset = x.bits() - kRootOfHalf;
  const Number n = ((offset >> kMantissaBits) + exponent).cast(DType::kFloat32);
  const Number f =
      ((offset & ((1 << kMantissaBits) - 1)) + kRootOfHalf).bitcast(DType::kFloat32) - 1;
  const Number curve = polynomial(f, {-0.49999985f, 0.33333874f, -0.25002134f, 0.19965392f,
                                      -0.16565552f, 0.14880991f, -0.14320496f, 0.088424765f});
  return mul_add(n, std::numbers::ln2, mul_add(f * f, curve, extra) + f);
}

// `result` where `x` is positive and finite, and elsewhere the logarithm of `x`.
Number with_log_limits(Number x, Number result) {
  result = select(x < kInfinity, result, x);
  result = select(x < 0, x.like(std::numeric_limits<double>::quiet_NaN()), result);
  return select(equal(x, 0), x.like(-kInfinity), result);
}

Number log(Number x) {
  const Number subnormal = x < 0x1p-126, bits = x.bits();
  const Number exponent = select(subnormal, bits.like(-kMantissaBits), bits.like(0));
  const Number normal = select(subnormal, x * 0x1p23, x);
  return with_log_limits(x, log_of_normal(normal, exponent, x.like(-0.0)));
}

Number log1p(Number x) {
  const Number sum = x + 1;
  // What the sum lost to rounding, times the logarithm's slope.
  const Number correction = (x - (sum - 1)) / sum;
  const Number result = with_log_limits(sum, log_of_normal(sum, x.bits().like(0), correction));
  return select(equal(x, 0), x, result);
}

Number erf(Number x) {
  const Number near = mul_add(x,
                              polynomial(x * x, {0.12837914f, -0.3761237f, 0.11280482f,
                                                 -0.02671874f, 0.004925102f, -0.00056586607f}),
                              x);
  // From 1 up, the eighth root of 1 - erf(x) is smooth enough that no exponential is needed.
  const Number beyond = at_most(abs(x), 4) - 1;
  Number root = polynomial(beyond, {0.7935802f, -0.26177913f, -0.040449485f, 0.01865537f,
                                    0.0027885244f, -0.0015477845f, 0.00014468515f});
  root = root * root;
  root = root * root;
  const Number far = flip_sign(mul_add(apply(ScalarOp::kNeg, root), root, 1), x);
  return select(beyond < 0, near, far);
}

// The argument is reduced in `float64`, which is enough until it has millions of periods.
Number sin_or_cos(ScalarOp op, Number x) {
  constexpr double kRounder = 0x1.8p52;
  // The first has few enough bits that its product with `turns` is exact.
  constexpr double kPiHigh = 0x1.921fb54p1, kPiLow = 0x1.10b4611a62633p-29;
  const bool is_sin = op == ScalarOp::kSin;
  const Number magnitude = abs(x), wide = magnitude.cast(DType::kFloat64);
  // cos x = sin(x + pi/2), and sin(n pi + r) = (-1)^n sin r.
  const Number rounded = mul_add(wide, std::numbers::inv_pi, is_sin ? -0.0 : 0.5) + kRounder;
  const Number turns = (rounded - kRounder) - (is_sin ? 0.0 : 0.5);
  const Number rest = mul_add(turns, -kPiLow, mul_add(turns, -kPiHigh, wide));
  const Number r =
      (rest.bits() ^ (rounded.bits() << 63)).bitcast(DType::kFloat64).cast(DType::kFloat32);
  const Number square = r * r;
  const Number curve =
      polynomial(square, {-0.1666666f, 0.008333066f, -0.00019809401f, 2.6051725e-06f});
  // Rounding may carry a peak just past 1.
  const Number result = at_least(at_most(mul_add(r * square, curve, r), 1), -1);
  return unless_rare(x.like(0x1p22) < magnitude, op, {x.reg},
                     is_sin ? flip_sign(result, x) : result);
}

Register expand(Emitter& out, const Instruction& instruction) {
  if (instruction.opcode != Opcode::kScalar || instruction.result.dtype != DType::kFloat32)
    return {};
  const Number x{&out, instruction.operands[0]};
  switch (instruction.op) {
    case ScalarOp::kExp:
      return exp(x).reg;
    case ScalarOp::kExpm1:
      return expm1(x).reg;
    case ScalarOp::kLog:
      return log(x).reg;
    case ScalarOp::kLog1p:
      return log1p(x).reg;
    case ScalarOp::kTanh:
      return tanh(x).reg;
    case ScalarOp::kErf:
      return erf(x).reg;
    case ScalarOp::kSin:
    case ScalarOp::kCos:
      return sin_or_cos(instruction.op, x).reg;
    default:
      return {};
  }
}

}  // namespace

Number flip_sign(Number value, Number source) {
  const Number bits = source.bits();
  const Number sign = bits & Scalar::lowest(bits.reg.dtype);
  return (value.bits() ^ sign).bitcast(value.reg.dtype);
}

Number unless_rare(Number rare, ScalarOp op, std::vector<Register> operands, Number result) {
  Emitter& out = *result.out;
  const Register local = out.local(result.reg);
  const Register any = any_lane(out, rare.reg);
  loops::BlockEmitter inner(out.kernel());
  loops::Block body = inner.collect([&] {
    inner.assign(local, inner.select(rare.reg, inner.apply(op, std::move(operands)), result.reg));
  });
  out.emit({.opcode = Opcode::kIf, .operands = {any}, .body = std::move(body)});
  return {&out, out.read(local)};
}

}  // namespace formula

void expand_math(loops::Kernel& kernel) {
  loops::replace_instructions(kernel, [&](loops::Emitter& out, const loops::Instruction& step) {
    const loops::Register result = formula::expand(out, step);
    return result.defined() || !kernel.handwritten ? result : formula::expand_as_series(out, step);
  });
}

}  // namespace plait::codegen
