// Registers with operators, for the functions that are written out as arithmetic.
#pragma once

#include <vector>

#include "plait/graph/loops/emitter.h"

namespace plait::codegen::formula {

using loops::Emitter;
using loops::Register;
using loops::ScalarOp;

// A register with operators, so that a formula reads as one.
struct Number {
  // A constant of this one's dtype and lanes.
  Number like(const Scalar& value) const { return {out, out->constant(value, reg)}; }
  Number cast(DType dtype) const { return {out, out->cast(reg, dtype)}; }
  Number bitcast(DType dtype) const { return {out, out->bitcast(reg, dtype)}; }
  Number bits() const { return bitcast(reg.dtype.bits() == 32 ? DType::kInt32 : DType::kInt64); }

  Emitter* out;
  Register reg;
};

inline Register operand(Number, Number value) { return value.reg; }
inline Register operand(Number like, const Scalar& value) { return like.like(value).reg; }

// Operands after the first may be plain numbers.
template <typename... Rest>
Number apply(ScalarOp op, Number first, Rest... rest) {
  return {first.out, first.out->apply(op, {first.reg, operand(first, rest)...})};
}

inline Number operator!(Number a) { return apply(ScalarOp::kNot, a); }
inline Number operator-(Number a) { return apply(ScalarOp::kNeg, a); }
Number operator+(Number a, auto b) { return apply(ScalarOp::kAdd, a, b); }
Number operator-(Number a, auto b) { return apply(ScalarOp::kSub, a, b); }
Number operator*(Number a, auto b) { return apply(ScalarOp::kMul, a, b); }
Number operator/(Number a, auto b) { return apply(ScalarOp::kDiv, a, b); }
Number operator&(Number a, auto b) { return apply(ScalarOp::kAnd, a, b); }
Number operator|(Number a, auto b) { return apply(ScalarOp::kOr, a, b); }
Number operator^(Number a, auto b) { return apply(ScalarOp::kXor, a, b); }
inline Number operator<<(Number a, int b) { return apply(ScalarOp::kShiftLeft, a, b); }
inline Number operator>>(Number a, int b) { return apply(ScalarOp::kShiftRight, a, b); }
Number operator<(Number a, auto b) { return apply(ScalarOp::kLess, a, b); }
Number equal(Number a, auto b) { return apply(ScalarOp::kEqual, a, b); }
inline Number abs(Number a) { return apply(ScalarOp::kAbs, a); }
// Both pass NaN on.
inline Number at_most(Number a, double limit) { return apply(ScalarOp::kMin, a, limit); }
inline Number at_least(Number a, double limit) { return apply(ScalarOp::kMax, a, limit); }
Number mul_add(Number a, auto b, auto c) { return apply(ScalarOp::kMulAdd, a, b, c); }
inline Number select(Number condition, Number a, Number b) {
  return apply(ScalarOp::kSelect, condition, a, b);
}

// `value`, negated where `source`, a float of the same dtype, has its sign bit set.
Number flip_sign(Number value, Number source);

// `result`, but the device's own `op` of `operands` in the lanes where `rare` is true.
Number unless_rare(Number rare, ScalarOp op, std::vector<Register> operands, Number result);

// The functions that users' kernels have in lanes besides: see math_series.cc. It gives no register
// for any other instruction.
Register expand_as_series(Emitter& out, const loops::Instruction& instruction);

}  // namespace plait::codegen::formula
