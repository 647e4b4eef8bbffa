// The scalar operations, and totals, on values that differ between lanes.
#include <algorithm>
#include <utility>

#include "plait/codegen/bits/values.h"
#include "plait/core/strings.h"

namespace plait::codegen::bits {
namespace {

using enum ScalarOp;
using Kind = Value::Kind;

constexpr uint64_t kMinusOne = ~uint64_t{0};

bool is_constant(const Value* value) { return value->range.low == value->range.high; }

Range result_of(ScalarOp op, const Value* a, const Value* b) {
  return range_of(op, a->dtype, std::array{a->range, b->range});
}

// How many planes a result needs.
int width_in(DType dtype, Range range) {
  return (range.lies_within(Range::of(dtype)) ? range : Range::of(dtype)).width();
}

}  // namespace

const Value* Values::slice(ScalarOp op, const Operands& operands, DType dtype) {
  const Value *a = operands.front(), *b = operands.back();
  if (op == kSelect) return choose(truth(a), operands[1], b);
  if (op == kCast && dtype.is_float() && !dtype.is_packed()) {
    // Any float holds so small an integer.
    const Value* count = a->kind == Kind::kCount ? a->operands[0] : a;
    if (!count->dtype.is_float() && count->range.lies_within({-256, 256}))
      return add({.kind = Kind::kCount, .dtype = dtype, .operands = {count}});
  }
  if (op == kCast && a->kind == Kind::kCount && !dtype.is_float() &&
      a->operands[0]->range.lies_within(Range::of(dtype)))
    return cast(a->operands[0], dtype);
  require_integer(a->dtype);
  require_integer(dtype);
  if (loops::is_comparison(op)) return of_gate(compare(op, a, b));
  if (loops::is_bitwise(op)) return logic(op, a, b);
  switch (op) {
    case kCast:
    case kBitcast:
      if (dtype.is_bool()) return of_gate(compare(kNotEqual, a, constant(0, a->dtype)));
      if (a->kind == Kind::kSliced && !a->planes && (!a->wraps || dtype.bits() <= a->dtype.bits()))
        return of_sum(a->sum, a->range, dtype, a->wraps);
      return of_planes(planes(a, width_in(dtype, a->range)), a->range, dtype);
    case kNot:
      return logic(kXor, a, constant(-1, dtype));
    case kNeg:
      return slice(kSub, {constant(0, dtype), a}, dtype);
    case kAdd:
    case kSub: {
      bool wraps = false;
      Sum sum = ring_sum(a, wraps);
      sum.add(ring_sum(b, wraps), op == kAdd ? 1 : kMinusOne);
      return of_sum(std::move(sum), result_of(op, a, b), dtype, wraps);
    }
    case kMul:
      return multiply(a, b);
    case kAbs:
    case kMax:
    case kMin: {
      const Range range = result_of(op, a, b);
      if (op == kAbs) b = dtype.is_signed() ? slice(kNeg, {a}, dtype) : a;
      const Gate less = op == kAbs ? compare(kLess, a, constant(0, dtype)) : compare(kLess, a, b);
      const Value* picked = op == kMin ? choose(less, a, b) : choose(less, b, a);
      return of_planes(planes(picked, width_in(dtype, range)), range, dtype);
    }
    case kDiv:
    case kFmod:
      return quotient(op, a, b);
    case kShiftLeft:
    case kShiftRight:
      return shift(op, a, b);
    default:
      return power(a, b);
  }
}

const Value* Values::logic(ScalarOp op, const Value* a, const Value* b) {
  const Range range = result_of(op, a, b);
  const int width = width_in(a->dtype, range);
  Planes result = planes(a, width);
  const Planes others = planes(b, width);
  for (int k = 0; k < width; ++k) {
    result[k] = op == kAnd  ? gates_.both(result[k], others[k])
                : op == kOr ? gates_.either(result[k], others[k])
                            : gates_.differ(result[k], others[k]);
  }
  return of_planes(std::move(result), range, a->dtype);
}

Gate Values::compare(ScalarOp op, const Value* a, const Value* b) {
  if (op == kNotEqual) return ~compare(kEqual, a, b);
  if (op == kLessEqual) return ~compare(kLess, b, a);
  // A number that is given at run time matters only just beyond the other's range.
  const auto narrowed = [&](const Value* value, Range other) {
    if (!value->is_uniform() || value->dtype.is_bool()) return value;
    if (value->range.low < other.low - 1)
      value = apply(kMax, {value, constant(other.low - 1, value->dtype)});
    if (value->range.high > other.high + 1)
      value = apply(kMin, {value, constant(other.high + 1, value->dtype)});
    return value;
  };
  if (!a->dtype.is_packed()) {
    a = narrowed(a, b->range);
    b = narrowed(b, a->range);
  }
  const Range both = hull(a->range, b->range);
  // Two integers that are nearer than 2^k are equal if their lowest k bits are.
  const Range distance = {0, std::max(a->range.high - b->range.low, b->range.high - a->range.low)};
  const int width = op == kEqual ? distance.width() : both.width();
  const Planes left = planes(a, width), right = planes(b, width);
  return op == kEqual ? are_equal(gates_, left, right) : is_less(gates_, left, right, both.low < 0);
}

const Value* Values::multiply(const Value* a, const Value* b) {
  if (is_constant(a)) std::swap(a, b);
  Sum product;
  if (is_constant(b)) {
    bool wraps = false;
    product.add(ring_sum(a, wraps), static_cast<uint64_t>(b->range.low));
    return of_sum(std::move(product), result_of(kMul, a, b), a->dtype, wraps);
  }
  const Planes left = own_planes(a), right = own_planes(b);
  const bool wraps = !result_of(kMul, a, b).lies_within(Range::of(a->dtype));
  const size_t width = wraps ? a->dtype.bits() : 64;
  for (size_t i = 0; i < left.size(); ++i) {
    for (size_t k = 0; k < right.size() && i + k < width; ++k) {
      const bool negative =
          (a->range.low < 0 && i + 1 == left.size()) != (b->range.low < 0 && k + 1 == right.size());
      product.add(gates_.both(left[i], right[k]), (negative ? kMinusOne : 1) << (i + k));
    }
  }
  return of_sum(std::move(product), result_of(kMul, a, b), a->dtype);
}

const Value* Values::quotient(ScalarOp op, const Value* a, const Value* b) {
  const auto sign_of = [&](const Value* value) {
    return value->range.low < 0 ? own_planes(value).back() : kNone;
  };
  const auto negated = [&](Gate condition, Planes number, int width) {
    number.resize(width, kNone);
    for (Gate& plane : number) plane = gates_.differ(plane, condition);
    Sum sum = Sum::of(number, false);
    sum.add(condition, 1);
    return condition == kNone ? number : planes_of(gates_, sum, width);
  };
  const auto size_of = [&](const Value* value) {
    const int width = Range{0, std::max(-value->range.low, value->range.high)}.width();
    return negated(sign_of(value), planes(value, width), width);
  };
  const Planes divisor = size_of(b);
  const Quotient parts = divide(gates_, size_of(a), divisor);
  const Range range = result_of(op, a, b);
  const int width = width_in(a->dtype, range);
  Planes result = op == kDiv ? negated(gates_.differ(sign_of(a), sign_of(b)), parts.quotient, width)
                             : negated(sign_of(a), parts.remainder, width);
  const Gate by_zero =
      b->range.low > 0 ? kNone : are_equal(gates_, divisor, Planes(divisor.size()));
  for (Gate& plane : result) plane = gates_.both(plane, ~by_zero);
  return of_planes(std::move(result), range, a->dtype);
}

// A barrel shifter, from the count's lowest bit up.
const Value* Values::shift(ScalarOp op, const Value* value, const Value* count) {
  const DType dtype = value->dtype;
  const Range range = result_of(op, value, count);
  if (op == kShiftLeft && is_constant(count) && range.lies_within(Range::of(dtype))) {
    Sum sum;
    sum.add(sum_of(value), uint64_t{1} << count->range.low);
    return of_sum(std::move(sum), range, dtype);
  }
  const int width = dtype.bits();
  Planes result = planes(value, width);
  const Gate fill = op == kShiftRight && dtype.is_signed() ? result.back() : kNone;
  Gate too_far = kNone;
  const Planes steps = own_planes(count);
  for (size_t k = 0; k < steps.size(); ++k) {
    if (Wide{1} << k >= width || (count->range.low < 0 && k + 1 == steps.size())) {
      too_far = gates_.either(too_far, steps[k]);
      continue;
    }
    const Planes before = result;
    for (int i = 0; i < width; ++i) {
      const int source = op == kShiftLeft ? i - (1 << k) : i + (1 << k);
      const Gate moved = source >= 0 && source < width ? before[source] : fill;
      result[i] = gates_.choose(steps[k], moved, before[i]);
    }
  }
  for (Gate& plane : result) plane = gates_.choose(too_far, fill, plane);
  return of_planes(std::move(result), range, dtype);
}

const Value* Values::power(const Value* base, const Value* exponent) {
  if (!exponent->range.lies_within({0, 63}))
    throw Obstacle{"it takes a power whose exponent may be negative or large"};
  const Value* result = constant(1, base->dtype);
  const Planes steps = own_planes(exponent);
  for (size_t k = 0; k < steps.size(); ++k) {
    if (k > 0) base = apply(kMul, {base, base});
    if (steps[k] != kNone) result = choose(steps[k], apply(kMul, {result, base}), result);
  }
  return result;
}

Number Values::total(ScalarOp op, const Value* term, Gate mask) {
  const DType dtype = term->dtype;
  const auto count_of = [&](Gate gate) {
    return count_lanes(gates_.word(gates_.both(gate, mask)));
  };
  const Number none = out_.number(out_.constant(loops::identity_of(op, dtype), dtype));
  if (op == kAdd && term->is_uniform())
    return select(gates_.any(mask), count_of(kAll).cast(dtype) * out_.number(term->held), none);
  if (op == kAdd && term->kind == Kind::kCount)
    return total(op, cast(term->operands[0], DType::kInt32), mask).cast(dtype);
  require_integer(dtype);
  const int width = term->range.width();
  const bool is_signed = term->range.low < 0;
  if (op == kAdd) {
    bool wraps = false;
    Sum sum = ring_sum(term, wraps);
    if (std::ssize(sum.weights) > width + 1) sum = Sum::of(planes(term, width), is_signed);
    Number result = sum.constant == 0 ? none : count_of(kAll).cast(dtype) * sum.constant;
    for (const auto& [gate, weight] : sum.weights)
      result = result + count_of(gate).cast(dtype) * weight;
    return result;
  }
  if (op == kMul && !term->range.lies_within({0, 1})) throw Obstacle{"it multiplies a total"};
  // From the top down. For the greatest or the least, `running` has the lanes that may still be it.
  const Planes bits = planes(term, width);
  Number running = gates_.word(mask), result = out_.number(out_.constant(0, DType::kInt64));
  for (int k = width; k-- > 0;) {
    const bool sign = is_signed && k + 1 == width;
    const bool seeks_one = op == kOr || op == kXor || (op == kMax && !sign) || (op == kMin && sign);
    const Number found = running & gates_.word(seeks_one ? bits[k] : ~bits[k]);
    const Number some = any_lane(op == kXor ? count_lanes(found) & 1 : found);
    if (op == kMax || op == kMin) running = select(some, found, running);
    const Number bit = seeks_one ? some : !some;
    if (dtype.is_bool()) return bit;
    result = result + bit.cast(DType::kInt64) * ((sign ? kMinusOne : 1) << k);
  }
  return select(gates_.any(mask), result.cast(dtype), none);
}

}  // namespace plait::codegen::bits
