#include "plait/codegen/lane_values.h"

#include <algorithm>
#include <unordered_set>
#include <utility>

namespace plait::codegen {
namespace {

using loops::Block;

using loops::Opcode;
using loops::Register;
using loops::ScalarOp;

void drop_unused(Block& block, std::unordered_set<int>& used) {
  auto kept = block.rbegin();
  for (auto instruction = block.rbegin(); instruction != block.rend(); ++instruction) {
    if (instruction->result.defined() && instruction->opcode != Opcode::kAtomic &&
        !used.contains(instruction->result.id))
      continue;
    for (const Register operand : instruction->operands) used.insert(operand.id);
    used.insert(instruction->mask.id);
    drop_unused(instruction->body, used);
    if (kept != instruction) *kept = std::move(*instruction);
    ++kept;
  }
  block.erase(block.begin(), kept.base());
}

}  // namespace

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

Register interleave(loops::Emitter& out, std::vector<Register> values) {
  const Register result =
      out.new_register(values[0].dtype, values[0].lanes * static_cast<int>(values.size()));
  return out.emit({.opcode = Opcode::kInterleave, .result = result, .operands = std::move(values)});
}

Register every_nth(loops::Emitter& out, Register value, int first, int step) {
  return out.emit({.opcode = Opcode::kEveryNth,
                   .result = out.new_register(value.dtype, value.lanes / step),
                   .operands = {value},
                   .begin = first,
                   .step = step});
}

Register load_lanes(loops::Emitter& out, int buffer, const Dim& index, int lanes, Register mask) {
  return out.emit({.opcode = Opcode::kLoad,
                   .result = out.new_register(out.kernel().buffers[buffer].dtype, lanes),
                   .buffer = buffer,
                   .index = index,
                   .mask = mask});
}

Register both(loops::Emitter& out, Register a, Register b) {
  if (!a.defined() || !b.defined()) return a.defined() ? a : b;
  const int lanes = std::max(a.lanes, b.lanes);
  return out.apply(ScalarOp::kAnd, {splat(out, a, lanes), splat(out, b, lanes)});
}

Register any_lane(loops::Emitter& out, Register mask) {
  return mask.lanes == 1 ? mask : reduce_lanes(out, ScalarOp::kOr, mask);
}

void drop_unused(Block& block) {
  std::unordered_set<int> used;
  drop_unused(block, used);
}

}  // namespace plait::codegen
