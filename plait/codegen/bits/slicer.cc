#include "plait/codegen/bits/slicer.h"

#include <algorithm>
#include <utility>

namespace plait::codegen::bits {
namespace {

using enum ScalarOp;

// With more gates, the plain loop in vectors is about as fast, and compiles sooner. Most nodes of a
// circuit are never emitted.
constexpr int kMostGates = 2000, kGatesForLoad = 16, kMostNodes = 1 << 14, kIfDemanded = 10;

// Each turn would get a result of its own.
bool fetches(const Instruction& step) {
  return step.opcode == Opcode::kAtomic && step.result.defined() && !is_bit(step.result.dtype);
}

}  // namespace

Slicer::Slicer(const Subject& subject, Turns& turns, Number live)
    : subject_(subject),
      turns_(turns),
      out_(turns.out),
      gates_(out_, kMostNodes * (subject.loop.in_words ? kIfDemanded : 1)),
      values_(turns, gates_),
      live_(gates_.of_word(live)),
      memory_(subject, turns, gates_, values_, live_),
      varying_{{name_of(turns.counter), values_.counter()}} {}

void Slicer::slice(const Block& body) {
  run(body, {});
  if (std::ranges::any_of(written_once_, [&](int buffer) { return read_once_.contains(buffer); }))
    throw Obstacle{"it reads an element that all its turns write"};
  if (plain_ != kNone && flushed_)
    throw Obstacle{"it has a `while` or may fail, and a long inner loop that writes"};
  const Number is_plain = gates_.any(plain_);
  out_.when((!is_plain).reg, [&] { memory_.flush(); });
  out_.when(is_plain.reg, [&] { emit_plain_loop(); });
  if (gates_.emitted() >
      (kMostGates + kGatesForLoad * memory_.loads()) * (subject_.loop.in_words ? kIfDemanded : 1))
    throw Obstacle{"its arithmetic is too wide for logic"};
}

void Slicer::emit_plain_loop() {
  const Dim lane = out_.variable(kLanes), turn = turns_.first + lane;
  Block body = out_.collect(
      [&] {
        const Number bit =
            apply(kShiftRight, gates_.word(live_), out_.number(lane).cast(kWord)) & 1;
        out_.when(any_lane(bit).reg, [&] {
          out_.append({.opcode = Opcode::kBind,
                       .operands = {out_.index(turn)},
                       .variable = turns_.counter});
          for (const Instruction& step : subject_.loop.body) out_.append(step);
        });
      },
      lane);
  out_.emit({.opcode = Opcode::kFor,
             .variable = lane,
             .end = kLanes,
             .compact = true,
             .body = std::move(body)});
}

// What comes from outside the loop is uniform. Its definition may tell its range.
const Value* Slicer::value_of(Register value, int depth) {
  constexpr int kMostDepth = 16;
  if (const auto known = registers_.find(value.id); known != registers_.end()) return known->second;
  const auto found = subject_.outer.find(value.id);
  const Instruction* definition = found != subject_.outer.end() ? found->second : nullptr;
  const Value* result = nullptr;
  if (definition != nullptr && definition->opcode == Opcode::kConstant) {
    result = values_.uniform(out_.constant(definition->constant, value.dtype));
  } else if (definition != nullptr && definition->opcode == Opcode::kIndex) {
    result = values_.uniform(definition->index);
  } else if (definition != nullptr && definition->opcode == Opcode::kScalar && depth < kMostDepth &&
             !definition->operands.back().dtype.is_float()) {
    Operands operands;
    for (const Register operand : definition->operands)
      operands.push_back(value_of(operand, depth + 1));
    result = values_.apply(definition->op, operands, value.dtype);
  } else {
    result = values_.uniform(value);
  }
  return registers_[value.id] = result;
}

Slicer::Reach Slicer::under(Reach reach, Register condition) {
  if (!condition.defined()) return reach;
  return {gates_.within(reach.lanes, values_.truth(value_of(condition))),
          reach.tested || tests_.contains(condition.id)};
}

bool Slicer::run(const Block& block, const Reach& reach) {
  return std::ranges::all_of(block, [&](const Instruction& step) { return run(step, reach); });
}

bool Slicer::run(const Instruction& instruction, const Reach& reach) {
  constexpr int kMostSteps = 100000;
  if (++steps_ > kMostSteps) throw Obstacle{"it is too long once its inner loops are unrolled"};
  const std::vector<Register>& operands = instruction.operands;
  const int result = instruction.result.id;
  switch (instruction.opcode) {
    case Opcode::kConstant:
      registers_[result] =
          values_.uniform(out_.constant(instruction.constant, instruction.result.dtype));
      break;
    case Opcode::kIndex:
      registers_[result] = value_of(resolve(instruction.index));
      break;
    case Opcode::kWithin: {
      const auto as_unsigned = [&](const Dim& dim) {
        return values_.cast(value_of(resolve(dim)), DType::kUInt64);
      };
      registers_[result] = values_.apply(
          kLess, {as_unsigned(instruction.index), as_unsigned(max(instruction.end, 0))});
      if (!registers_[result]->is_uniform()) tests_.insert(result);
      break;
    }
    case Opcode::kScalar: {
      Operands values;
      for (const Register operand : operands) {
        values.push_back(value_of(operand));
        if (instruction.op == kAnd && tests_.contains(operand.id)) tests_.insert(result);
      }
      registers_[result] = values_.apply(instruction.op, values, instruction.result.dtype);
      break;
    }
    case Opcode::kBind:
      bind(instruction, reach);
      break;
    case Opcode::kLoad:
      registers_[result] = load(instruction, under(reach, instruction.mask));
      break;
    case Opcode::kStore:
    case Opcode::kAtomic:
      write(instruction, under(reach, instruction.mask));
      break;
    case Opcode::kLocal:
      locals_[result] = value_of(operands[0]);
      break;
    case Opcode::kRead:
      registers_[result] = locals_.contains(operands[0].id)
                               ? locals_[operands[0].id]
                               : values_.uniform(out_.read(operands[0]));
      break;
    case Opcode::kAssign:
    case Opcode::kAccumulate:
      change_local(instruction, reach);
      break;
    case Opcode::kIf:
      branch(value_of(operands[0]), instruction.body, under(reach, operands[0]));
      break;
    case Opcode::kFor:
      repeat(instruction, reach);
      break;
    case Opcode::kWhile: {
      const Gate enters = values_.truth(locals_.at(operands[0].id));
      leave_to_plain_loop({gates_.within(reach.lanes, enters)}, "it has a `while` loop");
      return enters != kAll;
    }
    case Opcode::kFault:
    case Opcode::kReport:
      report(instruction, reach);
      break;
    default:
      throw Obstacle{"it calls a `real_func`"};
  }
  return true;
}

void Slicer::branch(const Value* condition, const Block& body, const Reach& reach) {
  if (reach.lanes.is_empty()) return;
  if (std::ranges::any_of(body, fetches) && any_within(subject_.loop.body, loops::is_exchange))
    return leave_to_plain_loop(reach, "it uses the result of an atomic");
  Locals merged = locals_;
  if (run(body, reach)) {
    for (const auto& [key, value] : locals_) {
      const auto before = merged.find(key);
      if (before != merged.end() && before->second != value) {
        // A selection computes, which a dtype that is only stored cannot.
        const DType dtype = value->dtype, wide = dtype.arithmetic();
        before->second = values_.cast(values_.apply(kSelect, {condition, values_.cast(value, wide),
                                                              values_.cast(before->second, wide)}),
                                      dtype);
      } else if (key < 0) {
        merged[key] = value;
      }
    }
  }
  locals_ = std::move(merged);
}

void Slicer::change_local(const Instruction& change, const Reach& reach) {
  const Register local = change.operands[0];
  const Value* value = value_of(change.operands[1]);
  if (const auto own = locals_.find(local.id); own != locals_.end()) {
    own->second =
        change.opcode == Opcode::kAssign ? value : values_.apply(change.op, {own->second, value});
    return;
  }
  const Number total = values_.total(change.op, value, live_in(reach));
  memory_.defer([this, op = change.op, local, total] { out_.accumulate(op, local, total.reg); });
}

void Slicer::repeat(const Instruction& loop, const Reach& reach) {
  constexpr int64_t kMostUnrolled = 128;
  const Dim begin = resolve(loop.begin), end = resolve(loop.end), count = end - begin;
  // A window that is cut off at the borders has a small bound.
  constexpr int64_t kWidestWindow = 16;
  int64_t most = count.is_static() ? count.value() : 1;
  while (!count.is_static() && most <= kWidestWindow && !provably_at_most(count, most)) ++most;
  if (most > (count.is_static() ? kMostUnrolled : kWidestWindow)) {
    if (varies(begin) || varies(end))
      throw Obstacle{
          "it has an inner loop whose bounds differ from turn to turn, and may be far apart"};
    return repeat_at_run_time(loop, begin, end, reach);
  }
  for (int64_t turn = 0; turn < most; turn += loop.step) {
    substitutes_[name_of(loop.variable)] = begin + turn;
    const Value* running =
        values_.apply(kLess, {values_.constant(turn, DType::kInt64), value_of(count)});
    if (!loop.operands.empty())
      running = values_.apply(kAnd, {running, locals_.at(loop.operands[0].id)});
    // Such bounds may be what keeps the turns apart.
    const bool tested = reach.tested || varies(count);
    branch(running, loop.body, {gates_.within(reach.lanes, values_.truth(running)), tested});
  }
}

// A local that the loop changes is a word for each plane: one if it stays 0 or 1, else all.
void Slicer::repeat_at_run_time(const Instruction& loop, const Dim& begin, const Dim& end,
                                const Reach& reach) {
  if (!loop.operands.empty()) throw Obstacle{"it has a long inner loop that may break"};
  std::map<int, int> widths;
  loops::walk(loop.body, [&](const Instruction& step) {
    if (writes(step) && holds_cells(step.buffer))
      throw Obstacle{"it changes a local array in a long inner loop"};
    const auto local = changes_local(step) ? locals_.find(step.operands[0].id) : locals_.end();
    if (local == locals_.end()) return;
    const Value* value = local->second;
    require_integer(value->dtype);
    widths[step.operands[0].id] = value->range.lies_within({0, 1}) ? 1 : value->dtype.bits();
  });
  // The loop's accesses must come after the writes before it.
  const auto sees_writes = [&](const Instruction& step) { return memory_.is_written(step.buffer); };
  if (any_within(loop.body, sees_writes)) flushed_ |= memory_.flush();

  const Locals before = locals_;
  const Dim variable = substitutes_[name_of(loop.variable)] = out_.variable(max(end, 2));
  for (bool fits = false; !std::exchange(fits, true);) {
    std::map<int, std::vector<Register>> words;
    for (const auto& [local, width] : widths) {
      for (const Gate plane : values_.planes(before.at(local), width))
        words[local].push_back(out_.local(gates_.word(plane).reg));
    }
    const auto read_words = [&] {
      locals_ = before;
      for (const auto& [local, planes] : words) {
        Planes held;
        for (const Register word : planes)
          held.push_back(gates_.of_word(out_.number(out_.read(word))));
        const DType dtype = before.at(local)->dtype;
        locals_[local] =
            values_.of_planes(held, dtype.is_signed() && std::ssize(held) == dtype.bits(), dtype);
      }
    };
    const auto turn = [&] {
      read_words();
      const Gate plain = plain_;
      flushed_ |= memory_.within_loop([&] { run(loop.body, reach); });
      if (plain_ != plain)
        throw Obstacle{"it has a `while`, or may fail, within a long inner loop"};
      for (auto& [local, width] : widths) {
        const Value* value = locals_[local];
        const Planes planes = values_.planes(value, width);
        for (int k = 0; k < width; ++k) out_.assign(words[local][k], gates_.word(planes[k]).reg);
        if (width == 1 && value->dtype.bits() > 1 && !value->range.lies_within({0, 1})) {
          width = value->dtype.bits();
          fits = false;
        }
      }
    };
    Block body = out_.collect(turn, variable);
    values_.leave_block();
    if (!fits) continue;
    out_.when(gates_.any(reach.lanes.when).reg, [&] {
      out_.emit({.opcode = Opcode::kFor,
                 .variable = variable,
                 .begin = begin,
                 .end = end,
                 .step = loop.step,
                 .typical = loop.typical ? std::optional(resolve(*loop.typical)) : std::nullopt,
                 .body = std::move(body)});
    });
    read_words();
  }
}

void Slicer::report(const Instruction& instruction, const Reach& reach) {
  const bool faults = instruction.opcode == Opcode::kFault;
  if (!faults && instruction.report == loops::Report::kAlways) throw Obstacle{"it prints"};
  const Reach failing = under(reach, faults ? instruction.operands[0] : instruction.mask);
  if (failing.lanes.is_empty()) return;
  const Number may_fail = gates_.any(failing.lanes.when);
  if (turns_.interior != nullptr && failing.lanes.which == kAll && out_.is_early(may_fail.reg))
    return turns_.require(!may_fail);
  const bool fatal = !faults && instruction.report == loops::Report::kFatal;
  // All the turns before the first failure have to run, and no other.
  if (fatal && !subject_.loop.parallel)
    return leave_to_plain_loop(failing, "its turns run in order, and may fail", true);
  Operands operands;
  for (const Register operand : instruction.operands) operands.push_back(value_of(operand));
  const Number mask = gates_.word(live_in(failing));
  memory_.defer(
      [this, copy = instruction, operands, mask]() mutable {
        out_.when(any_lane(mask).reg, [&] {
          const Number lane = lowest_lane(out_.number(out_.pinned(mask.reg)));
          for (size_t i = 0; i < operands.size(); ++i)
            copy.operands[i] = values_.in_lane(operands[i], lane).reg;
          copy.mask = {};
          out_.emit(std::move(copy));
        });
      },
      fatal);
}

// This is for code that runs seldom, as a block's activation does. The interior cannot go there.
void Slicer::leave_to_plain_loop(const Reach& reach, const char* reason, bool fails) {
  if (reach.lanes.is_empty()) return;
  const Number may_enter = gates_.any(reach.lanes.when);
  const bool activates = any_within(subject_.loop.body, loops::is_exchange);
  if (!fails && !activates) throw Obstacle{reason};
  if (turns_.interior == nullptr) {
    plain_ = gates_.either(plain_, live_in(reach));
  } else if (reach.lanes.when != kAll && out_.is_early(may_enter.reg)) {
    turns_.require(!may_enter);
  } else {
    throw Obstacle{reason};
  }
}

}  // namespace plait::codegen::bits
