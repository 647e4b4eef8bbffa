#include "plait/graph/loops/emitter.h"

#include <utility>

namespace plait::loops {

Register Emitter::constant(const Scalar& value, DType dtype, int lanes) {
  return emit({.opcode = Opcode::kConstant,
               .result = new_register(dtype, lanes),
               .constant = value.cast(dtype)});
}

Register Emitter::index(const Dim& value) {
  if (value.is_static()) return constant(value.value(), DType::kInt64);
  return emit({.opcode = Opcode::kIndex, .result = new_register(DType::kInt64), .index = value});
}

Register Emitter::apply(ScalarOp op, std::vector<Register> operands) {
  const Register last = operands.back();
  const Register result = new_register(is_comparison(op) ? DType::kBool : last.dtype, last.lanes);
  return emit(
      {.opcode = Opcode::kScalar, .result = result, .operands = std::move(operands), .op = op});
}

Register Emitter::cast(Register value, DType dtype) {
  if (value.dtype == dtype) return value;
  return emit({.opcode = Opcode::kScalar,
               .result = new_register(dtype, value.lanes),
               .operands = {value},
               .op = ScalarOp::kCast});
}

Register Emitter::bitcast(Register value, DType dtype) {
  return emit({.opcode = Opcode::kScalar,
               .result = new_register(dtype, value.lanes),
               .operands = {value},
               .op = ScalarOp::kBitcast});
}

Register Emitter::load(int buffer, const Dim& index) {
  return emit({.opcode = Opcode::kLoad,
               .result = new_register(kernel_.buffers[buffer].dtype),
               .buffer = buffer,
               .index = index});
}

void Emitter::store(int buffer, const Dim& index, Register value) {
  emit({.opcode = Opcode::kStore, .operands = {value}, .buffer = buffer, .index = index});
}

Register Emitter::local(Register initial) {
  return emit({.opcode = Opcode::kLocal,
               .result = new_register(initial.dtype, initial.lanes),
               .operands = {initial}});
}

Register Emitter::read(Register local) {
  return emit({.opcode = Opcode::kRead,
               .result = new_register(local.dtype, local.lanes),
               .operands = {local}});
}

void Emitter::assign(Register local, Register value) {
  emit({.opcode = Opcode::kAssign, .operands = {local, value}});
}

void Emitter::accumulate(ScalarOp op, Register local, Register value) {
  emit({.opcode = Opcode::kAccumulate, .operands = {local, value}, .op = op});
}

Register BlockEmitter::emit(Instruction instruction) {
  return block_.emplace_back(std::move(instruction)).result;
}

Block BlockEmitter::collect(const std::function<void()>& fill) {
  Block outer = std::exchange(block_, {});
  fill();
  return std::exchange(block_, std::move(outer));
}

void replace_instructions(Kernel& kernel,
                          const std::function<Register(Emitter&, const Instruction&)>& replace) {
  std::vector<Register> replacements(kernel.register_count);
  const auto update = [&](Register& used) {
    if (used.defined() && replacements[used.id].defined()) used = replacements[used.id];
  };
  BlockEmitter emitter(kernel);
  const std::function<Block(Block)> rebuild = [&](Block block) {
    return emitter.collect([&] {
      for (Instruction& instruction : block) {
        for (Register& operand : instruction.operands) update(operand);
        update(instruction.mask);
        if (instruction.opcode == Opcode::kFor || instruction.opcode == Opcode::kIf) {
          instruction.body = rebuild(std::move(instruction.body));
        } else if (const Register result = replace(emitter, instruction); result.defined()) {
          replacements[instruction.result.id] = result;
          continue;
        }
        emitter.emit(std::move(instruction));
      }
    });
  };
  kernel.body = rebuild(std::move(kernel.body));
}

}  // namespace plait::loops
