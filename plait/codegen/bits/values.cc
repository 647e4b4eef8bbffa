#include "plait/codegen/bits/values.h"

#include <algorithm>
#include <utility>

#include "plait/codegen/bits/straighten.h"
#include "plait/core/strings.h"

namespace plait::codegen::bits {
namespace {

using enum ScalarOp;
using Kind = Value::Kind;

bool is_whole(DType dtype) { return !dtype.is_float(); }

Range unwrapped(ScalarOp op, const Operands& operands, DType dtype) {
  std::vector<Range> ranges;
  for (const Value* operand : operands) {
    if (!is_whole(operand->dtype)) return Range::of(dtype);
    ranges.push_back(operand->range);
  }
  return range_of(op, dtype, ranges);
}

std::optional<Dim> form_of(ScalarOp op, const Operands& operands, DType dtype, Range range) {
  constexpr int kMostWeight = 64;
  const std::optional<Dim>&a = operands.front()->form, &b = operands.back()->form;
  if (!a || !b || !dtype.is_integer() || dtype.bits() != 64 ||
      a->weight() + b->weight() > kMostWeight)
    return std::nullopt;
  if (op == kCast) return a;
  if (!dtype.is_signed() || !range.lies_within(Range::of(dtype))) return std::nullopt;
  if (op == kAdd || op == kSub) return op == kAdd ? *a + *b : *a - *b;
  return op == kMul && (a->is_static() || b->is_static()) ? std::optional(*a * *b) : std::nullopt;
}

std::optional<bool> outcome_of(ScalarOp op, Range a, Range b) {
  if (op == kLess || op == kLessEqual) {
    const Wide gap = op == kLess ? 1 : 0;
    if (a.high + gap <= b.low || a.low + gap > b.high) return a.high + gap <= b.low;
  } else if (a.high < b.low || b.high < a.low) {
    return op == kNotEqual;
  }
  return std::nullopt;
}

}  // namespace

void require_integer(DType dtype) {
  if (!is_whole(dtype))
    throw Obstacle{cat("it computes in ", dtype, ", with values that differ from turn to turn")};
}

Values::Values(Turns& turns, Gates& gates)
    : turns_(turns),
      out_(turns.out),
      gates_(gates),
      counter_(add({.kind = Kind::kIndex,
                    .dtype = DType::kInt64,
                    .range = range_of(turns.counter),
                    .form = turns.counter,
                    .slope = 1})) {}

Value* Values::add_uniform(Register held, std::optional<Range> range) {
  Value& value = values_.emplace_back();
  value.dtype = held.dtype;
  value.held = held;
  value.early = out_.is_early(held);
  if (!is_whole(held.dtype)) return &value;
  const Range all = Range::of(held.dtype);
  value.range = range && range->lies_within(all) ? *range : all;
  if (const std::optional<loops::Bits> known = out_.constant_in(held)) {
    const Wide number =
        held.dtype.is_signed() ? Wide{loops::to_signed(held.dtype, *known)} : *known;
    value.range = {number, number};
    if (held.dtype.bits() == 64 && -kFarthest < number && number < kFarthest)
      value.form = static_cast<int64_t>(number);
  }
  return &value;
}

const Value* Values::uniform(const Dim& dim) {
  Value* value = add_uniform(out_.index(dim), range_of(dim));
  value->form = dim;
  return value;
}

const Value* Values::constant(Wide number, DType dtype) {
  return uniform(out_.constant(static_cast<int64_t>(number), dtype));
}

const Value* Values::of_planes(Planes planes, Range range, DType dtype) {
  if (!range.lies_within(Range::of(dtype))) range = Range::of(dtype);
  planes.resize(range.width());
  Sum sum = Sum::of(planes, range.low < 0);
  if (sum.weights.empty()) return constant(sum.constant, dtype);
  return add({.kind = Kind::kSliced,
              .dtype = dtype,
              .range = range,
              .sum = std::move(sum),
              .planes = std::move(planes)});
}

const Value* Values::of_planes(Planes planes, bool is_signed, DType dtype) {
  const Wide count = Wide{1} << planes.size();
  return of_planes(std::move(planes),
                   is_signed ? Range{-count / 2, count / 2 - 1} : Range{0, count - 1}, dtype);
}

// Terms may have cancelled, as in `-x + (x + y)`, and then the sum tells more than `range`.
const Value* Values::of_sum(Sum sum, Range range, DType dtype, bool wraps) {
  const Range all = Range::of(dtype);
  wraps = wraps || !range.lies_within(all);
  if (wraps) {
    sum = sum.reduced(dtype.bits());
    range = all;
  }
  if (sum.weights.empty()) return constant(sum.constant, dtype);
  if (const Range own = sum.range(); own.lies_within(all)) {
    range = {std::max(range.low, own.low), std::min(range.high, own.high)};
    wraps = false;
  }
  return add({.kind = Kind::kSliced,
              .dtype = dtype,
              .range = range,
              .sum = std::move(sum),
              .wraps = wraps});
}

const Value* Values::element(int buffer, const Value* position) {
  const DType dtype = out_.kernel().buffers[buffer].dtype;
  if (position->kind != Kind::kIndex || position->course == Value::Course::kRough ||
      !is_level(position) || !dtype.is_integer())
    return nullptr;
  return add({.kind = Kind::kIndex,
              .dtype = dtype,
              .range = Range::of(dtype),
              .operands = {position},
              .buffer = buffer,
              .looks_up = true,
              .course = position->course,
              .early = position->early,
              .size = position->size + 1});
}

const Value* Values::apply(ScalarOp op, const Operands& operands) {
  return apply(op, operands, loops::is_comparison(op) ? DType::kBool : operands.back()->dtype);
}

const Value* Values::cast(const Value* value, DType dtype) {
  return value->dtype == dtype ? value : apply(kCast, {value}, dtype);
}

const Value* Values::apply(ScalarOp op, const Operands& operands, DType dtype) {
  constexpr int kLargestIndex = 1 << 14;
  const Value *a = operands.front(), *b = operands.back();
  if (op == kSelect && (a->range.low == a->range.high || operands[1] == b))
    return a->range.low != 0 ? operands[1] : b;
  const auto count_of = [&](Kind kind) {
    return static_cast<size_t>(std::ranges::count(operands, kind, &Value::kind));
  };
  if (const std::optional<bool> outcome = assume(op, a, b))
    return constant(*outcome ? 1 : 0, dtype);
  const Range range = is_whole(dtype) ? unwrapped(op, operands, dtype) : Range();
  if (count_of(Kind::kUniform) == operands.size()) {
    Instruction step = {.opcode = Opcode::kScalar, .result = out_.new_register(dtype), .op = op};
    for (const Value* operand : operands) step.operands.push_back(operand->held);
    Value* value = add_uniform(out_.emit(std::move(step)), range);
    if (!value->form) value->form = form_of(op, operands, dtype, range);
    return value;
  }
  if (loops::is_comparison(op) && is_whole(a->dtype)) {
    if (const std::optional<bool> outcome = outcome_of(op, a->range, b->range))
      return constant(*outcome ? 1 : 0, dtype);
  }
  if (op == kLess && a->kind == Kind::kIndex && a->buffer < 0 && a->op == kXor &&
      b->range.lies_within({0, 0})) {
    // A floored remainder asks whether two signs differ. Each alone is a test of a line.
    return apply(kXor, {apply(kLess, {a->operands[0], b}), apply(kLess, {a->operands[1], b})});
  }
  if (count_of(Kind::kUniform) + 1 == operands.size() && count_of(Kind::kChoice) == 1)
    return distribute(op, operands, dtype);
  Value index = {
      .kind = Kind::kIndex, .dtype = dtype, .range = range, .operands = operands, .op = op};
  for (const Value* operand : operands) {
    index.size += operand->size;
    index.looks_up = index.looks_up || operand->looks_up;
    index.early = index.early && operand->early;
  }
  if (count_of(Kind::kUniform) + count_of(Kind::kIndex) < operands.size() ||
      index.size > kLargestIndex)
    return slice(op, operands, dtype);
  index.wraps = is_whole(dtype) && !range.lies_within(Range::of(dtype));
  if (index.wraps) index.range = Range::of(dtype);
  index.form = form_of(op, operands, dtype, range);
  find_course(index, *counter_);
  return add(std::move(index));
}

// Ops test their indices by comparisons, where a user's loop has a `kWithin`.
std::optional<bool> Values::assume(ScalarOp op, const Value* a, const Value* b) {
  if (turns_.interior == nullptr || (op != kLess && op != kLessEqual) || !a->form || !b->form)
    return std::nullopt;
  const Dim limit = *b->form + (op == kLess ? 0 : 1), room = limit - 1 - *a->form;
  if (room.is_static() || !out_.is_early(*a->form) || !out_.is_early(limit)) return std::nullopt;
  if (a->dtype.is_signed())
    return turns_.interior->assume({.opcode = Opcode::kWithin, .index = room, .end = room + 1}, {});
  if (!provably_at_most(0, *b->form)) return std::nullopt;
  return turns_.interior->assume({.opcode = Opcode::kWithin, .index = *a->form, .end = limit}, {});
}

// Applies `op` to each entry of the one operand that is a choice.
const Value* Values::distribute(ScalarOp op, const Operands& operands, DType dtype) {
  const auto position = std::ranges::find(operands, Kind::kChoice, &Value::kind) - operands.begin();
  const Value* choice = operands[position];
  std::array<const Value*, 2> arms{};
  for (const int side : {0, 1}) {
    Operands picked = operands;
    picked[position] = choice->operands[side];
    arms[side] = apply(op, picked, dtype);
  }
  return choose_entry(choice->condition, arms[0], arms[1]);
}

const Value* Values::choose_entry(Gate condition, const Value* a, const Value* b) {
  if (condition <= kAll) return condition == kAll ? a : b;
  if (a == b || (a->is_uniform() && b->is_uniform() && a->held.id == b->held.id)) return a;
  const auto is_entry = [](const Value* arm) {
    return arm->is_uniform() || arm->kind == Kind::kChoice;
  };
  if (!is_entry(a) || !is_entry(b)) return choose(condition, a, b);
  return add({.kind = Kind::kChoice,
              .dtype = a->dtype,
              .range = hull(a->range, b->range),
              .operands = {a, b},
              .condition = condition,
              .size = a->size + b->size});
}

const Value* Values::choose(Gate condition, const Value* a, const Value* b) {
  constexpr int kMostEntries = 2048;
  if (condition <= kAll || a == b) return condition == kNone ? b : a;
  // A wide number from a table is compared before it is sliced. Two tables would double each time.
  const Range range = hull(a->range, b->range);
  const auto is_wide = [](const Value* arm) {
    return arm->kind == Kind::kChoice ||
           (arm->is_uniform() && arm->range.high - arm->range.low > 1);
  };
  if (a->size + b->size < kMostEntries &&
      ((a->is_uniform() && is_wide(b)) || (b->is_uniform() && is_wide(a))))
    return choose_entry(condition, a, b);

  require_integer(a->dtype);
  const int width = range.width();
  if (width > 1 && (a->kind == Kind::kSliced || b->kind == Kind::kSliced)) {
    // As after `if x: count += 1`, the two may differ in few terms.
    bool wraps = false;
    Sum sum = ring_sum(b, wraps), change = ring_sum(a, wraps);
    change.add(sum, -uint64_t{1});
    if (std::ssize(change.weights) + (change.constant != 0 ? 1 : 0) < width) {
      for (const auto& [gate, weight] : change.weights)
        sum.add(gates_.both(condition, gate), weight);
      sum.add(condition, change.constant);
      return of_sum(std::move(sum), range, a->dtype, wraps);
    }
  }
  Planes result = planes(a, width);
  const Planes others = planes(b, width);
  for (int k = 0; k < width; ++k) result[k] = gates_.choose(condition, result[k], others[k]);
  return of_planes(std::move(result), range, a->dtype);
}

// An element at a position that has few values.
const Value* Values::table_of(const Value* element) {
  const Value* position = element->operands[0];
  if (position->range.high - position->range.low >= kLanes)
    throw Obstacle{cat("it reads ", element->dtype, " elements that differ from turn to turn")};
  const Value* table = nullptr;
  for (auto at = static_cast<int64_t>(position->range.low); at <= position->range.high; ++at) {
    const Value* entry = uniform(out_.load_if_inside(element->buffer, at));
    table =
        table == nullptr
            ? entry
            : choose_entry(compare(kEqual, position, constant(at, position->dtype)), entry, table);
  }
  return table;
}

Planes Values::planes_of_index(const Value* value) {
  const int width = value->range.width();
  if (value == counter_) {
    Planes lanes, first;
    for (const uint32_t pattern : {0xAAAAAAAA, 0xCCCCCCCC, 0xF0F0F0F0, 0xFF00FF00, 0xFFFF0000})
      lanes.push_back(gates_.of_word(out_.word(pattern)));
    const bool aligned = turns_.first % kLanes == 0;
    for (int k = 0; k < width; ++k)
      first.push_back(
          aligned && k < std::ssize(lanes) ? kNone : gates_.of_bit(out_.index(turns_.first), k));
    Sum sum = Sum::of(first, false);
    sum.add(Sum::of(lanes, false), 1);
    return planes_of(gates_, sum, width);
  }
  if (value->buffer >= 0) return planes(table_of(value), width);
  if (loops::is_comparison(value->op)) {
    if (const std::optional<Gate> lanes = compare_indices(turns_, gates_, value)) return {*lanes};
  }
  return planes(slice(value->op, value->operands, value->dtype), width);
}

const Planes& Values::own_planes(const Value* value) {
  if (value->planes) return *value->planes;
  require_integer(value->dtype);
  const int width = value->range.width();
  Planes result;
  if (value->is_uniform()) {
    for (int k = 0; k < width; ++k) result.push_back(gates_.of_bit(value->held, k));
  } else if (value->kind == Kind::kChoice) {
    result = planes(value->operands[0], width);
    const Planes others = planes(value->operands[1], width);
    for (int k = 0; k < width; ++k)
      result[k] = gates_.choose(value->condition, result[k], others[k]);
  } else if (value->kind == Kind::kIndex) {
    result = planes_of_index(value);
  } else {
    // An unsigned difference has a few planes, and then its sign over and over.
    const Range own = value->sum.range();
    result = planes_of(gates_, value->sum, value->wraps ? std::min(width, own.width()) : width);
    result.resize(width, own.low < 0 && !result.empty() ? result.back() : kNone);
  }
  return *(value->planes = std::move(result));
}

Planes Values::planes(const Value* value, int count) {
  Planes result = own_planes(value);
  result.resize(count, value->range.low < 0 ? result.back() : kNone);
  return result;
}

Sum Values::sum_of(const Value* value) {
  if (value->kind == Kind::kSliced && !value->wraps) return value->sum;
  return Sum::of(own_planes(value), value->range.low < 0);
}

Sum Values::ring_sum(const Value* value, bool& wraps) {
  if (value->kind != Kind::kSliced) return sum_of(value);
  wraps = wraps || value->wraps;
  return value->sum;
}

void Values::leave_block() {
  for (const Value& value : values_) {
    if (value.kind == Kind::kIndex) value.planes.reset();
  }
}

Number Values::in_lane(const Value* value, Number lane) {
  const auto bit = [&](Gate gate) {
    return formula::apply(kShiftRight, gates_.word(gate), lane) & 1;
  };
  switch (value->kind) {
    case Kind::kUniform:
    case Kind::kIndex:
      return Piece(out_, out_.number(turns_.first) + lane.cast(DType::kInt64)).follow(value).value;
    case Kind::kChoice:
      return select(any_lane(bit(value->condition)), in_lane(value->operands[0], lane),
                    in_lane(value->operands[1], lane));
    case Kind::kCount:
      return in_lane(value->operands[0], lane).cast(value->dtype);
    case Kind::kSliced:
      break;
  }
  Number sum = out_.number(out_.constant(value->sum.constant, DType::kUInt64));
  for (const auto& [gate, weight] : value->sum.weights)
    sum = sum + bit(gate).cast(DType::kUInt64) * weight;
  return sum.cast(value->dtype);
}

}  // namespace plait::codegen::bits
