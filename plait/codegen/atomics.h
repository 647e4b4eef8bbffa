// What the steps that make atomics cheaper share.
//
// An atomic is an update that others may make at the same time. From the cheapest, it becomes: an
// accumulation, if a loop's turns all update one element; a load and a store, if no other turn
// touches the element; an update of the thread's own copy of a small buffer; or it stays as it is.
#pragma once

#include <functional>
#include <set>
#include <vector>

#include "plait/graph/loops/emitter.h"

namespace plait::codegen {

// An atomic whose old element goes unused. Such updates with one op may come in any order.
inline bool is_update(const loops::Instruction& instruction) {
  return instruction.opcode == loops::Opcode::kAtomic && !instruction.result.defined();
}

// The buffers that some function touches.
std::set<int> buffers_of_functions(const loops::Kernel& kernel);

// Has `replace` emit what stands for each atomic of the block.
void replace_atomics(loops::BlockEmitter& out, loops::Block& block,
                     const std::function<void(loops::Instruction)>& replace);

// One update for each element that every turn of the loop has in common, and that nothing in the
// loop could see until it ends.
std::vector<loops::Instruction> find_totals(const loops::Kernel& kernel,
                                            const loops::Instruction& loop);
// Whether the two update the same element in the same way.
bool is_same_update(const loops::Instruction& a, const loops::Instruction& b);

// Emits a local for each total, and has `block` accumulate into those.
std::vector<loops::Register> accumulate_in(loops::BlockEmitter& out, loops::Block& block,
                                           const std::vector<loops::Instruction>& totals);
// Emits the update `total` with `value`, if that is not the identity and any `condition` holds.
void emit_update(loops::BlockEmitter& out, loops::Instruction total, loops::Register value,
                 loops::Register condition = {});

// The parallel loop that the kernel ends with, or null.
loops::Instruction* parallel_nest(loops::Kernel& kernel);

}  // namespace plait::codegen
