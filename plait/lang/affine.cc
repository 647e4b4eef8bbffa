#include "plait/lang/affine.h"

#include <algorithm>
#include <utility>

namespace plait::lang {
namespace {

using enum ScalarOp;

constexpr int kMostHeight = 24;
constexpr int kMostWeight = 64;
// Every form lies within this, so that it fits in 64 bits even once an extent is taken from it. It
// has room for the product of two `int32` values, and more.
constexpr Wide kMostMagnitude = (Wide{1} << 62) + (Wide{1} << 60);
constexpr Interval kRoom = {-kMostMagnitude, kMostMagnitude};

}  // namespace

Affine::Entry& Affine::entry_of(int value) {
  const auto [entry, is_new] = entries_.try_emplace(value);
  if (is_new) entry->second.interval = Interval::of(code_.values[value]);
  return entry->second;
}

Interval Affine::interval_of(int value) const {
  const auto found = entries_.find(value);
  return found != entries_.end() ? found->second.interval : Interval::of(code_.values[value]);
}

const Instruction* Affine::definition_of(int value) const {
  const auto found = entries_.find(value);
  return found != entries_.end() ? found->second.definition : nullptr;
}

void Affine::define(const Instruction& instruction) {
  const int value = instruction.results[0];
  const DType dtype = code_.values[value];
  const auto is_float = [&](int operand) { return code_.values[operand].is_float(); };
  if (dtype.is_float() || std::ranges::any_of(instruction.operands, is_float)) return;
  Entry& entry = entry_of(value);
  if (instruction.opcode == Opcode::kConstant) {
    const Scalar constant = instruction.constant.cast(dtype);
    const Wide number = dtype.is_signed() ? Wide{constant.as<int64_t>()} : constant.as<uint64_t>();
    entry.interval = {number, number};
    return;
  }
  std::vector<Interval> operands;
  for (const int operand : instruction.operands) {
    const Entry& source = entry_of(operand);
    operands.push_back(source.interval);
    entry.height = std::max(entry.height, source.height + 1);
    entry.has_counter = entry.has_counter || source.has_counter;
  }
  if (dtype.is_integer()) {
    const Interval result = unwrapped_result(instruction, dtype, operands);
    if (result.lies_within(entry.interval)) entry.interval = result;
  }
  if (entry.height <= kMostHeight) {
    entry.definition = &instruction;
  } else {
    entry.height = 0;
    entry.has_counter = false;
  }
}

void Affine::define_extent(int value, const Dim& extent) {
  Entry& entry = entry_of(value);
  entry.interval =
      extent.is_static() ? Interval{extent.value(), extent.value()} : Interval{0, kMostExtent};
  entry.form = Form{extent, entry.interval};
  entry.has_form = true;
}

void Affine::define_counter(int value, int begin, int end, const std::optional<Dim>& dim) {
  const Wide low = interval_of(begin).low;
  Entry& entry = entry_of(value);
  const Wide after = std::min(interval_of(end).high, interval_of(begin).high + kMostTurns);
  entry.interval = {low, std::max(low, after - 1)};
  entry.begin = begin;
  entry.end = end;
  if (!dim) return;
  entry.form = Form{*dim, entry.interval};
  entry.has_form = entry.has_counter = true;
}

bool Affine::is_exact(int value, const Form& form) const {
  return form.interval.lies_within(Interval::of(code_.values[value]));
}

std::optional<Affine::Form> Affine::form_of(int value) {
  Entry& entry = entry_of(value);
  if (std::exchange(entry.has_form, true)) return entry.form;
  if (entry.interval.is_point() && entry.interval.lies_within(kRoom)) {
    entry.form = Form{static_cast<int64_t>(entry.interval.low), entry.interval};
  } else if (entry.definition != nullptr && code_.values[value].is_integer()) {
    entry.form = unless_overflow([&] { return compute_form(value, *entry.definition); });
  }
  if (!entry.form) entry.form = bind(value);
  return entry.form;
}

std::optional<Affine::Form> Affine::exact_form_of(int value) {
  std::optional<Form> form = form_of(value);
  if (!form || is_exact(value, *form)) return form;
  Entry& entry = entry_of(value);
  if (!std::exchange(entry.has_exact, true)) entry.exact = bind(value);
  return entry.exact;
}

std::optional<Affine::Form> Affine::wrapped(int value, const Form& form) const {
  if (is_exact(value, form)) return form;
  // Only a form of an `int32` is inexact.
  constexpr int64_t kPeriod = int64_t{1} << 32;
  return unless_overflow([&] {
    return std::optional(
        Form{(form.dim + kPeriod / 2) % kPeriod - kPeriod / 2, interval_of(value)});
  });
}

std::optional<Affine::Form> Affine::bind(int value) {
  const Interval interval = interval_of(value);
  if (!interval.lies_within({-kMostMagnitude / 2, kMostMagnitude})) return std::nullopt;
  // A bias would only add work to one that is never negative.
  const auto low = static_cast<int64_t>(std::min<Wide>(interval.low, 0));
  const auto extent = static_cast<int64_t>(interval.high - low + 1);
  return Form{out_.bind(registers_[value], low, extent) + low, interval};
}

std::optional<Affine::Form> Affine::combine(const Instruction& instruction,
                                            const std::vector<Form>& operands) {
  const Form& a = operands.front();
  const Form& b = operands.back();
  const auto make = [&](const Interval& interval, const auto& dim) -> std::optional<Form> {
    if (!interval.lies_within(kRoom)) return std::nullopt;
    Form form = {dim(), interval};
    return form.dim.weight() <= kMostWeight ? std::optional(std::move(form)) : std::nullopt;
  };
  switch (instruction.op) {
    case kNeg:
      return make(Interval{} - a.interval, [&] { return -a.dim; });
    case kAdd:
      return make(a.interval + b.interval, [&] { return a.dim + b.dim; });
    case kSub:
      return make(a.interval - b.interval, [&] { return a.dim - b.dim; });
    case kMul:
      // An address should move by a fixed stride with each loop.
      if (out_.has_changing_data(a.dim) && out_.has_changing_data(b.dim)) return std::nullopt;
      return make(a.interval * b.interval, [&] { return a.dim * b.dim; });
    case kShiftLeft: {
      constexpr int kMostShift = 30;
      if (!b.interval.is_point() || !b.interval.lies_within({0, kMostShift})) return std::nullopt;
      const int64_t factor = int64_t{1} << b.interval.low;
      return make(a.interval * Interval{factor, factor}, [&] { return a.dim * factor; });
    }
    default:
      return std::nullopt;
  }
}

std::optional<Affine::Form> Affine::compute_form(int value, const Instruction& instruction) {
  const ScalarOp op = instruction.op;
  const DType dtype = code_.values[value];
  if (instruction.opcode != Opcode::kScalar ||
      !(op == kNeg || op == kAdd || op == kSub || op == kMul || op == kShiftLeft)) {
    return compute_bounded_form(value, instruction);
  }
  if (op == kShiftLeft && interval_of(instruction.operands[1]).high >= dtype.bits()) {
    return std::nullopt;
  }
  std::vector<Form> operands;
  for (const int operand : instruction.operands) {
    std::optional<Form> form = op == kShiftLeft ? exact_form_of(operand) : form_of(operand);
    if (!form) return std::nullopt;
    operands.push_back(*std::move(form));
  }
  std::optional<Form> form = combine(instruction, operands);
  if (!form && op == kMul && !out_.has_changing_data(operands[0].dim) &&
      !out_.has_changing_data(operands[1].dim)) {
    // Such as `(i * m + j) * n`, which might not fit in 64 bits unless its factors wrap.
    const std::optional<Form> a = wrapped(instruction.operands[0], operands[0]);
    const std::optional<Form> b = wrapped(instruction.operands[1], operands[1]);
    if (a && b) form = combine(instruction, {*a, *b});
  }
  // Only the +, - and * of `int32` may count as out of range when they overflow.
  const bool may_overflow = dtype == DType::kInt32 && op != kShiftLeft;
  return form && (may_overflow || is_exact(value, *form)) ? form : std::nullopt;
}

// The operations that need to know their operands themselves.
std::optional<Affine::Form> Affine::compute_bounded_form(int value,
                                                         const Instruction& instruction) {
  const std::vector<int>& operands = instruction.operands;
  const Interval interval = interval_of(value);
  const Interval a = interval_of(operands.front());
  const Interval b = interval_of(operands.back());
  const ScalarOp op = instruction.op;
  const bool scalar = instruction.opcode == Opcode::kScalar;
  if (scalar && op == kCast) {
    const bool keeps = code_.values[operands[0]].is_integer() && a.lies_within(interval);
    return keeps ? exact_form_of(operands[0]) : std::nullopt;
  }
  // Data is cheaper to work on in its own width.
  const auto plain = [&](int operand) -> std::optional<Dim> {
    const std::optional<Form> form = form_of(operand);
    if (!form || !is_exact(operand, *form) || out_.has_changing_data(form->dim))
      return std::nullopt;
    return form->dim;
  };
  const auto bounded = [&](const Dim& dim) {
    return dim.weight() <= kMostWeight ? std::optional(Form{dim, interval}) : std::nullopt;
  };
  if (scalar && (op == kMin || op == kMax)) {
    const std::optional<Dim> first = plain(operands[0]);
    const std::optional<Dim> second = first ? plain(operands[1]) : std::nullopt;
    if (!second) return std::nullopt;
    return bounded(op == kMin ? min(*first, *second) : max(*first, *second));
  }
  if (operands.size() != 2 || !b.is_point() || !b.lies_within({0, kMostExtent}))
    return std::nullopt;
  auto divisor = static_cast<int64_t>(b.low);
  bool divides = instruction.opcode == Opcode::kFloorDivide;
  if (scalar && (op == kDiv || op == kFmod) && a.low >= 0) {
    divides = op == kDiv;
  } else if (scalar && op == kShiftRight && divisor < std::min(code_.values[value].bits(), 32)) {
    divides = true;
    divisor = int64_t{1} << divisor;
  } else if (scalar && op == kAnd && (divisor & (divisor + 1)) == 0) {
    ++divisor;
  } else if (scalar) {
    return std::nullopt;
  }
  const std::optional<Dim> dividend = divisor > 0 ? plain(operands[0]) : std::nullopt;
  if (!dividend) return std::nullopt;
  return bounded(divides ? *dividend / divisor : *dividend % divisor);
}

}  // namespace plait::lang
