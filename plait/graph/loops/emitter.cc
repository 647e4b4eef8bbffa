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
  const Register result =
      is_comparison(op) ? new_register(DType::kBool, last.lanes) : new_register_like(last);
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

Register Emitter::within(const Dim& index, const Dim& extent) {
  return emit({.opcode = Opcode::kWithin,
               .result = new_register(DType::kBool),
               .index = index,
               .end = extent});
}

Register Emitter::load(int buffer, const Dim& index, Register mask) {
  return emit({.opcode = Opcode::kLoad,
               .result = new_register(kernel_.buffers[buffer].dtype),
               .buffer = buffer,
               .index = index,
               .mask = mask});
}

void Emitter::store(int buffer, const Dim& index, Register value, Register mask) {
  emit({.opcode = Opcode::kStore,
        .operands = {value},
        .buffer = buffer,
        .index = index,
        .mask = mask});
}

void Emitter::atomic(ScalarOp op, int buffer, const Dim& index, Register value, Register mask) {
  emit({.opcode = Opcode::kAtomic,
        .operands = {value},
        .op = op,
        .buffer = buffer,
        .index = index,
        .mask = mask});
}

Register Emitter::fetch_atomic(ScalarOp op, int buffer, const Dim& index, Register value,
                               Register mask) {
  return emit({.opcode = Opcode::kAtomic,
               .result = new_register(value.dtype),
               .operands = {value},
               .op = op,
               .buffer = buffer,
               .index = index,
               .mask = mask});
}

Register Emitter::exchange(int buffer, const Dim& index, Register expected, Register value,
                           bool relaxed) {
  return emit({.opcode = Opcode::kAtomic,
               .result = new_register(value.dtype),
               .operands = {value, expected},
               .op = ScalarOp::kEqual,
               .buffer = buffer,
               .index = index,
               .relaxed = relaxed});
}

void Emitter::report(Report kind, int site, std::vector<Register> words, Register mask) {
  emit({.opcode = Opcode::kReport,
        .operands = std::move(words),
        .mask = mask,
        .site = site,
        .report = kind});
}

void Emitter::call(int function, int site, std::vector<Register> arguments,
                   const std::vector<Register>& results) {
  arguments.insert(arguments.end(), results.begin(), results.end());
  emit({.opcode = Opcode::kCall,
        .operands = std::move(arguments),
        .site = site,
        .function = function});
}

Register Emitter::local(Register initial) {
  return emit(
      {.opcode = Opcode::kLocal, .result = new_register_like(initial), .operands = {initial}});
}

Register Emitter::read(Register local) {
  return emit({.opcode = Opcode::kRead, .result = new_register_like(local), .operands = {local}});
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

void BlockEmitter::emit_while(Register running, const std::function<void()>& body) {
  emit({.opcode = Opcode::kWhile, .operands = {running}, .body = collect(body)});
}

void replace_instructions(Kernel& kernel,
                          const std::function<Register(Emitter&, const Instruction&)>& replace) {
  rewrite_instructions(kernel, [&](BlockEmitter& out, const Instruction& instruction) {
    const Register result = has_body(instruction.opcode) ? Register() : replace(out, instruction);
    return result.defined() ? std::optional(result) : std::nullopt;
  });
}

void rewrite_instructions(Kernel& kernel, const Rewrite& rewrite) {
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
        const Register result = instruction.result;
        if (has_body(instruction.opcode)) instruction.body = rebuild(std::move(instruction.body));
        const std::optional<Register> replacement = rewrite(emitter, instruction);
        // A copy of some code may define a register again.
        if (result.defined()) replacements[result.id] = replacement.value_or(Register());
        if (!replacement) emitter.emit(std::move(instruction));
      }
    });
  };
  kernel.body = rebuild(std::move(kernel.body));
  for (Function& function : kernel.functions) function.body = rebuild(std::move(function.body));
}

}  // namespace plait::loops
