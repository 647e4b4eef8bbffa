// The arithmetic of the loop IR. No operation traps, whatever its operands.
#pragma once

#include <cstddef>
#include <cstdint>
#include <string_view>

namespace plait::loops {

// Operands and result share one dtype, except where noted. Integers wrap. 16-bit floats and packed
// dtypes are only ever loaded, stored and cast: arithmetic is done in their `arithmetic()`.
enum class ScalarOp : uint8_t {
  // One operand.
  kCast,     // To the result's dtype, as `Scalar::cast`.
  kBitcast,  // To a dtype of the same width. Neither is `bool`.
  kNeg,
  kAbs,
  kNot,  // Integers and `bool`.
  // One float.
  kFloor,
  kCeil,
  kTrunc,
  kRound,  // Halves go to the even neighbour.
  kSqrt,
  kExp,
  kExpm1,
  kLog,
  kLog1p,
  kLog2,
  kLog10,
  kSin,
  kCos,
  kTan,
  kAsin,
  kAcos,
  kAtan,
  kSinh,
  kCosh,
  kTanh,
  kAsinh,
  kAcosh,
  kAtanh,
  kErf,
  // Two operands.
  kAdd,
  kSub,
  kMul,
  kDiv,   // Integers truncate; x / 0 is 0; the lowest / -1 is itself.
  kFmod,  // Has the sign of the first. For integers, x % 0 and the lowest % -1 are 0.
  kPow,   // For integers, a negative power gives 0, unless the base is 1 or -1.
  kAtan2,
  kMax,  // `a > b || isnan(a) ? a : b`, so NaN passes on. Also for `bool`.
  kMin,  // `a < b || isnan(a) ? a : b`.
  kAnd,  // These three: integers and `bool`.
  kOr,
  kXor,
  kShiftLeft,   // A count that is negative, or the width or more, gives 0.
  kShiftRight,  // Arithmetic if signed. Such a count gives 0 or the sign.
  // Two operands of any dtype, giving `bool`. Only `kNotEqual` is true of NaN.
  kEqual,
  kNotEqual,
  kLess,
  kLessEqual,
  // Three operands.
  kSelect,  // `a ? b : c`, where `a` is `bool`.
  kMulAdd,  // `a * b + c` for floats, with one rounding or two.
};

// In snake case: "shift_left". For the functions of floats, this is also the C library's name.
std::string_view name_of(ScalarOp op);

constexpr size_t arity(ScalarOp op) {
  return op < ScalarOp::kAdd ? 1 : op < ScalarOp::kSelect ? 2 : 3;
}
constexpr bool needs_floats(ScalarOp op) {
  return (op >= ScalarOp::kFloor && op <= ScalarOp::kErf) || op == ScalarOp::kAtan2 ||
         op == ScalarOp::kMulAdd;
}
constexpr bool is_bitwise(ScalarOp op) {
  return op == ScalarOp::kAnd || op == ScalarOp::kOr || op == ScalarOp::kXor;
}
// Whether it may combine terms in any order, up to rounding, as a reduction or an atomic does.
constexpr bool is_combining(ScalarOp op) {
  return op == ScalarOp::kAdd || op == ScalarOp::kMul || op == ScalarOp::kMax ||
         op == ScalarOp::kMin || is_bitwise(op);
}
constexpr bool is_comparison(ScalarOp op) {
  return op >= ScalarOp::kEqual && op <= ScalarOp::kLessEqual;
}
// The functions that take tens of instructions.
constexpr bool is_transcendental(ScalarOp op) {
  return (op >= ScalarOp::kExp && op <= ScalarOp::kErf) || op == ScalarOp::kPow ||
         op == ScalarOp::kAtan2;
}

}  // namespace plait::loops
