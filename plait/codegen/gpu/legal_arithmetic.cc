// The loop IR's arithmetic is defined for all operands, and C's is not. These are the differences.
#include <cmath>
#include <unordered_map>

#include "plait/codegen/formula.h"
#include "plait/codegen/gpu/dialect.h"
#include "plait/codegen/gpu/legalize.h"
#include "plait/codegen/gpu/rewriting.h"

namespace plait::codegen::gpu {
namespace {

using formula::Number;
using loops::Instruction;
using loops::Opcode;
using loops::Register;
using loops::ScalarOp;
using enum ScalarOp;

constexpr DType kWord = DType::kUInt32;

Number is_nan(Number x) { return apply(kNotEqual, x, x); }

Number saturating_cast(Number x, DType dtype) {
  const double limit = std::ldexp(1, dtype.bits() - (dtype.is_signed() ? 1 : 0));
  const Number above = apply(kLessEqual, x.like(limit), x);
  const Number below = apply(kLessEqual, x, dtype.is_signed() ? -limit : 0.0);
  const Number inside = select(above | below | is_nan(x), x.like(0), x);
  const Number whole = inside.cast(DType::integer(std::max(dtype.bytes(), 4), dtype.is_signed()));
  return select(above, whole.like(Scalar::highest(dtype)),
                select(below, whole.like(Scalar::lowest(dtype)), whole))
      .cast(dtype);
}

// The `float32` that is `x`, or else the odd one of the two nearest. Rounding that to fewer bits
// gives what rounding `x` would have.
Number round_to_odd(Number x) {
  const DType dtype = x.reg.dtype;
  const Number nearest = x.cast(DType::kFloat32);
  if (dtype == DType::kFloat32 || dtype.bits() < 32) return nearest;
  const Number back = dtype.is_float() ? nearest.cast(dtype) : saturating_cast(nearest, dtype);
  const Number bits = nearest.bitcast(kWord);
  const Number inexact = (back < x) | (x < back);
  const Number grew = (x < back) ^ (x < 0);
  return select(inexact, (bits - grew.cast(kWord)) | 1, bits).bitcast(DType::kFloat32);
}

// Both give the bits, in a `uint32`.
Number to_bfloat16(Number x) {
  const Number bits = x.bitcast(kWord), top = bits >> 16;
  return select(is_nan(x), top | 0x40, (bits + 0x7FFF + (top & 1)) >> 16);
}

Number to_float16(Number x) {
  constexpr uint32_t kLeastNormal = 113 << 23, kBeyond = 143 << 23, kBiases = 112 << 23;
  constexpr uint32_t kHalf = 126 << 23;
  const Number bits = x.bitcast(kWord), size = bits & 0x7FFFFFFF;
  const Number normal = (size - kBiases + 0xFFF + ((size >> 13) & 1)) >> 13;
  // The last place of one half is that of a subnormal, so the addition rounds to one.
  const Number subnormal = (size.bitcast(DType::kFloat32) + 0.5).bitcast(kWord) - kHalf;
  const Number finite = select(size < kLeastNormal, subnormal, normal);
  const Number special = select(is_nan(x), bits.like(0x7E00), bits.like(0x7C00));
  return select(size < kBeyond, finite, special) | ((bits >> 16) & 0x8000);
}

// A GPU may take a subnormal operand for 0.
Number widen(Number x) {
  const Number size = x.bitcast(kWord) & 0x7FFFFFFF, wide = x.cast(DType::kFloat64);
  const Number tiny = size.cast(DType::kFloat64) * 0x1p-149;
  return select(size < (1U << 23), flip_sign(tiny, wide), wide);
}

Number convert(Number x, DType dtype, const Features& features) {
  if (x.reg.dtype == dtype) return x;
  if (x.reg.dtype == DType::kBFloat16)
    x = (x.bitcast(DType::kUInt16).cast(kWord) << 16).bitcast(DType::kFloat32);
  if (x.reg.dtype == DType::kFloat16) x = x.cast(DType::kFloat32);
  if (x.reg.dtype == DType::kFloat32 && dtype == DType::kFloat64 && !features.subnormals)
    return widen(x);
  if (is_half(dtype) && features.half_casts) return round_to_odd(x).cast(dtype);
  if (is_half(dtype)) {
    const Number bits = (dtype == DType::kFloat16 ? to_float16 : to_bfloat16)(round_to_odd(x));
    return bits.cast(DType::kUInt16).bitcast(dtype);
  }
  return x.reg.dtype.is_float() && dtype.is_integer() ? saturating_cast(x, dtype) : x.cast(dtype);
}

// Unless `b` may be NaN, one comparison will do.
Number extreme(ScalarOp op, Number a, Number b, bool is_number) {
  if (is_number)
    return select(op == kMax ? apply(kLessEqual, a, b) : apply(kLessEqual, b, a), b, a);
  return select((op == kMax ? b < a : a < b) | is_nan(a), a, b);
}

// Lavapipe leaves a `float64` above 2^24 as it is, unless it is asked for the floor.
Number whole_from_floor(ScalarOp op, Number x) {
  if (op == kCeil) return -apply(kFloor, -x);
  const Number size = abs(x);
  if (op == kTrunc) return flip_sign(apply(kFloor, size), x);
  return flip_sign(select(size < 0x1p52, size + 0x1p52 - 0x1p52, size), x);
}

// In C, only unsigned integers wrap.
Number wrapping(ScalarOp op, Number a, Number b) {
  const DType dtype = a.reg.dtype;
  return apply(op, a.cast(dtype.code()), b.cast(dtype.code())).cast(dtype);
}

class Expander {
 public:
  explicit Expander(const Features& features) : features_(features) {}

  std::optional<Register> operator()(loops::BlockEmitter& out, const Instruction& instruction) {
    out_ = &out;
    if (instruction.result.defined()) constants_.erase(instruction.result.id);
    if (instruction.opcode == Opcode::kConstant)
      constants_[instruction.result.id] = instruction.constant;
    const std::vector<Register>& operands = instruction.operands;
    if (instruction.opcode == Opcode::kAccumulate) {
      out.assign(operands[0], compute(instruction.op, {out.read(operands[0]), operands[1]}).reg);
      return Register();
    }
    if (instruction.opcode != Opcode::kScalar || instruction.op == kSelect ||
        instruction.op == kBitcast || instruction.result.matrix != loops::Matrix::kNone)
      return std::nullopt;
    if (instruction.op == kCast) return cast(operands[0], instruction.result.dtype);
    return compute(instruction.op, operands).reg;
  }

 private:
  // A result is often rounded to 16 bits, widened, and narrowed again to be stored.
  Register cast(Register value, DType dtype) {
    const auto narrow = widened_.find(value.id);
    if (narrow != widened_.end() && narrow->second.dtype == dtype) return narrow->second;
    const Register result = convert({out_, value}, dtype, features_).reg;
    if (is_half(value.dtype) && dtype == DType::kFloat32) widened_[result.id] = value;
    return result;
  }

  Number compute(ScalarOp op, const std::vector<Register>& operands) {
    const Number a{out_, operands.front()}, b{out_, operands.back()};
    const DType dtype = a.reg.dtype;
    const auto found = constants_.find(b.reg.id);
    const auto known = found == constants_.end() ? std::nullopt : std::optional(found->second);
    if (dtype == DType::kFloat64 && (op == kCeil || op == kTrunc || op == kRound))
      return whole_from_floor(op, a);
    if (dtype.is_float()) {
      if (op == kMax || op == kMin)
        return extreme(op, a, b, known && !std::isnan(known->as<double>()));
      return {out_, out_->apply(op, operands)};
    }
    if (dtype.is_bool() && (op == kMax || op == kMin)) return op == kMax ? a | b : a & b;
    if (dtype.is_bool() && op != kLess && op != kLessEqual)
      return {out_, out_->apply(op, operands)};
    const DType wide = DType::integer(std::max(dtype.bytes(), 4), dtype.is_signed());
    const Number result = of_integers(op, a.cast(wide), b.cast(wide), known);
    return is_comparison(op) ? result : result.cast(dtype);
  }

  // `known` is the value of `b`, if that is a constant.
  Number of_integers(ScalarOp op, Number a, Number b, const std::optional<Scalar>& known) {
    const DType dtype = a.reg.dtype;
    const int64_t constant = known ? known->as<int64_t>() : -1;
    switch (op) {
      case kDiv:
      case kFmod: {
        const Number quotient = constant > 0 ? a / b : divide(a, b);
        if (op == kDiv) return quotient;
        const Number rest = wrapping(kSub, a, wrapping(kMul, quotient, b));
        return constant > 0 ? rest : select(equal(b, 0), b, rest);
      }
      case kShiftLeft:
      case kShiftRight: {
        const auto shift = [&](Number count) {
          return op == kShiftLeft ? wrapping(op, a, count) : apply(op, a, count);
        };
        if (constant >= 0 && constant < dtype.bits()) return shift(b);
        const Number fits = b.cast(dtype.code()) < dtype.bits();
        const Number shifted = shift(select(fits, b, b.like(dtype.bits() - 1)));
        return op == kShiftRight && dtype.is_signed() ? shifted : select(fits, shifted, a.like(0));
      }
      case kPow:
        return power(a, b);
      case kAdd:
      case kSub:
      case kMul:
        return wrapping(op, a, b);
      case kAbs:
        return dtype.is_signed() ? select(a < 0, wrapping(kSub, a.like(0), a), a) : a;
      case kNeg:
        return wrapping(kSub, a.like(0), a);
      case kNot:
        return !a;
      default:
        // What is left of one operand rounds it.
        return loops::arity(op) == 1 ? a : apply(op, a, b);
    }
  }

  static Number divide(Number a, Number b) {
    const Number by_zero = equal(b, 0);
    if (!a.reg.dtype.is_signed()) return select(by_zero, b, a / select(by_zero, b.like(1), b));
    // The lowest integer over -1 overflows. For both of these divisors, the product is the answer.
    const Number special = by_zero | equal(b, -1);
    return select(special, wrapping(kMul, a, b), a / select(special, b.like(1), b));
  }

  Number power(Number a, Number b) {
    const Register result = out_->local(a.like(1).reg), square = out_->local(a.reg);
    // A negative power of 1 or -1 goes by its lowest bit alone.
    const Number negative = b < 0;
    const Register rest = out_->local(select(negative, b & 1, b).reg);
    emit_until(*out_, [&] {
      const Number so_far{out_, out_->read(result)}, factor{out_, out_->read(square)};
      const Number bits{out_, out_->read(rest)}, higher = bits >> 1;
      out_->assign(result, select(equal(bits & 1, 0), so_far, wrapping(kMul, so_far, factor)).reg);
      out_->assign(square, wrapping(kMul, factor, factor).reg);
      out_->assign(rest, higher.reg);
      return equal(higher, 0).reg;
    });
    return select(negative & !(equal(a, 1) | equal(a, -1)), a.like(0), {out_, out_->read(result)});
  }

  Features features_;
  loops::BlockEmitter* out_ = nullptr;
  std::unordered_map<int, Scalar> constants_;  // By register.
  std::unordered_map<int, Register> widened_;  // Likewise: the 16-bit float that it equals.
};

}  // namespace

void expand_arithmetic(loops::Kernel& kernel, const Features& features) {
  loops::rewrite_instructions(kernel, Expander(features));
}

}  // namespace plait::codegen::gpu
