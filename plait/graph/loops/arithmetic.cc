#include "plait/graph/loops/arithmetic.h"

#include <algorithm>
#include <cmath>

#include "plait/core/error.h"

namespace plait::loops {
namespace {

using enum ScalarOp;

[[noreturn]] void fail_undefined(ScalarOp op, DType dtype) {
  fail(ErrorKind::kInternal, name_of(op), " is not defined for ", dtype);
}

template <typename T>
bool compare(ScalarOp op, T a, T b) {
  if (op == kEqual) return a == b;
  if (op == kNotEqual) return a != b;
  return op == kLess ? a < b : a <= b;
}

// Unlike `nearbyint`, this does not depend on the thread's rounding mode.
double round_to_even(double x) {
  return std::abs(x - std::trunc(x)) == 0.5 ? 2 * std::round(x / 2) : std::round(x);
}

double apply_float(ScalarOp op, DType dtype, double a, double b, double c) {
  // clang-format off
  switch (op) {
    case kNeg: return -a;
    case kAbs: return std::abs(a);
    case kFloor: return std::floor(a);
    case kCeil: return std::ceil(a);
    case kTrunc: return std::trunc(a);
    case kRound: return round_to_even(a);
    case kSqrt: return std::sqrt(a);
    case kExp: return std::exp(a);
    case kExpm1: return std::expm1(a);
    case kLog: return std::log(a);
    case kLog1p: return std::log1p(a);
    case kLog2: return std::log2(a);
    case kLog10: return std::log10(a);
    case kSin: return std::sin(a);
    case kCos: return std::cos(a);
    case kTan: return std::tan(a);
    case kAsin: return std::asin(a);
    case kAcos: return std::acos(a);
    case kAtan: return std::atan(a);
    case kSinh: return std::sinh(a);
    case kCosh: return std::cosh(a);
    case kTanh: return std::tanh(a);
    case kAsinh: return std::asinh(a);
    case kAcosh: return std::acosh(a);
    case kAtanh: return std::atanh(a);
    case kErf: return std::erf(a);
    case kAdd: return a + b;
    case kSub: return a - b;
    case kMul: return a * b;
    case kDiv: return a / b;
    case kFmod: return std::fmod(a, b);
    case kPow: return std::pow(a, b);
    case kAtan2: return std::atan2(a, b);
    case kMax: return a > b || std::isnan(a) ? a : b;
    case kMin: return a < b || std::isnan(a) ? a : b;
    case kMulAdd: return std::fma(a, b, c);
    default: fail_undefined(op, dtype);
  }
  // clang-format on
}

uint64_t power(uint64_t base, uint64_t exponent) {
  uint64_t result = 1;
  for (; exponent != 0; exponent /= 2, base *= base) {
    if (exponent % 2 == 1) result *= base;
  }
  return result;
}

// The low bits of the result are the answer.
uint64_t apply_unsigned(ScalarOp op, DType dtype, uint64_t a, uint64_t b) {
  const auto width = static_cast<uint64_t>(dtype.bits());
  // clang-format off
  switch (op) {
    case kNeg: return -a;
    case kAbs: case kFloor: case kCeil: case kTrunc: case kRound: return a;
    case kNot: return ~a;
    case kAdd: return a + b;
    case kSub: return a - b;
    case kMul: return a * b;
    case kDiv: return b == 0 ? 0 : a / b;
    case kFmod: return b == 0 ? 0 : a % b;
    case kPow: return power(a, b);
    case kMax: return std::max(a, b);
    case kMin: return std::min(a, b);
    case kAnd: return a & b;
    case kOr: return a | b;
    case kXor: return a ^ b;
    case kShiftLeft: return b < width ? a << b : 0;
    case kShiftRight: return b < width ? a >> b : 0;
    default: fail_undefined(op, dtype);
  }
  // clang-format on
}

uint64_t apply_signed(ScalarOp op, DType dtype, int64_t a, int64_t b) {
  const uint64_t negated = -static_cast<uint64_t>(a);
  // clang-format off
  switch (op) {
    case kAbs: return a < 0 ? negated : a;
    case kDiv: return b == 0 ? 0 : b == -1 ? negated : a / b;
    case kFmod: return b == 0 || b == -1 ? 0 : a % b;
    case kPow: return b >= 0 || a == 1 || a == -1 ? power(a, b) : 0;
    case kMax: return std::max(a, b);
    case kMin: return std::min(a, b);
    case kShiftRight: return a >> (b >= 0 && b < dtype.bits() ? b : 63);
    default: return apply_unsigned(op, dtype, a, b);
  }
  // clang-format on
}

bool apply_bool(ScalarOp op, bool a, bool b) {
  if (op == kNot) return !a;
  if (op == kAnd || op == kMin) return a && b;
  if (op == kOr || op == kMax) return a || b;
  if (op == kXor) return a != b;
  fail_undefined(op, DType::kBool);
}

}  // namespace

Bits apply(ScalarOp op, DType operand, DType result, Bits a, Bits b, Bits c) {
  if (op == kSelect) return a != 0 ? b : c;
  if (op == kBitcast) return a;
  if (op == kCast) return bits_of(Scalar::load(operand, &a), result);
  const bool compares = is_comparison(op);
  if (operand.is_float()) {
    const double x = to_double(operand, a);
    const double y = to_double(operand, b);
    if (compares) return compare(op, x, y);
    const double exact = apply_float(op, operand, x, y, to_double(operand, c));
    // Kernels round to `arithmetic()` first, which may make a tie.
    return result.is_packed() ? bits_of(Scalar(exact).cast(result.arithmetic()), result)
                              : from_double(result, exact);
  }
  if (operand.is_bool()) {
    return compares ? compare<int>(op, a != 0, b != 0) : apply_bool(op, a != 0, b != 0);
  }
  const Bits mask = ~Bits{0} >> (64 - operand.bits());
  if (operand.is_signed()) {
    const int64_t x = to_signed(operand, a);
    const int64_t y = to_signed(operand, b);
    return compares ? compare(op, x, y) : apply_signed(op, operand, x, y) & mask;
  }
  a &= mask;
  b &= mask;
  return compares ? compare(op, a, b) : apply_unsigned(op, operand, a, b) & mask;
}

}  // namespace plait::loops
