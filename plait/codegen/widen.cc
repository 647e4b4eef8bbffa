#include "plait/codegen/widen.h"

#include <algorithm>
#include <cstdint>
#include <unordered_map>
#include <utility>

#include "plait/codegen/lane_accesses.h"
#include "plait/codegen/lane_effects.h"
#include "plait/codegen/lane_indices.h"
#include "plait/codegen/loop_facts.h"
#include "plait/core/error.h"

namespace plait::codegen {
namespace {

using loops::Block;
using loops::Instruction;
using loops::Opcode;
using loops::Register;
using loops::ScalarOp;

// What is left of `budget` after `block`, or less than 0 unless it only computes. Such a block is
// safe with no lane live, and if it is short, quicker than the test that would skip it.
int after_computing(const Block& block, int budget) {
  for (const Instruction& instruction : block) {
    switch (instruction.opcode) {
      case Opcode::kConstant:
      case Opcode::kLocal:
      case Opcode::kRead:
        break;
      case Opcode::kScalar:
        if (loops::is_transcendental(instruction.op) || instruction.op == ScalarOp::kFmod)
          return -1;
        [[fallthrough]];
      case Opcode::kIndex:
      case Opcode::kWithin:
      case Opcode::kAssign:
      case Opcode::kAccumulate:
      case Opcode::kIf:
        budget = after_computing(instruction.body, budget - 1);
        break;
      default:
        return -1;
    }
    if (budget < 0) break;
  }
  return budget;
}

// Wherever widened code runs that touches memory or loops, some lane is live.
class Widener {
 public:
  Widener(loops::BlockEmitter& out, const Instruction& loop, const Variation& variation,
          const Lanes& lanes, const std::map<int, Register>& totals)
      : out_(out),
        variation_(variation),
        lanes_(lanes.count),
        mask_(lanes.mask),
        indices_(out, loop.variable, lanes.count, lanes.upper_half),
        accesses_(out, indices_, variation),
        effects_(out, indices_),
        registers_(totals.begin(), totals.end()) {}

  void widen(const Block& block) {
    widen_each(block);
    flush();
  }

 private:
  void widen_each(const Block& block) {
    for (const Instruction& instruction : block) {
      const Register result = widen(instruction);
      if (!instruction.result.defined()) continue;
      registers_[instruction.result.id] = result;
      definitions_[instruction.result.id] = &instruction;
    }
  }

  void flush() {
    accesses_.flush();
    effects_.flush();
  }

  Register wide(Register value) { return splat(out_, value, lanes_); }
  Register apply(ScalarOp op, Register a, Register b) { return out_.apply(op, {a, b}); }
  Register masked(Register condition) { return both(out_, mask_, condition); }

  Register widened(Register original) const {
    const auto found = registers_.find(original.id);
    return found != registers_.end() ? found->second : original;
  }
  // Of an instruction with no body.
  Instruction with_widened_operands(Instruction instruction) const {
    for (Register& operand : instruction.operands) operand = widened(operand);
    instruction.mask = widened(instruction.mask);
    return instruction;
  }

  Register emit(Instruction instruction, int lanes) {
    if (instruction.result.defined())
      instruction.result = out_.new_register(instruction.result.dtype, lanes);
    return out_.emit(std::move(instruction));
  }

  // The integer `original` as `int32` lanes, by way of no wider ones if a few steps back show how.
  Register low_bits(Register original, int steps = 4) {
    const Register value = widened(original);
    const auto found = definitions_.find(original.id);
    if (value.lanes > 1 && value.dtype.bits() == 64 && steps > 0 && found != definitions_.end()) {
      const Instruction& step = *found->second;
      if (step.opcode == Opcode::kIndex) return indices_.lanes_of(step.index, DType::kInt32);
      const auto low = [&](int i) { return low_bits(step.operands[i], steps - 1); };
      if (step.opcode == Opcode::kScalar) {
        const ScalarOp op = step.op;
        if (op == ScalarOp::kCast && step.operands[0].dtype.is_integer()) return low(0);
        if (op == ScalarOp::kAdd || op == ScalarOp::kSub || op == ScalarOp::kMul)
          return out_.apply(op, {low(0), low(1)});
        if (op == ScalarOp::kSelect)
          return out_.apply(op, {wide(widened(step.operands[0])), low(1), low(2)});
      }
    }
    return wide(out_.cast(value, DType::kInt32));
  }

  Register compute(const Instruction& original) {
    Instruction instruction = with_widened_operands(original);
    std::vector<Register>& operands = instruction.operands;
    if (std::ranges::none_of(operands, [](Register operand) { return operand.lanes > 1; }))
      return emit(std::move(instruction), 1);
    const DType dtype = instruction.result.dtype;
    if (instruction.opcode == Opcode::kScalar && instruction.op == ScalarOp::kCast &&
        dtype.is_integer() && dtype.bits() <= 32 && operands[0].dtype.is_integer() &&
        operands[0].dtype.bits() == 64)
      return out_.cast(low_bits(original.operands[0]), dtype);
    for (Register& operand : operands) operand = wide(operand);
    return emit(std::move(instruction), lanes_);
  }

  void bind(const Instruction& original) {
    const Register value = widened(original.operands[0]);
    if (value.lanes > 1)
      return indices_.bind(original.variable, {value, low_bits(original.operands[0])});
    indices_.unbind(original.variable);
    out_.emit(with_widened_operands(original));
  }

  void change_local(const Instruction& original) {
    Instruction change = with_widened_operands(original);
    const Register local = change.operands[0];
    Register& value = change.operands[1];
    if (local.lanes > 1) value = wide(value);
    if (local.lanes > 1 && mask_.defined() && variation_.keeps_idle_lanes(original)) {
      const Register idle = change.opcode == Opcode::kAssign
                                ? out_.read(local)
                                : out_.constant(loops::identity_of(change.op, local.dtype), local);
      value = out_.select(mask_, value, idle);
    }
    out_.emit(std::move(change));
  }

  Register access(const Instruction& instruction) {
    if (effects_.will_touch(instruction.buffer)) effects_.flush();
    if (instruction.opcode == Opcode::kLoad) return accesses_.load(instruction, mask_);
    accesses_.store(instruction, mask_);
    return {};
  }

  // An atomic that has its element to itself.
  Register update(const Instruction& atomic) {
    const DType dtype = atomic.operands[0].dtype, exact = dtype.arithmetic();
    const DType held = out_.kernel().buffers[atomic.buffer].dtype;
    const auto as = [&](Register value, DType to) {
      return value.dtype == to ? value : out_.bitcast(value, to);
    };
    Instruction step{.opcode = Opcode::kLoad,
                     .result = out_.new_register(held),
                     .buffer = atomic.buffer,
                     .index = atomic.index,
                     .mask = atomic.mask};
    const Register old = as(access(step), dtype);
    const Register next =
        out_.apply(atomic.op, {out_.cast(old, exact), out_.cast(wide(atomic.operands[0]), exact)});
    step.opcode = Opcode::kStore;
    step.result = {};
    step.operands = {as(out_.cast(next, dtype), held)};
    access(step);
    return old;
  }

  Register atomic(Instruction instruction) {
    if (accesses_.owns_element(instruction)) return update(instruction);
    accesses_.flush();
    const DType dtype = instruction.operands[0].dtype;
    if (instruction.result.defined() || indices_.varies(instruction.index) ||
        dtype != dtype.arithmetic())
      return effects_.add(instruction, mask_);
    // All lanes meet in one element, so they are combined first.
    if (effects_.will_touch(instruction.buffer)) effects_.flush();
    Register terms = wide(instruction.operands[0]);
    if (const Register mask = masked(instruction.mask); mask.defined()) {
      const Register idle = out_.constant(loops::identity_of(instruction.op, dtype), terms);
      terms = out_.select(wide(mask), terms, idle);
      if (instruction.mask.defined()) instruction.mask = any_lane(out_, mask);
    }
    instruction.operands[0] = reduce_lanes(out_, instruction.op, terms);
    return out_.emit(std::move(instruction));
  }

  void branch(const Instruction& original) {
    constexpr int kMostUntested = 24;
    const Register outer_mask = mask_;
    const Register condition = widened(original.operands[0]);
    const bool only_computes = after_computing(original.body, kMostUntested) >= 0;
    if (!only_computes) flush();
    if (condition.lanes > 1) mask_ = masked(condition);
    if (only_computes && condition.lanes > 1) {
      widen_each(original.body);
    } else {
      emit_if(out_, condition.lanes > 1 ? any_lane(out_, mask_) : condition,
              [&] { only_computes ? widen_each(original.body) : widen(original.body); });
    }
    mask_ = outer_mask;
  }

  void repeat(const Instruction& original) {
    flush();
    Instruction loop{.opcode = original.opcode,
                     .variable = original.variable,
                     .begin = original.begin,
                     .end = original.end,
                     .step = original.step,
                     .typical = original.typical,
                     .parallel = original.parallel};
    if (is_loop(loop)) indices_.unbind(loop.variable);
    PLAIT_CHECK(!indices_.varies(loop.begin));
    const Register flag = original.operands.empty() ? Register() : widened(original.operands[0]);
    if (flag.defined()) loop.operands = {flag};
    if (flag.lanes > 1 || indices_.varies(loop.end))
      return repeat_while_any(std::move(loop), original.body, flag);
    loop.body = out_.collect([&] { widen(original.body); });
    out_.emit(std::move(loop));
  }

  // A lane that has left stays out, whatever becomes of its flag.
  void repeat_while_any(Instruction loop, const Block& body, Register flag) {
    constexpr int64_t kEndless = int64_t{1} << 62, kTypicalTurns = 16;
    const Dim end = loop.end;
    const bool ends_vary = indices_.varies(end);
    const auto staying = [&](const Dim& turn) {
      const Register allowed = flag.defined() ? masked(out_.read(flag)) : mask_;
      return ends_vary ? both(out_, allowed, indices_.below(turn, end)) : allowed;
    };
    const Register outer_mask = mask_, first = staying(loop.begin);
    const Register live = out_.local(first), running = out_.local(any_lane(out_, first));
    loop.operands = {running};
    loop.parallel = false;
    if (ends_vary) {
      loop.end = kEndless;
      loop.typical = kTypicalTurns;
    }
    loop.body = out_.collect([&] {
      mask_ = out_.read(live);
      widen(body);
      const Register next = staying(loop.variable + loop.step);
      out_.assign(live, next);
      out_.assign(running, any_lane(out_, next));
    });
    mask_ = outer_mask;
    out_.emit(std::move(loop));
  }

  // Reports one of the lanes that fault.
  Register fault(Instruction instruction) {
    if (std::ranges::max(instruction.operands, {}, &Register::lanes).lanes == 1)
      return out_.emit(std::move(instruction));
    const Register faults = masked(wide(instruction.operands[0]));
    const Register any = any_lane(out_, faults);
    Block report = out_.collect([&] {
      const Register indices = wide(instruction.operands[1]);
      const Register faulty = out_.select(faults, indices, out_.constant(INT64_MIN, indices));
      instruction.operands[0] = any;
      instruction.operands[1] = reduce_lanes(out_, ScalarOp::kMax, faulty);
      // The bound must be that of a lane which has that index.
      if (Register& bound = instruction.operands[2]; bound.lanes > 1) {
        const Register same =
            out_.apply(ScalarOp::kEqual, {indices, wide(instruction.operands[1])});
        const Register chosen = out_.apply(ScalarOp::kAnd, {faults, same});
        bound = reduce_lanes(out_, ScalarOp::kMax,
                             out_.select(chosen, bound, out_.constant(INT64_MIN, bound)));
      }
      out_.emit(std::move(instruction));
    });
    return out_.emit({.opcode = Opcode::kIf, .operands = {any}, .body = std::move(report)});
  }

  Register widen(const Instruction& instruction) {
    switch (instruction.opcode) {
      case Opcode::kIndex:
        return indices_.varies(instruction.index) ? indices_.lanes_of(instruction.index)
                                                  : emit(instruction, 1);
      case Opcode::kWithin:
        return indices_.varies(instruction.index) || indices_.varies(instruction.end)
                   ? indices_.within(instruction.index, instruction.end)
                   : emit(instruction, 1);
      case Opcode::kLoad:
      case Opcode::kStore:
        return access(with_widened_operands(instruction));
      case Opcode::kAtomic:
        return atomic(with_widened_operands(instruction));
      case Opcode::kReport:
        if (instruction.report != loops::Report::kOnce) accesses_.flush();
        return effects_.add(with_widened_operands(instruction), mask_);
      case Opcode::kFault:
        return fault(with_widened_operands(instruction));
      case Opcode::kLocal: {
        const Register initial = widened(instruction.operands[0]);
        return out_.local(variation_.varies(instruction.result) ? wide(initial) : initial);
      }
      case Opcode::kBind:
        bind(instruction);
        return {};
      case Opcode::kPrefetch:
        accesses_.prefetch(instruction);
        return {};
      case Opcode::kAssign:
      case Opcode::kAccumulate:
        change_local(instruction);
        return {};
      case Opcode::kFor:
      case Opcode::kWhile:
        repeat(instruction);
        return {};
      case Opcode::kIf:
        branch(instruction);
        return {};
      default:
        PLAIT_CHECK(instruction.opcode != Opcode::kCall);
        return compute(instruction);
    }
  }

  loops::BlockEmitter& out_;
  const Variation& variation_;
  int lanes_;
  Register mask_;  // The lanes that are live here, unless all are.
  LaneIndices indices_;
  LaneAccesses accesses_;
  LaneEffects effects_;
  // By the id of a register of the original body.
  std::unordered_map<int, Register> registers_;
  std::unordered_map<int, const Instruction*> definitions_;
};

}  // namespace

void widen_body(loops::BlockEmitter& out, const Instruction& loop, const Variation& variation,
                const Lanes& lanes, const std::map<int, Register>& totals) {
  Block body = out.collect([&] { Widener(out, loop, variation, lanes, totals).widen(loop.body); });
  drop_unused(body);
  for (Instruction& instruction : body) out.emit(std::move(instruction));
}

}  // namespace plait::codegen
