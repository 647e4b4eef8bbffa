#include "plait/codegen/bits/straighten.h"

#include <algorithm>
#include <cstdlib>
#include <utility>

namespace plait::codegen::bits {
namespace {

using enum ScalarOp;
using Course = Value::Course;

constexpr DType kLong = DType::kInt64, kRoom = DType::kUInt64;
constexpr int64_t kSteepest = 1 << 20;
constexpr uint64_t kFar = uint64_t{1} << 60;

// Of a product or a shift by a small constant.
std::optional<int64_t> factor_of(const Value& index) {
  for (const Value* operand : index.operands) {
    const auto [low, high] = operand->range;
    if (low != high) continue;
    if (index.op == kMul && -kSteepest <= low && low <= kSteepest) return static_cast<int64_t>(low);
    if (index.op == kShiftLeft && operand == index.operands[1] && 0 <= low &&
        low < std::min(index.dtype.bits(), 20))
      return int64_t{1} << low;
  }
  return std::nullopt;
}

Number as_room(Number value) { return value.cast(kLong).cast(kRoom); }

// The lanes up to number `last`, which is unsigned.
Number lanes_through(Number last) { return !lanes_from(apply(kMin, last, kLanes) + 1); }

// The lanes b in which `start + b < limit`, where all are unsigned and the sum wraps.
Number lanes_below(Number start, Number limit) {
  const Number wrapped = !lanes_through(!start), short_of = lanes_through(limit - 1 - start);
  return select(start < limit, wrapped | short_of, wrapped & short_of);
}

// Of a comparison of a uniform value with a line whose slope is 1 or -1.
Number compare_line(Turns& turns, ScalarOp op, const Value* a, const Value* b) {
  Nest& out = turns.out;
  const Value* line = a->is_uniform() ? b : a;
  if (a->form && b->form && (op == kLess || op == kLessEqual)) {
    // The lanes in which `dim`, which moves by 1 or -1, is not negative. Nothing wraps.
    const auto not_negative = [&](const Dim& dim, bool rises) {
      const Dim start = dim.substitute(turns.counter, turns.first);
      return rises ? lanes_from(out.number(-start)) : !lanes_from(out.number(start + 1));
    };
    const Number holds =
        not_negative(*b->form - *a->form - (op == kLess ? 1 : 0), (line == b) == (line->slope > 0));
    if (a->dtype.is_signed()) return holds;
    if (line == a && provably_at_most(0, *b->form))
      return provably_at_most(0, *a->form) ? holds
                                           : holds & not_negative(*a->form, line->slope > 0);
  }
  const DType dtype = DType::integer(line->dtype.bytes(), false);
  const uint64_t sign = line->dtype.is_signed() ? uint64_t{1} << (dtype.bits() - 1) : 0;
  // Turn 0 exists, so what was proved of the loop holds there.
  const Number origin = Piece(out, out.number(Dim(0))).follow(line).value.cast(dtype);
  Number start = (origin + out.number(turns.first * line->slope).cast(dtype)) ^ sign;
  Number limit = out.number((line == a ? b : a)->held).cast(dtype) ^ sign;
  if (line->slope < 0) start = !start, limit = !limit;
  const Number meets =
      apply(kShiftLeft, out.word(1), apply(kMin, limit - start, kLanes).cast(kWord));
  if (op == kEqual || op == kNotEqual) return op == kEqual ? meets : !meets;
  const Number below = lanes_below(start, limit);
  if ((line == a) == (line->slope > 0)) return op == kLess ? below : below | meets;
  return op == kLess ? !(below | meets) : !below;
}

}  // namespace

bool is_level(const Value* index) {
  if (index->is_uniform() || index->dtype.is_bool() || index->buffer >= 0) return true;
  if (index->operands.empty()) return false;
  return index->op == kDiv || index->op == kShiftRight ||
         (index->slope == 0 && std::ranges::all_of(index->operands, is_level));
}

void find_course(Value& index, const Value& counter) {
  // Shorter pieces would be too many.
  const Wide shortest = std::min<Wide>(kLanes, counter.range.high / 4);
  const Value &a = *index.operands.front(), &b = *index.operands.back();
  const auto at_least = [&](Course course) { index.course = std::max(index.course, course); };
  for (const Value* operand : index.operands) at_least(operand->course);
  if (std::ranges::all_of(index.operands, is_level)) return;
  if (a.dtype.is_float() || index.dtype.is_float()) return at_least(Course::kRough);
  switch (index.op) {
    case kCast:
    case kBitcast:
      index.slope = index.dtype.is_bool() ? 0 : a.slope;
      if (index.dtype.is_bool() || (a.wraps && index.dtype.bits() > a.dtype.bits()))
        at_least(Course::kBroken);
      if (index.dtype.is_packed()) at_least(Course::kRough);
      break;
    case kNeg:
    case kNot:
      index.slope = -a.slope;
      break;
    case kAdd:
    case kSub:
      index.slope = index.op == kAdd ? a.slope + b.slope : a.slope - b.slope;
      break;
    case kMul:
    case kShiftLeft:
      index.slope = (a.slope + b.slope) * factor_of(index).value_or(0);
      if (!factor_of(index)) at_least(Course::kRough);
      break;
    case kAbs:
    case kMax:
    case kMin:
    case kSelect:
      index.slope = b.slope != 0 ? b.slope : index.operands[index.op == kSelect ? 1 : 0]->slope;
      at_least(Course::kBroken);
      break;
    case kDiv:
    case kFmod:
      index.slope = index.op == kFmod ? a.slope : 0;
      at_least(!is_level(&b) || b.range.high < shortest ? Course::kRough : Course::kBroken);
      break;
    case kAnd:
      index.slope = a.slope;
      at_least(!is_level(&b) || b.range.high + 1 < shortest ? Course::kRough : Course::kMasked);
      break;
    case kShiftRight:
      at_least(!is_level(&b) || b.range.high < Range{0, shortest - 1}.width() ? Course::kRough
                                                                              : Course::kMasked);
      break;
    default:
      at_least(loops::is_comparison(index.op) ? Course::kBroken : Course::kRough);
  }
  if (std::abs(index.slope) > kSteepest) at_least(Course::kRough);
  if (index.course == Course::kRough) index.slope = 0;
  index.wraps = index.wraps || a.wraps || b.wraps;
}

Piece::Piece(Nest& out, Number turn)
    : out_(out), turn_(turn), ahead_(out.number(out.constant(kFar, kRoom))), behind_(ahead_) {}

void Piece::keep(Number room, Number slope) {
  const Number steps = room / apply(kMax, abs(slope), 1).cast(kRoom);
  ahead_ = select(slope < 0, apply(kMin, ahead_, steps), ahead_);
  behind_ = select(slope.like(0) < slope, apply(kMin, behind_, steps), behind_);
}

void Piece::end_unless(Number condition) {
  ahead_ = select(condition, ahead_, ahead_.like(0));
  behind_ = select(condition, behind_, behind_.like(0));
}

void Piece::expect_slope(const Line& line, int64_t slope) { end_unless(equal(line.slope, slope)); }

void Piece::keep_from_wrapping(const Value& index, const Line& line) {
  const Range range = Range::of(index.dtype);
  const Number value = as_room(line.value);
  keep(value - static_cast<uint64_t>(range.low), line.slope);
  keep(value.like(static_cast<uint64_t>(range.high)) - value, -line.slope);
}

// Keeps `a < b` as it is. The lines may come as near as the gaps.
void Piece::keep_order(const Line& a, const Line& b, Number gap_if_less, Number gap_if_not) {
  const Number less = a.value < b.value;
  const Number distance = as_room(b.value) - as_room(a.value), slope = b.slope - a.slope;
  const Number room = select(less, distance - gap_if_less, -distance - gap_if_not);
  const auto [ahead, behind] = std::pair(ahead_, behind_);
  keep(room, slope);
  const auto [ahead_if_less, behind_if_less] = std::pair(ahead_, behind_);
  std::tie(ahead_, behind_) = std::pair(ahead, behind);
  keep(room, -slope);
  ahead_ = select(less, ahead_if_less, ahead_);
  behind_ = select(less, behind_if_less, behind_);
}

Number Piece::slope_of(const Value& index, const std::vector<Line>& operands, Number result) {
  const Line &a = operands.front(), &b = operands.back();
  const Number level = out_.number(Dim(0)), zero = as_room(level), one = zero.like(1);
  const Line origin = {a.value.like(0), level};
  if (std::ranges::all_of(index.operands, is_level)) return level;
  if (index.course == Course::kRough) {
    end_unless(out_.number(out_.constant(false, DType::kBool)));
    return level;
  }
  switch (index.op) {
    case kCast:
    case kBitcast:
      if (!index.dtype.is_bool()) return a.slope;
      keep_order(a, origin, one, zero);
      keep_order(origin, a, one, zero);
      return level;
    case kNeg:
    case kNot:
      return -a.slope;
    case kAdd:
    case kSub:
      return apply(index.op, a.slope, b.slope);
    case kMul:
    case kShiftLeft:
      return (a.slope + b.slope) * factor_of(index).value_or(0);
    case kAbs:
      keep_order(a, origin, zero, zero);
      return select(a.value < 0, -a.slope, a.slope);
    case kMax:
    case kMin: {
      // Where they meet, the line that moves is as good as the other.
      const bool first_moves = index.operands[0]->slope != 0;
      const Line &moving = first_moves ? a : b, &other = first_moves ? b : a;
      const Line &low = index.op == kMax ? moving : other,
                 &high = index.op == kMax ? other : moving;
      keep_order(low, high, zero, zero);
      return select(low.value < high.value, other.slope, moving.slope);
    }
    case kSelect:
      return select(a.value, operands[1].slope, b.slope);
    case kDiv:
    case kFmod: {
      const Number size =
          as_room(b.value.reg.dtype.is_signed() ? abs(b.value.cast(kLong)) : b.value);
      const Number most = apply(kMax, size, 1) - 1;
      const Number rest = as_room(apply(kFmod, a.value, b.value));
      const Number above_least = select(a.value < 0, rest + most, rest);
      keep(above_least, a.slope);
      keep(most - above_least, -a.slope);
      return index.op == kFmod ? a.slope : level;
    }
    case kAnd:
    case kShiftRight: {
      const Number mask =
          index.op == kAnd ? b.value : apply(kShiftLeft, b.value.like(1), b.value) - 1;
      end_unless(equal(mask & (mask + 1), 0) & !(mask < 0));
      const Number rest = as_room(index.op == kAnd ? result : a.value & mask);
      keep(rest, a.slope);
      keep(as_room(mask) - rest, -a.slope);
      return index.op == kAnd ? a.slope : level;
    }
    default:
      if (index.op != kLessEqual) keep_order(a, b, one, zero);
      if (index.op != kLess) keep_order(b, a, one, zero);
      return level;
  }
}

Piece::Line Piece::follow(const Value* index) {
  if (index->is_uniform()) return {out_.number(index->held), out_.number(Dim(0))};
  if (index->operands.empty()) return {turn_, out_.number(Dim(1))};
  if (const auto found = lines_.find(index); found != lines_.end()) return found->second;
  std::vector<Line> operands;
  std::vector<Register> registers;
  for (const Value* operand : index->operands)
    registers.push_back(operands.emplace_back(follow(operand)).value.reg);
  if (index->buffer >= 0) {
    const Register element = out_.load_if_inside(index->buffer, out_.bind(registers.front()));
    return lines_[index] = {out_.number(element), out_.number(Dim(0))};
  }
  const Number value = out_.number(out_.emit({.opcode = Opcode::kScalar,
                                              .result = out_.new_register(index->dtype),
                                              .operands = std::move(registers),
                                              .op = index->op}));
  const Line line = {value, slope_of(*index, operands, value)};
  if (index->wraps && index->dtype.is_integer()) keep_from_wrapping(*index, line);
  return lines_[index] = line;
}

Number straighten(Turns& turns, const Value* index) {
  const Number probe = turns.out.number(turns.probe);
  Piece piece(turns.out, probe);
  const Piece::Line line = piece.follow(index);
  piece.expect_slope(line, index->slope);
  turns.is_bent = true;
  turns.restrict_to(probe - piece.behind().cast(kLong), probe + piece.ahead().cast(kLong) + 1);
  return index->slope == 0 ? line.value : line.value - (probe * index->slope).cast(index->dtype);
}

void for_each_piece(Turns& turns, const Value* index, Number wanted,
                    const std::function<void(Number, Number)>& visit) {
  Nest& out = turns.out;
  const Register waiting = out.local(wanted.reg), running = out.local(any_lane(wanted).reg);
  Block body = out.collect([&] {
    const Number left = out.number(out.read(waiting)), lane = lowest_lane(left).cast(kLong);
    Piece piece(out, out.number(turns.first) + lane);
    const Piece::Line line = piece.follow(index);
    piece.expect_slope(line, index->slope);
    const Number later = left & lanes_from(lane + piece.ahead().cast(kLong) + 1);
    visit(index->slope == 0 ? line.value : line.value - (lane * index->slope).cast(index->dtype),
          left ^ later);
    out.assign(waiting, later.reg);
    out.assign(running, any_lane(later).reg);
  });
  out.emit({.opcode = Opcode::kWhile, .operands = {running}, .body = std::move(body)});
}

std::optional<Gate> compare_indices(Turns& turns, Gates& gates, const Value* comparison) {
  const Value *a = comparison->operands[0], *b = comparison->operands[1];
  const Value* line = a->is_uniform() ? b : a;
  if ((a->is_uniform() || b->is_uniform()) && line->course == Course::kStraight &&
      std::abs(line->slope) == 1)
    return gates.of_word(compare_line(turns, comparison->op, a, b));
  if (comparison->course > (comparison->looks_up ? Course::kMasked : Course::kBroken))
    return std::nullopt;
  return truth_by_pieces(turns, gates, comparison);
}

Gate truth_by_pieces(Turns& turns, Gates& gates, const Value* comparison) {
  Nest& out = turns.out;
  if (turns.interior != nullptr && comparison->early)
    return gates.of_bit(straighten(turns, comparison).reg, 0);
  const Register found = out.local(out.word(0).reg);
  for_each_piece(turns, comparison, lanes_from(out.number(-turns.first)),
                 [&](Number holds, Number lanes) {
                   const Number so_far = out.number(out.read(found));
                   out.assign(found, select(holds, so_far | lanes, so_far).reg);
                 });
  return gates.of_word(out.number(out.read(found)));
}

}  // namespace plait::codegen::bits
