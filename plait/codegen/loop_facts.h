// What the steps of scheduling ask about loops, and the small pieces that they all emit.
#pragma once

#include <functional>
#include <set>
#include <string>
#include <vector>

#include "plait/graph/loops/emitter.h"
#include "plait/graph/loops/kernel.h"

namespace plait::codegen {

inline bool is_loop(const loops::Instruction& instruction) {
  return instruction.opcode == loops::Opcode::kFor;
}
// A loop whose bounds come from data.
inline bool is_ragged(const loops::Instruction& instruction) {
  return is_loop(instruction) && instruction.typical.has_value();
}
// A loop of too few turns to be worth lanes or edges of its own.
bool is_short(const loops::Instruction& loop);
inline bool is_access(const loops::Instruction& instruction) {
  return instruction.opcode == loops::Opcode::kLoad || instruction.opcode == loops::Opcode::kStore;
}
inline bool changes_local(const loops::Instruction& instruction) {
  return instruction.opcode == loops::Opcode::kAssign ||
         instruction.opcode == loops::Opcode::kAccumulate;
}
inline const std::string& name_of(const Dim& variable) { return variable.atom()->name; }

// Whether it holds a loop variable or an index from data, and not sizes alone.
bool has_variable(const Dim& dim);

// Whether `test` holds for some instruction, at any depth.
bool any_within(const loops::Block& block,
                const std::function<bool(const loops::Instruction&)>& test);
// Whether it is or holds a loop of any kind, or a call.
bool has_loop(const loops::Instruction& instruction);
// Whether it shows outside its task, other than by a warning or a failure.
bool has_effect(const loops::Instruction& instruction);
// Whether only data tells how long it takes, were its body's work known. Not for a tile.
bool is_open_ended(const loops::Instruction& instruction);

// About how many turns a loop takes, and how many scalar instructions a block, in sizes alone.
Dim turns_of(const loops::Instruction& loop);
Dim work_of(const loops::Kernel& kernel, const loops::Block& block);
// Likewise, how often it runs an instruction that passes `test`.
Dim count_of(const loops::Block& block, const std::function<bool(const loops::Instruction&)>& test);
// `count`, cut off where it is so large that a product of two could overflow.
Dim saturated(const Dim& count);

// The instructions of a loop's body that may use locals from outside it.
std::vector<const loops::Instruction*> uses_of_outer_locals(const loops::Instruction& loop);

using Names = std::set<std::string, std::less<>>;
// The loop's variable, and all that its body declares.
Names variables_of(const loops::Instruction& loop);
bool holds_any(const Dim& dim, const Names& names);
// In every address, test and bound.
void substitute(loops::Block& block, const Dim& variable, const Dim& value);

int add_buffer(loops::Kernel& kernel, loops::Buffer buffer);
// A size after the launch's own, which the device supplies.
Dim add_size(loops::Kernel& kernel);

// Has `loop` run over its block number `tile` alone.
void restrict_to_tile(loops::Instruction& loop, const Dim& tile, const Dim& size);

void emit_if(loops::BlockEmitter& out, loops::Register condition,
             const std::function<void()>& body);
// A new variable that holds `value`, which lies in [0, extent).
Dim bind_variable(loops::Emitter& out, std::string name, loops::Register value, const Dim& extent);
// `dim` as a `uint64`, so that a negative one compares as above every limit.
loops::Register unsigned_index(loops::Emitter& out, const Dim& dim);

}  // namespace plait::codegen
