// More functions in lanes, for the kernels that users write. Each reduces its argument until a
// Taylor series of modest length will do, so one formula serves both widths of float. Arguments
// that would need care of their own go to the device's function.
#include <cstdint>
#include <functional>
#include <limits>
#include <numbers>

#include "plait/codegen/formula.h"

namespace plait::codegen::formula {
namespace {

constexpr double kInfinity = std::numeric_limits<double>::infinity();
constexpr int kMantissaBits = 52;
// Adding this rounds to an integer, which is then the low bits of the sum.
constexpr double kRounder = 0x1.8p52;
// The first has few enough bits that its product with an exponent is exact.
constexpr double kLn2High = 0x1.62e42ffp-1, kLn2Low = -0x1.718432a1b0e26p-35;

// The sum of coefficient(k) x^k, for k below `terms`.
Number series(Number x, int terms, const std::function<double(int)>& coefficient) {
  Number sum = x.like(coefficient(terms - 1));
  for (int k = terms - 2; k >= 0; --k) sum = mul_add(sum, x, coefficient(k));
  return sum;
}

double inverse_factorial(int n) {
  double factorial = 1;
  for (int k = 2; k <= n; ++k) factorial *= k;
  return 1 / factorial;
}

// 1 for an even `k`, else -1.
double alternate(int k) { return k % 2 == 0 ? 1 : -1; }

// The next three take and give `float64`. Unless `precise`, the result is to be a `float32`.

// For |x| up to 708.
Number exp_of_moderate(Number x, bool precise) {
  const Number rounded = mul_add(x, std::numbers::log2e, kRounder);
  const Number n = rounded - kRounder;
  const Number rest = mul_add(n, -kLn2Low, mul_add(n, -kLn2High, x));
  const Number curve =
      series(rest, precise ? 12 : 7, [](int k) { return inverse_factorial(k + 2); });
  const Number mantissa = mul_add(rest * rest, curve, rest) + 1;
  return (mantissa.bits() + (rounded.bits() << kMantissaBits)).bitcast(DType::kFloat64);
}

// For x that is positive, normal and finite.
Number log_of_normal(Number x, bool precise) {
  constexpr int64_t kRootOfHalf = 0x3FE6A09E667F3BCD;
  // x = 2^n (1 + f), and ln(1 + f) = 2 artanh(s), where 2s = f - fs.
  const Number offset = x.bits() - kRootOfHalf;
  const Number n =
      ((offset >> 32).cast(DType::kInt32) >> (kMantissaBits - 32)).cast(DType::kFloat64);
  const Number f =
      ((offset & ((int64_t{1} << kMantissaBits) - 1)) + kRootOfHalf).bitcast(DType::kFloat64) - 1;
  const Number s = f / (f + 2), square = s * s;
  const Number curve = series(square, precise ? 10 : 6, [](int k) { return 2.0 / (2 * k + 3); });
  const Number small = mul_add(s, mul_add(square, curve, -f), n * kLn2Low);
  return mul_add(n, kLn2High, small + f);
}

// x = quarters * pi/2 + r, for |x| up to `kMostAngle`.
constexpr double kMostAngle = 0x1p20;
struct Angle {
  Angle(Number x, bool precise) {
    const Number rounded = mul_add(x, 2 * std::numbers::inv_pi, kRounder);
    const Number n = rounded - kRounder;
    quarters = rounded.bits();
    // Parts of pi/2. All but the last have exact products with n.
    Number r = x;
    for (const double part :
         {0x1.921fb544p0, 0x1.0b4611a6p-34, 0x1.3198a2ep-69, 0x1.b839a252049c1p-104})
      r = mul_add(n, -part, r);
    const Number square = r * r;
    const auto from_degree = [&](int first) {
      return series(square, precise ? 8 : 5,
                    [&](int k) { return -alternate(k) * inverse_factorial(2 * k + first); });
    };
    sine = mul_add(r * square, from_degree(3), r);
    cosine = mul_add(square, from_degree(2), 1);
  }

  // The sine of the angle, after `more` quarter turns.
  Number sine_after(int more) const {
    const Number turns = quarters + more;
    return flip_sign(select(equal(turns & 1, 0), sine, cosine),
                     (turns << 62).bitcast(DType::kFloat64));
  }

  Number quarters, sine, cosine;  // The last two are those of r.
};

Number circular(ScalarOp op, Number x) {
  const DType dtype = x.reg.dtype;
  const Number magnitude = abs(x);
  const Angle angle(magnitude.cast(DType::kFloat64), dtype == DType::kFloat64);
  Number result = angle.sine_after(op == ScalarOp::kCos ? 1 : 0);
  if (op == ScalarOp::kTan) result = result / angle.sine_after(1);
  result = result.cast(dtype);
  return unless_rare(!(magnitude < kMostAngle), op, {x.reg},
                     op == ScalarOp::kCos ? result : flip_sign(result, x));
}

// For operands whose sum is finite, and which are not both 0.
Number angle_of(Number y, Number x) {
  const bool precise = x.reg.dtype == DType::kFloat64;
  const Number across = abs(x), up = abs(y), steep = across < up;
  const Number low = select(steep, across, up), high = select(steep, up, across);
  // Past a slope of 1/2, measure from the diagonal. The difference is then exact.
  const Number diagonal = high < low + low;
  const Number t = select(diagonal, low - high, low) / select(diagonal, low + high, high);
  const Number square = t * t;
  const Number curve =
      series(square, precise ? 24 : 10, [](int k) { return -alternate(k) / (2 * k + 3); });
  Number angle = mul_add(t * square, curve, t);
  angle = select(diagonal, angle + std::numbers::pi / 4, angle);
  angle = select(steep, -angle + std::numbers::pi / 2, angle);
  angle = select(x.bits() < 0, -angle + std::numbers::pi, angle);
  return flip_sign(angle, y);
}

Number atan2(Number y, Number x) {
  const Number size = abs(x) + abs(y);
  return unless_rare(equal(size, 0) | !(size < kInfinity), ScalarOp::kAtan2, {y.reg, x.reg},
                     angle_of(y, x));
}

// The other side of a right triangle whose hypotenuse is 1.
Number other_side(Number x) { return apply(ScalarOp::kSqrt, (-x + 1) * (x + 1)); }

// Of `float32`.
Number pow(Number x, Number y) {
  const Number magnitude = abs(x);
  const Number exponent =
      log_of_normal(magnitude.cast(DType::kFloat64), false) * y.cast(DType::kFloat64);
  Number result = exp_of_moderate(at_least(at_most(exponent, 100), -120), false).cast(x.reg.dtype);
  const Number of_zero = select(y < 0, x.like(kInfinity), equal(y, 0).cast(x.reg.dtype));
  result = select(equal(x, 0), of_zero, result);
  // Every float from 2^24 up is even.
  const Number bounded = at_most(abs(y), 0x1p24), whole = bounded.cast(DType::kInt32);
  const Number is_whole = equal(whole.cast(x.reg.dtype), bounded);
  result = select(is_whole & equal(whole & 1, 1), flip_sign(result, x), result);
  result = select((x < 0) & !is_whole, x.like(std::numeric_limits<double>::quiet_NaN()), result);
  return unless_rare(!(magnitude + abs(y) < kInfinity), ScalarOp::kPow, {x.reg, y.reg}, result);
}

}  // namespace

Register expand_as_series(Emitter& out, const loops::Instruction& instruction) {
  const DType dtype = instruction.result.dtype;
  if (instruction.opcode != loops::Opcode::kScalar || !dtype.is_float()) return {};
  const ScalarOp op = instruction.op;
  const bool is_single = dtype == DType::kFloat32;
  const Number x{&out, instruction.operands.front()}, y{&out, instruction.operands.back()};
  switch (op) {
    case ScalarOp::kExp:
      if (is_single) return {};
      return unless_rare(!(abs(x) < 708), op, {x.reg}, exp_of_moderate(x, true)).reg;
    case ScalarOp::kLog: {
      if (is_single) return {};
      const Number rare = (x < std::numeric_limits<double>::min()) | !(x < kInfinity);
      return unless_rare(rare, op, {x.reg}, log_of_normal(x, true)).reg;
    }
    case ScalarOp::kSin:
    case ScalarOp::kCos:
    case ScalarOp::kTan:
      return circular(op, x).reg;
    case ScalarOp::kAsin:
      return angle_of(x, other_side(x)).reg;
    case ScalarOp::kAcos:
      return angle_of(other_side(x), x).reg;
    case ScalarOp::kAtan:
      return atan2(x, x.like(1)).reg;
    case ScalarOp::kAtan2:
      return atan2(x, y).reg;
    case ScalarOp::kPow:
      return is_single ? pow(x, y).reg : Register();
    default:
      return {};
  }
}

}  // namespace plait::codegen::formula
