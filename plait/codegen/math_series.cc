// More functions in lanes, for the kernels that users write. Each reduces its argument until a
// Taylor series of modest length will do, so one formula serves both widths of float. Arguments
// that would need care of their own go to the device's function.
#include <limits>
#include <numbers>

#include "plait/codegen/math_forms.h"

namespace plait::codegen::formula {
namespace {

// The next three take and give `float64`. Unless `precise`, the result is to be a `float32`.

// For |x| up to 708.
Number exp_of_moderate(Number x, bool precise) {
  const PowerOfTwo power(x, 0);
  const Number mantissa = power.excess(!precise) + 1;
  return (mantissa.bits() + power.exponent).bitcast(DType::kFloat64);
}

// For x that is positive, normal and finite.
Number log_of_normal(Number x, bool precise) { return Factors::of_normal(x).log({}, !precise); }

// x = quarters * pi/2 + r, for |x| up to `kMostAngle`.
constexpr double kMostAngle = 0x1p20;
struct Angle {
  Angle(Number x, bool precise) {
    const Number rounded = mul_add(x, 2 * std::numbers::inv_pi, rounder(x));
    const Number n = rounded - rounder(x);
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

Number atan2(Number y, Number x) {
  const Number size = abs(x) + abs(y);
  return unless_rare(equal(size, 0) | !(size < kInfinity), ScalarOp::kAtan2, {y.reg, x.reg},
                     angle_of(y, x));
}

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
  result = select((x < 0) & !is_whole, x.like(kNan), result);
  return unless_rare(!(magnitude + abs(y) < kInfinity), ScalarOp::kPow, {x.reg, y.reg}, result);
}

}  // namespace

Register expand_as_series(Emitter& out, const loops::Instruction& instruction) {
  const DType dtype = instruction.result.dtype;
  if (instruction.opcode != loops::Opcode::kScalar || !dtype.is_float()) return {};
  const ScalarOp op = instruction.op;
  const Number x{&out, instruction.operands.front()}, y{&out, instruction.operands.back()};
  switch (op) {
    case ScalarOp::kExp:
      if (is_single(x)) return {};
      return unless_rare(!(abs(x) < 708), op, {x.reg}, exp_of_moderate(x, true)).reg;
    case ScalarOp::kLog: {
      if (is_single(x)) return {};
      const Number rare = (x < std::numeric_limits<double>::min()) | !(x < kInfinity);
      return unless_rare(rare, op, {x.reg}, log_of_normal(x, true)).reg;
    }
    case ScalarOp::kSin:
    case ScalarOp::kCos:
    case ScalarOp::kTan:
      return circular(op, x).reg;
    case ScalarOp::kAsin:
      return asin(x).reg;
    case ScalarOp::kAcos:
      return acos(x).reg;
    case ScalarOp::kAtan:
      return atan2(x, x.like(1)).reg;
    case ScalarOp::kAtan2:
      return atan2(x, y).reg;
    case ScalarOp::kPow:
      return is_single(x) ? pow(x, y).reg : Register();
    default:
      return {};
  }
}

}  // namespace plait::codegen::formula
