// The slicer's indices, loads and stores.
#include <algorithm>
#include <utility>

#include "plait/codegen/bits/slicer.h"
#include "plait/codegen/bits/straighten.h"
#include "plait/core/shape.h"
#include "plait/core/strings.h"

namespace plait::codegen::bits {
namespace {

using enum ScalarOp;
using Course = Value::Course;
using Kind = Value::Kind;

constexpr DType kLong = DType::kInt64;
constexpr int64_t kMostEntries = 1024;

int64_t key_of(int buffer, int64_t position) { return -1 - (int64_t{buffer} << 32) - position; }

}  // namespace

void Slicer::bind(const Instruction& binding, const Reach& reach) {
  const std::string& name = name_of(binding.variable);
  const Value* value = value_of(binding.operands[0]);
  substitutes_.erase(name);
  varying_.erase(name);
  if (value->form) {
    substitutes_[name] = *value->form;
    return;
  }
  if (!value->is_uniform()) {
    varying_[name] = value;
    return;
  }
  Dim extent = resolve(binding.variable.atom()->left);
  if (varies(extent)) extent = INT64_MAX;
  Number held = out_.number(value->held);
  // It is in range only where the plain loop would have come here.
  if (gates_.of_lanes(reach.lanes) != kAll)
    held = apply(kMax, apply(kMin, held, out_.number(extent - 1)), 0);
  substitutes_[name] = out_.bind(held.reg, extent);
}

Dim Slicer::resolve(const Dim& dim) const {
  if (substitutes_.empty()) return dim;
  return dim.substitute([&](const Dim& atom) {
    const auto found =
        atom.atom()->is_symbol() ? substitutes_.find(name_of(atom)) : substitutes_.end();
    return found != substitutes_.end() ? std::optional(found->second) : std::nullopt;
  });
}

bool Slicer::varies(const Dim& dim) const {
  return dim.any_atom(
      [&](const auto& atom) { return atom->is_symbol() && varying_.contains(atom->name); });
}

// A quotient or a remainder, as in Python.
const Value* Slicer::floored(ScalarOp op, const Value* a, const Value* b) {
  const Wide divisor = b->range.low;
  if (divisor == b->range.high && divisor > 0 && (divisor & (divisor - 1)) == 0) {
    return op == kDiv ? values_.apply(kShiftRight,
                                      {a, values_.constant(Range{0, divisor - 1}.width(), kLong)})
                      : values_.apply(kAnd, {a, values_.constant(divisor - 1, kLong)});
  }
  const Value* truncated = values_.apply(op, {a, b});
  if (a->range.low >= 0 && divisor >= 0) return truncated;
  const Value *zero = values_.constant(0, kLong), *rest = values_.apply(kFmod, {a, b});
  const Value* wrong =
      values_.apply(kSelect, {values_.apply(kLess, {b, zero}), values_.apply(kLess, {zero, rest}),
                              values_.apply(kLess, {rest, zero})});
  const Value* fix = op == kDiv ? values_.constant(-1, kLong) : b;
  return values_.apply(kAdd, {truncated, values_.apply(kSelect, {wrong, fix, zero})});
}

const Value* Slicer::value_of(const Atom& atom) {
  if (atom.is_symbol()) return varying_.at(atom.name);
  const Value *a = value_of(atom.left), *b = value_of(atom.right);
  if (atom.kind == Atom::Kind::kDivide) return floored(kDiv, a, b);
  return values_.apply(atom.kind == Atom::Kind::kMin ? kMin : kMax, {a, b});
}

const Value* Slicer::value_of(const Dim& dim) {
  if (!varies(dim)) return values_.uniform(dim);
  const auto scaled = [&](const Value* value, const Dim& factor) {
    return factor == 1 ? value : values_.apply(kMul, {value, values_.uniform(factor)});
  };
  const auto plus = [&](const Value* value, const Dim& rest) {
    return rest == 0 ? value : values_.apply(kAdd, {value, value_of(rest)});
  };
  const std::vector<Term> terms = dim.terms();
  // Algebra writes `a % b` as `a - b * (a / b)`, which hides its range.
  for (const Term& term : terms) {
    const Atom* quotient = term.factors.size() == 1 ? term.factors.front().get() : nullptr;
    if (quotient == nullptr || quotient->kind != Atom::Kind::kDivide || !varies(quotient->left) ||
        !quotient->right.is_static())
      continue;
    // It also writes `(a / b) / c` as one quotient.
    std::vector<std::pair<Dim, int64_t>> divisions = {{quotient->left, quotient->right.value()}};
    for (const Term& other : terms) {
      const Dim dividend = Dim::from_terms({{1, other.factors}});
      const int64_t divisor = -term.coefficient / other.coefficient;
      if (divisor > 1 && dividend / divisor == Dim::from_atom(term.factors.front()))
        divisions.emplace_back(dividend, divisor);
    }
    for (const auto& [dividend, divisor] : divisions) {
      const int64_t factor = -term.coefficient / divisor;
      const Dim rest = dim - dividend % divisor * factor;
      if (!varies(rest))
        return plus(
            scaled(floored(kFmod, value_of(dividend), values_.uniform(Dim(divisor))), factor),
            rest);
    }
  }
  const Term& term =
      *std::ranges::find_if(terms, [&](const Term& one) { return varies(Dim::from_terms({one})); });
  const Value* product = nullptr;
  Dim factor = term.coefficient;
  for (const auto& atom : term.factors) {
    if (!varies(Dim::from_atom(atom))) {
      factor *= Dim::from_atom(atom);
    } else {
      product =
          product != nullptr ? values_.apply(kMul, {product, value_of(*atom)}) : value_of(*atom);
    }
  }
  return plus(scaled(product, factor), dim - Dim::from_terms({term}));
}

// None unless it moves by one element a turn, at least in pieces.
std::optional<Place> Slicer::place_of(int buffer, const Dim& position) {
  if (const std::optional<Shape> strides = affine_strides(position, {turns_.counter})) {
    const Dim &slope = strides->front(), base = position - slope * turns_.counter;
    if (!varies(base))
      return slope == 1 || slope == -1 ? std::optional(Place{buffer, base, slope.value()})
                                       : std::nullopt;
  }
  const auto is_data = [&](const auto& atom) {
    const auto found = varying_.find(atom->name);
    return found != varying_.end() && found->second->kind != Kind::kIndex;
  };
  const Value* index = position.any_atom(is_data) ? nullptr : value_of(position);
  if (index == nullptr || index->kind != Kind::kIndex || std::abs(index->slope) != 1)
    return std::nullopt;
  if (turns_.interior != nullptr && index->early)
    return Place{buffer, out_.bind(straighten(turns_, index).reg), index->slope};
  return Place{buffer, 0, index->slope, index};
}

bool Slicer::holds_cells(int buffer) const {
  return subject_.buffers[buffer].role == loops::Buffer::Role::kPrivate &&
         memory_.is_written(buffer);
}

// At a position that is the same in all lanes.
const Value* Slicer::element(int buffer, const Dim& position) {
  const DType dtype = subject_.buffers[buffer].dtype;
  if (holds_cells(buffer)) {
    if (!position.is_static()) return look_up(buffer, position);
    const auto found = locals_.find(key_of(buffer, position.value()));
    return found != locals_.end() ? found->second : values_.constant(0, dtype);
  }
  read_once_.insert(buffer);
  const auto at = [&](const Dim& where) {
    return values_.uniform(out_.load_if_inside(buffer, where));
  };
  if (out_.kernel().buffers[buffer].dtype == dtype) return at(position);
  const Value* slot = values_.cast(value_of(position % kLanes), kWord);
  return values_.cast(values_.apply(kShiftRight, {at(position / kLanes), slot}), dtype);
}

// A tree of selections among all the elements that a narrow index may pick.
const Value* Slicer::look_up(int buffer, const Dim& position) {
  // The position is `fixed` plus each digit times its stride.
  Dim fixed = holds_cells(buffer) ? Dim(0) : position;
  std::vector<std::pair<Dim, Dim>> digits;
  if (holds_cells(buffer)) digits.emplace_back(1, position);
  for (const Term& term : fixed.terms()) {
    Dim stride = 1, digit = term.coefficient;
    for (const auto& atom : term.factors)
      (varies(Dim::from_atom(atom)) ? digit : stride) *= Dim::from_atom(atom);
    if (digit.is_static()) continue;
    fixed -= stride * digit;
    const auto found = std::ranges::find(digits, stride, &std::pair<Dim, Dim>::first);
    (found != digits.end() ? *found : digits.emplace_back(stride, 0)).second += digit;
  }
  const loops::Buffer& table = subject_.buffers[buffer];
  std::vector<const Value*> values;
  Wide entries = 1;
  bool is_row = false;  // A pattern that repeats along the loop is a table, but a short row is not.
  for (const auto& [stride, digit] : digits) {
    const Value* value = value_of(digit);
    // The digit of `(k + j) % 3` has lost its `k` to the fixed part.
    const Operands& parts = value->operands;
    if (parts.size() == 2 && value->kind == Kind::kIndex && value->op == kAdd &&
        parts[1]->is_uniform() && parts[1]->form) {
      fixed += stride * *parts[1]->form;
      value = parts[0];
    }
    values.push_back(value);
    entries =
        std::min(entries * (value->range.high - value->range.low + 1), Wide{kMostEntries + 1});
    const bool is_long = entries > kLanes && !provably_at_most(table.elements, kLanes);
    is_row |= value->kind == Kind::kIndex && (value->course == Course::kStraight || is_long);
  }
  if (table.elements.is_static() && table.elements.value() < entries && table.elements > 0 &&
      !is_row) {
    // Whatever the index may be, only its low bits tell the elements apart.
    entries = table.elements.value();
    values = {values_.of_planes(values_.planes(value_of(position), Range{0, entries - 1}.width()),
                                false, kLong)};
    digits = {{1, position}};
    fixed = 0;
  }
  if (is_row || entries > kMostEntries) {
    throw Obstacle{is_bit(table.dtype)
                       ? "it reads bits that are not next to each other in neighbouring turns"
                       : cat("it reads ", table.dtype, " elements that differ from turn to turn")};
  }
  // Among the values whose lowest `plane` bits are those of `low`, which is the least of them.
  const std::function<const Value*(size_t, Wide, int, const Dim&)> pick =
      [&](size_t at, Wide low, int plane, const Dim& start) {
        const Wide other = low + (Wide{1} << plane);
        if (other > values[at]->range.high || other - values[at]->range.low >= entries) {
          const Dim next = start + digits[at].first * static_cast<int64_t>(low);
          return at + 1 == digits.size() ? element(buffer, next)
                                         : pick(at + 1, values[at + 1]->range.low, 0, next);
        }
        const Gate bit = values_.planes(values[at], plane + 1).back();
        const Value* first = pick(at, low, plane + 1, start);
        return values_.choose_entry((low >> plane & 1) != 0 ? bit : ~bit, first,
                                    pick(at, other, plane + 1, start));
      };
  return pick(0, values.front()->range.low, 0, fixed);
}

const Value* Slicer::load(const Instruction& access, const Reach& reach) {
  const DType dtype = access.result.dtype;
  const int buffer = access.buffer;
  if (reach.lanes.is_empty()) return values_.constant(0, dtype);
  const Dim position = resolve(access.index);
  if (!varies(position)) return element(buffer, position);
  if (holds_cells(buffer)) return look_up(buffer, position);
  if (out_.kernel().buffers[buffer].dtype != dtype) {
    if (const std::optional<Place> place = place_of(buffer, position))
      return values_.of_planes({memory_.load(*place, reach.lanes)}, dtype.is_signed(), dtype);
  }
  if (memory_.is_written(buffer) && is_bit(dtype))
    throw Obstacle{"it writes an array, and reads it at indices that do not move by 1 each turn"};
  const Value* slot = dtype.is_packed() ? nullptr : values_.element(buffer, value_of(position));
  if (slot == nullptr) return look_up(buffer, position);
  read_once_.insert(buffer);
  return slot;
}

void Slicer::write_cell(const Instruction& access, const Dim& position) {
  if (!position.is_static() || access.opcode != Opcode::kStore)
    throw Obstacle{"it writes a local array at an index that is not a constant"};
  const Value* value = value_of(access.operands[0]);
  if (access.mask.defined())
    value = values_.choose(values_.truth(value_of(access.mask)), value,
                           element(access.buffer, position));
  locals_[key_of(access.buffer, position.value())] = value;
}

void Slicer::write_bits(const Instruction& access, const Place& place, const Reach& reach) {
  const DType dtype = access.operands[0].dtype;
  Memory::Write write = {place, reach.lanes, values_.truth(value_of(access.operands[0])), false,
                         reach.tested};
  if (access.opcode == Opcode::kStore) return memory_.write(std::move(write));
  const ScalarOp op = access.op;
  const bool flips = op == kAdd || op == kXor,
             sets = op == kOr || op == (dtype.is_signed() ? kMin : kMax);
  if (subject_.owned.contains(place.buffer) && place.bent == nullptr) {
    const Gate old = memory_.load(place, reach.lanes);
    if (access.result.defined())
      registers_[access.result.id] = values_.of_planes({old}, dtype.is_signed(), dtype);
    write.bits = flips  ? gates_.differ(old, write.bits)
                 : sets ? gates_.either(old, write.bits)
                        : gates_.both(old, write.bits);
  } else if (access.result.defined()) {
    throw Obstacle{"it uses the result of an atomic that other turns may make too"};
  } else if (flips) {
    write.flips = true;
  } else {
    write.lanes = gates_.within(write.lanes, sets ? write.bits : ~write.bits);
    write.bits = sets ? kAll : kNone;
  }
  memory_.write(std::move(write));
}

void Slicer::write(const Instruction& access, const Reach& reach) {
  const DType dtype = access.operands[0].dtype;
  if (reach.lanes.is_empty()) {
    if (access.result.defined()) registers_[access.result.id] = values_.constant(0, dtype);
    return;
  }
  const Dim position = resolve(access.index);
  if (holds_cells(access.buffer)) return write_cell(access, position);
  if (varies(position)) {
    if (!is_bit(dtype) || out_.kernel().buffers[access.buffer].dtype == dtype)
      throw Obstacle{cat("it writes ", dtype, " elements, which are not bits")};
    const std::optional<Place> place = place_of(access.buffer, position);
    if (!place)
      throw Obstacle{"it writes bits that are not next to each other in neighbouring turns"};
    return write_bits(access, *place, reach);
  }
  // All turns write one element, so the word writes it once.
  if (access.result.defined()) throw Obstacle{"it uses the result of an atomic"};
  written_once_.insert(access.buffer);
  const Value* value = value_of(access.operands[0]);
  const Gate mask = live_in(reach);
  Instruction once = {.opcode = access.opcode,
                      .operands = {value->held},
                      .op = access.op,
                      .buffer = access.buffer,
                      .index = position,
                      .mask = gates_.any(mask).reg};
  if (access.opcode == Opcode::kAtomic) {
    once.operands = {
        values_.total(access.op, values_.cast(value, dtype.arithmetic()), mask).cast(dtype).reg};
  } else if (!value->is_uniform() || !subject_.loop.parallel) {
    throw Obstacle{"its turns all store to one element"};
  }
  memory_.defer([this, once] { out_.emit(once); });
}

}  // namespace plait::codegen::bits
