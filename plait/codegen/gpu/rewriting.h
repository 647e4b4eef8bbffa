// Small pieces that several steps of the GPU lowering emit.
#pragma once

#include <functional>
#include <set>

#include "plait/graph/loops/emitter.h"

namespace plait::codegen::gpu {

// Any value as an unsigned word from which it can be had again, bit for bit.
loops::Register to_word(loops::Emitter& out, loops::Register value, DType word = DType::kUInt64);
loops::Register from_word(loops::Emitter& out, loops::Register word, DType dtype);

// Has `result`, which nothing in scope defines yet, hold `value`.
void define_as(loops::Emitter& out, loops::Register result, loops::Register value);

// What `body` gives, or 0 where `mask` is defined and false. `body` may give no register.
loops::Register under_mask(loops::BlockEmitter& out, loops::Register mask,
                           const std::function<loops::Register()>& body);

// Repeats `turn` until it gives true.
void emit_until(loops::BlockEmitter& out, const std::function<loops::Register()>& turn);

// What an atomic makes of the element `old`.
loops::Register updated_by(loops::Emitter& out, const loops::Instruction& atomic,
                           loops::Register old);

// A buffer that shows the same memory in a dtype of at least 32 bits.
int view_as(loops::Kernel& kernel, int buffer, DType dtype);
// The buffer that a view shows, or `buffer` itself.
inline int whole_of(const loops::Kernel& kernel, int buffer) {
  return kernel.buffers[buffer].view_of < 0 ? buffer : kernel.buffers[buffer].view_of;
}

inline bool is_given(const loops::Buffer& buffer) {
  return buffer.role <= loops::Buffer::Role::kOutput;
}
inline bool is_write(const loops::Instruction& instruction) {
  return instruction.opcode == loops::Opcode::kStore ||
         instruction.opcode == loops::Opcode::kAtomic;
}
inline bool is_read(const loops::Instruction& instruction) {
  return instruction.opcode == loops::Opcode::kLoad || instruction.opcode == loops::Opcode::kAtomic;
}

// Whether `test` holds for the instruction, or for one within it.
bool any_of(const loops::Instruction& instruction,
            const std::function<bool(const loops::Instruction&)>& test);

}  // namespace plait::codegen::gpu
