#include "plait/lang/intervals.h"

#include <algorithm>

namespace plait::lang {
namespace {

// Beyond every dtype, yet far from overflow.
constexpr Wide kHuge = Wide{1} << 100;

Wide product(Wide a, Wide b) {
  Wide result = 0;
  if (__builtin_mul_overflow(a, b, &result)) return (a < 0) == (b < 0) ? kHuge : -kHuge;
  return std::clamp(result, -kHuge, kHuge);
}

// By a positive divisor.
Wide floor_quotient(Wide a, Wide b) { return a / b - (a % b < 0 ? 1 : 0); }

Interval floor_quotient(const Interval& a, const Interval& b) {
  return {std::min(floor_quotient(a.low, b.low), floor_quotient(a.low, b.high)),
          std::max(floor_quotient(a.high, b.low), floor_quotient(a.high, b.high))};
}

Wide magnitude_of(const Interval& a) { return std::max(-a.low, a.high); }

// The least number of all ones that is at least `value`.
Wide ones_over(Wide value) {
  Wide ones = 0;
  while (ones < value) ones = 2 * ones + 1;
  return ones;
}

Interval quotient(const Interval& a, const Interval& b, bool floors) {
  if (b.low > 0 && (floors || a.low >= 0)) return floor_quotient(a, b);
  return {a.low >= 0 && b.low >= 0 ? 0 : -magnitude_of(a), magnitude_of(a)};
}

Interval floor_remainder(const Interval& a, const Interval& b) {
  const Wide high = std::max<Wide>(b.high - 1, 0);
  return {std::min<Wide>(b.low + 1, 0), a.low >= 0 ? std::min(a.high, high) : high};
}

Interval truncated_remainder(const Interval& a, const Interval& b) {
  const Wide most = std::max<Wide>(magnitude_of(b) - 1, 0);
  return {std::clamp<Wide>(a.low, -most, 0), std::clamp<Wide>(a.high, 0, most)};
}

}  // namespace

Interval Interval::of(DType dtype) {
  if (dtype.is_bool()) return {0, 1};
  const Wide count = Wide{1} << dtype.bits();
  return dtype.is_signed() ? Interval{-count / 2, count / 2 - 1} : Interval{0, count - 1};
}

Interval operator+(const Interval& a, const Interval& b) {
  return {a.low + b.low, a.high + b.high};
}

Interval operator-(const Interval& a, const Interval& b) {
  return {a.low - b.high, a.high - b.low};
}

Interval operator*(const Interval& a, const Interval& b) {
  const auto [low, high] = std::minmax({product(a.low, b.low), product(a.low, b.high),
                                        product(a.high, b.low), product(a.high, b.high)});
  return {low, high};
}

Interval unwrapped_result(const Instruction& instruction, DType dtype,
                          std::span<const Interval> operands) {
  const Interval any = Interval::of(dtype);
  const Interval& a = operands.front();
  const Interval& b = operands.back();
  if (instruction.opcode == Opcode::kFloorDivide) return quotient(a, b, true);
  if (instruction.opcode == Opcode::kFloorModulo) return floor_remainder(a, b);
  const bool natural = a.low >= 0 && b.low >= 0;
  const bool counts = b.lies_within({0, dtype.bits() - 1});
  const auto powers = [&] { return Interval{Wide{1} << b.low, Wide{1} << b.high}; };
  switch (instruction.op) {
    case ScalarOp::kCast:
      return a;
    case ScalarOp::kNeg:
      return Interval{} - a;
    case ScalarOp::kAbs:
      return {std::max<Wide>({a.low, -a.high, 0}), magnitude_of(a)};
    case ScalarOp::kAdd:
      return a + b;
    case ScalarOp::kSub:
      return a - b;
    case ScalarOp::kMul:
      return a * b;
    case ScalarOp::kDiv:
      return quotient(a, b, false);
    case ScalarOp::kFmod:
      return truncated_remainder(a, b);
    case ScalarOp::kMax:
      return {std::max(a.low, b.low), std::max(a.high, b.high)};
    case ScalarOp::kMin:
      return {std::min(a.low, b.low), std::min(a.high, b.high)};
    case ScalarOp::kAnd:
      if (a.low < 0 && b.low < 0) return any;
      return {0, std::min(a.low >= 0 ? a.high : any.high, b.low >= 0 ? b.high : any.high)};
    case ScalarOp::kOr:
    case ScalarOp::kXor:
      return natural ? Interval{0, ones_over(std::max(a.high, b.high))} : any;
    case ScalarOp::kShiftLeft:
      return counts ? a * powers() : any;
    case ScalarOp::kShiftRight:
      return counts ? floor_quotient(a, powers())
                    : Interval{std::min<Wide>(a.low, 0), std::max<Wide>(a.high, 0)};
    case ScalarOp::kSelect:
      return {std::min(operands[1].low, b.low), std::max(operands[1].high, b.high)};
    default:
      return any;
  }
}

}  // namespace plait::lang
