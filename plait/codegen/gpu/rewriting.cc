#include "plait/codegen/gpu/rewriting.h"

#include <algorithm>

#include "plait/codegen/loop_facts.h"

namespace plait::codegen::gpu {

using loops::Opcode;
using loops::Register;
using loops::ScalarOp;

Register to_word(loops::Emitter& out, Register value, DType word) {
  if (!value.dtype.is_bool()) value = out.bitcast(value, value.dtype.code());
  return out.cast(value, word);
}

Register from_word(loops::Emitter& out, Register word, DType dtype) {
  return dtype.is_bool() ? out.cast(word, dtype) : out.bitcast(out.cast(word, dtype.code()), dtype);
}

void define_as(loops::Emitter& out, Register result, Register value) {
  out.emit({.opcode = Opcode::kScalar,
            .result = result,
            .operands = {value},
            .op = result.dtype.is_bool() ? ScalarOp::kCast : ScalarOp::kBitcast});
}

Register under_mask(loops::BlockEmitter& out, Register mask,
                    const std::function<Register()>& body) {
  if (!mask.defined()) return body();
  Register value;
  loops::Block block = out.collect([&] { value = body(); });
  Register local;
  if (value.defined()) {
    local = out.local(out.constant(0, value));
    block.push_back({.opcode = Opcode::kAssign, .operands = {local, value}});
  }
  out.emit({.opcode = Opcode::kIf, .operands = {mask}, .body = std::move(block)});
  return value.defined() ? out.read(local) : value;
}

void emit_until(loops::BlockEmitter& out, const std::function<Register()>& turn) {
  const Register running = out.local(out.constant(true, DType::kBool));
  out.emit_while(running, [&] { out.assign(running, out.apply(ScalarOp::kNot, {turn()})); });
}

Register updated_by(loops::Emitter& out, const loops::Instruction& atomic, Register old) {
  const Register term = atomic.operands[0];
  if (is_exchange(atomic))
    return out.select(out.apply(atomic.op, {old, atomic.operands[1]}), term, old);
  const DType exact = term.dtype.arithmetic();
  return out.cast(out.apply(atomic.op, {out.cast(old, exact), out.cast(term, exact)}), term.dtype);
}

int view_as(loops::Kernel& kernel, int buffer, DType dtype) {
  buffer = whole_of(kernel, buffer);
  const loops::Buffer whole = kernel.buffers[buffer];
  if (whole.dtype == dtype) return buffer;
  const auto known = std::ranges::find_if(kernel.buffers, [&](const loops::Buffer& view) {
    return view.view_of == buffer && view.dtype == dtype;
  });
  if (known != kernel.buffers.end()) return static_cast<int>(known - kernel.buffers.begin());
  // Only a bound on its elements matters.
  const Dim most = whole.elements * std::max(whole.dtype.bytes() / dtype.bytes(), 1);
  return add_buffer(kernel, {whole.role, dtype, most, buffer});
}

bool any_of(const loops::Instruction& instruction,
            const std::function<bool(const loops::Instruction&)>& test) {
  return test(instruction) || any_within(instruction.body, test);
}

}  // namespace plait::codegen::gpu
