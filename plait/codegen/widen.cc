#include "plait/codegen/widen.h"

#include <algorithm>
#include <utility>

#include "plait/codegen/loop_facts.h"
#include "plait/core/error.h"

namespace plait::codegen {
namespace {

using loops::Block;
using loops::Instruction;
using loops::Opcode;
using loops::Register;
using loops::ScalarOp;

constexpr int kCacheLine = 64;

class Widener {
 public:
  Widener(loops::BlockEmitter& out, const Instruction& loop, const Lanes& lanes,
          std::map<int, Register> totals)
      : out_(out),
        variable_(loop.variable),
        variation_(loop),
        lanes_(lanes.count),
        mask_(lanes.mask),
        upper_half_(lanes.upper_half),
        registers_(std::move(totals)) {}

  void widen(const Block& block) {
    for (Instruction instruction : block) {
      for (Register& operand : instruction.operands) {
        if (const auto found = registers_.find(operand.id); found != registers_.end())
          operand = found->second;
      }
      const int id = instruction.result.id;
      const Register result = widen(std::move(instruction));
      if (id >= 0) registers_[id] = result;
    }
  }

 private:
  Register wide(Register value) { return splat(out_, value, lanes_); }
  Register apply(ScalarOp op, Register a, Register b) { return out_.apply(op, {a, b}); }
  Register masked(Register condition) {
    return mask_.defined() ? apply(ScalarOp::kAnd, mask_, condition) : condition;
  }

  Register emit(Instruction instruction, int lanes) {
    if (instruction.result.defined())
      instruction.result = out_.new_register(instruction.result.dtype, lanes);
    return out_.emit(std::move(instruction));
  }

  bool holds_bound_vector(const Dim& dim) const {
    return dim.any_atom(
        [&](const auto& atom) { return atom->is_symbol() && bound_.contains(atom->name); });
  }
  bool varies(const Dim& dim) const { return dim.contains(variable_) || holds_bound_vector(dim); }

  // What `dim` gains from one lane to the next, if that is the same for all.
  std::optional<Dim> stride_of(const Dim& dim) const {
    if (holds_bound_vector(dim)) return std::nullopt;
    const std::optional<Shape> strides = affine_strides(dim, {variable_});
    return strides ? std::optional(strides->front()) : std::nullopt;
  }

  // How many iterations each lane is past the first.
  Register lane_offsets() {
    const Register ids = lane_ids(out_, DType::kInt64, lanes_);
    if (!upper_half_) return ids;
    const Register lower = apply(ScalarOp::kLess, ids, out_.constant(lanes_ / 2, ids));
    return out_.select(lower, ids,
                       apply(ScalarOp::kAdd, ids, wide(out_.index(*upper_half_ - lanes_ / 2))));
  }

  // The value of `dim` in each lane.
  Register lanes_of(const Dim& dim) {
    if (!varies(dim)) return wide(out_.index(dim));
    if (const std::optional<Dim> stride = stride_of(dim)) {
      const Register offsets = apply(ScalarOp::kMul, lane_offsets(), lanes_of(*stride));
      return apply(ScalarOp::kAdd, wide(out_.index(dim)), offsets);
    }
    Dim uniform = 0;
    std::vector<Register> addends;
    for (const Term& term : dim.terms()) {
      Dim scale = term.coefficient;
      std::vector<Register> factors;
      for (const auto& factor : term.factors) {
        const Dim whole = Dim::from_atom(factor);
        if (varies(whole)) {
          factors.push_back(whole == variable_ ? lanes_of(whole) : lanes_of(*factor));
        } else {
          scale *= whole;
        }
      }
      if (factors.empty()) {
        uniform += scale;
        continue;
      }
      addends.push_back(lanes_of(scale));
      for (const Register& factor : factors)
        addends.back() = apply(ScalarOp::kMul, addends.back(), factor);
    }
    Register sum = lanes_of(uniform);
    for (const Register& addend : addends) sum = apply(ScalarOp::kAdd, sum, addend);
    return sum;
  }

  Register lanes_of(const Atom& atom) {
    if (atom.is_symbol()) return bound_.at(atom.name);
    const Register a = lanes_of(atom.left);
    const Register b = lanes_of(atom.right);
    if (atom.kind == Atom::Kind::kMin) return apply(ScalarOp::kMin, a, b);
    if (atom.kind == Atom::Kind::kMax) return apply(ScalarOp::kMax, a, b);
    PLAIT_CHECK(atom.kind == Atom::Kind::kDivide, "only extents are broadcast");
    const Register quotient = apply(ScalarOp::kDiv, a, b);
    if (provably_at_most(0, atom.left) && provably_at_most(0, atom.right)) return quotient;
    const Register zero = out_.constant(0, a);
    const Register rest = apply(ScalarOp::kFmod, a, b);
    const Register opposite = apply(ScalarOp::kLess, apply(ScalarOp::kXor, rest, b), zero);
    const Register too_high =
        apply(ScalarOp::kAnd, apply(ScalarOp::kNotEqual, rest, zero), opposite);
    return apply(ScalarOp::kSub, quotient, out_.cast(too_high, DType::kInt64));
  }

  Register access(Instruction instruction) {
    const bool loads = instruction.opcode == Opcode::kLoad;
    // Some lane is live wherever this code runs, so a load that all lanes share is safe.
    if (loads && !varies(instruction.index)) return emit(std::move(instruction), 1);
    if (!loads) instruction.operands[0] = wide(instruction.operands[0]);
    instruction.mask = mask_;
    if (stride_of(instruction.index).value_or(0) != 1) {
      instruction.streaming = false;
      instruction.opcode = loads ? Opcode::kGather : Opcode::kScatter;
      instruction.operands.push_back(lanes_of(std::exchange(instruction.index, 0)));
    } else if (upper_half_) {
      instruction.upper_half = instruction.index + *upper_half_;
    }
    return emit(std::move(instruction), lanes_);
  }

  // One for each cache line that the lanes span, wherever the first lies within its line.
  Register prefetch(const Instruction& instruction) {
    if (!varies(instruction.index)) return out_.emit(instruction);
    if (stride_of(instruction.index).value_or(0) != 1) return {};
    const auto ask_for = [&](int lane) {
      Instruction line = instruction;
      line.index +=
          upper_half_ && lane >= lanes_ / 2 ? *upper_half_ + (lane - lanes_ / 2) : Dim(lane);
      out_.emit(std::move(line));
    };
    const int step = kCacheLine / out_.kernel().buffers[instruction.buffer].dtype.bytes();
    for (int lane = 0; lane < lanes_ - 1; lane += step) ask_for(lane);
    ask_for(lanes_ - 1);
    return {};
  }

  Register branch(Instruction instruction) {
    const Register outer_mask = mask_;
    if (Register& condition = instruction.operands[0]; condition.lanes > 1) {
      mask_ = masked(condition);
      condition = reduce_lanes(out_, ScalarOp::kOr, mask_);
    }
    instruction.body = out_.collect([&] { widen(instruction.body); });
    mask_ = outer_mask;
    return out_.emit(std::move(instruction));
  }

  // Reports one of the lanes that fault.
  Register fault(Instruction instruction) {
    if (std::ranges::max(instruction.operands, {}, &Register::lanes).lanes == 1)
      return out_.emit(std::move(instruction));
    const Register faults = masked(wide(instruction.operands[0]));
    const Register any = reduce_lanes(out_, ScalarOp::kOr, faults);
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

  Register widen(Instruction instruction) {
    std::vector<Register>& operands = instruction.operands;
    switch (instruction.opcode) {
      case Opcode::kIndex:
        return varies(instruction.index) ? lanes_of(instruction.index)
                                         : emit(std::move(instruction), 1);
      case Opcode::kBind:
        if (operands[0].lanes == 1) return out_.emit(std::move(instruction));
        return bound_[instruction.variable.atom()->name] = operands[0];
      case Opcode::kLoad:
      case Opcode::kStore:
        return access(std::move(instruction));
      case Opcode::kPrefetch:
        return prefetch(instruction);
      case Opcode::kLocal:
        return out_.local(variation_.varies(instruction.result) ? wide(operands[0]) : operands[0]);
      case Opcode::kAssign:
      case Opcode::kAccumulate:
        if (operands[0].lanes == 1) return out_.emit(std::move(instruction));
        operands[1] = wide(operands[1]);
        if (mask_.defined()) {
          const Register idle =
              instruction.opcode == Opcode::kAssign
                  ? out_.read(operands[0])
                  : out_.constant(loops::identity_of(instruction.op, operands[0].dtype),
                                  operands[0]);
          operands[1] = out_.select(mask_, operands[1], idle);
        }
        return out_.emit(std::move(instruction));
      case Opcode::kFor:
        PLAIT_CHECK(!varies(instruction.begin) && !varies(instruction.end));
        instruction.body = out_.collect([&] { widen(instruction.body); });
        return out_.emit(std::move(instruction));
      case Opcode::kIf:
        return branch(std::move(instruction));
      case Opcode::kFault:
        return fault(std::move(instruction));
      default: {
        const bool any_wide =
            std::ranges::any_of(operands, [](Register operand) { return operand.lanes > 1; });
        if (any_wide)
          std::ranges::transform(operands, operands.begin(),
                                 [&](Register operand) { return wide(operand); });
        return emit(std::move(instruction), any_wide ? lanes_ : 1);
      }
    }
  }

  loops::BlockEmitter& out_;
  Dim variable_;  // In the widened body, its value in the first lane.
  Variation variation_;
  int lanes_;
  Register mask_;
  std::optional<Dim> upper_half_;
  std::map<int, Register> registers_;
  std::map<std::string, Register> bound_;  // Variables that are bound to vectors.
};

}  // namespace

void widen_body(loops::BlockEmitter& out, const Instruction& loop, const Lanes& lanes,
                const std::map<int, Register>& totals) {
  Widener(out, loop, lanes, totals).widen(loop.body);
}

Register splat(loops::Emitter& out, Register value, int lanes) {
  if (value.lanes == lanes) return value;
  return out.emit({.opcode = Opcode::kSplat,
                   .result = out.new_register(value.dtype, lanes),
                   .operands = {value}});
}

Register lane_ids(loops::Emitter& out, DType dtype, int lanes) {
  return out.emit({.opcode = Opcode::kLaneIds, .result = out.new_register(dtype, lanes)});
}

Register reduce_lanes(loops::Emitter& out, ScalarOp op, Register value) {
  return out.emit({.opcode = Opcode::kReduceLanes,
                   .result = out.new_register(value.dtype),
                   .operands = {value},
                   .op = op});
}

}  // namespace plait::codegen
