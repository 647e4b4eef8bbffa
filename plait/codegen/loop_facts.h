// What the steps of scheduling ask about loops, and the small pieces that they all emit.
#pragma once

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
inline bool is_access(const loops::Instruction& instruction) {
  return instruction.opcode == loops::Opcode::kLoad || instruction.opcode == loops::Opcode::kStore;
}
inline const std::string& name_of(const Dim& variable) { return variable.atom()->name; }

// Whether it holds a loop variable or an index from data, and not sizes alone.
bool has_variable(const Dim& dim);

// Whether `test` holds for some instruction, at any depth.
bool any_within(const loops::Block& block,
                const std::function<bool(const loops::Instruction&)>& test);
bool has_loop(const loops::Instruction& instruction);

// About how many turns a loop takes, and how many scalar instructions a block, in sizes alone.
Dim turns_of(const loops::Instruction& loop);
Dim work_of(const loops::Block& block);

// The instructions of a loop's body that use locals from outside it.
std::vector<const loops::Instruction*> uses_of_outer_locals(const loops::Instruction& loop);

// What in a loop's body may differ from one of its turns to the next.
class Variation {
 public:
  explicit Variation(const loops::Instruction& loop);

  // Of a register or a local.
  bool varies(loops::Register value) const { return registers_.contains(value.id); }
  bool bounds_vary() const { return bounds_vary_; }
  bool conditions_vary() const { return conditions_vary_; }

 private:
  void visit(const loops::Block& block, bool under_condition);

  std::set<int> registers_;
  std::set<std::string> variables_;
  bool bounds_vary_ = false, conditions_vary_ = false;
};

// Has `loop` run over its block number `tile` alone.
void restrict_to_tile(loops::Instruction& loop, const Dim& tile, const Dim& size);

void emit_if(loops::BlockEmitter& out, loops::Register condition,
             const std::function<void()>& body);
// A new variable that holds `value`, which lies in [0, extent).
Dim bind_variable(loops::Emitter& out, std::string name, loops::Register value, const Dim& extent);
// `dim` as a `uint64`, so that a negative one compares as above every limit.
loops::Register unsigned_index(loops::Emitter& out, const Dim& dim);

}  // namespace plait::codegen
