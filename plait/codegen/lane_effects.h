// What a widened loop must do one lane at a time: atomics, since lanes may meet in one element, and
// reports.
//
// They wait until something depends on them. Then their vectors go to the stack, and one scalar
// loop over the lanes runs them all. So the arithmetic before a scatter stays in lanes, and each
// turn's updates come together, as they would have in scalar code. The reports share one test, and
// behind it the first lane that has any makes them.
#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <set>
#include <string>
#include <vector>

#include "plait/codegen/lane_indices.h"
#include "plait/graph/loops/emitter.h"

namespace plait::codegen {

// An effect comes with its operands and its own mask widened. `live` is as for `LaneAccesses`.
class LaneEffects {
 public:
  LaneEffects(loops::BlockEmitter& out, const LaneIndices& indices);

  // An atomic with a result, or a report that ends the task, does not wait.
  loops::Register add(const loops::Instruction& effect, loops::Register live);
  bool will_touch(int buffer) const { return touched_.contains(buffer); }
  // It must be called before `live` changes or its block ends.
  void flush();

 private:
  struct Slot {
    int buffer, offset;
  };
  struct Variable {
    Dim symbol;
    loops::Register value;
    int64_t bias;
  };
  struct Stack {
    DType dtype;
    int buffer, used;
  };

  bool are_fellows(const loops::Instruction& first, const loops::Instruction& second) const;
  Slot new_slot(DType dtype, int lanes);
  void stage(loops::Register value);
  void stage(const loops::Instruction& effect);
  void stage(const Dim& symbol);
  loops::Register in_lane(loops::Register value);
  void under(loops::Register mask, const std::function<void()>& body);
  void emit_lane(const loops::Block& effects);
  void emit_reports();
  void emit_one(loops::Instruction effect);

  loops::BlockEmitter& out_;
  const LaneIndices& indices_;
  Dim lane_;
  loops::Register live_;
  // The last atomic is not yet staged, since a fellow may join it.
  loops::Block atomics_, reports_;
  std::set<int> touched_;
  std::vector<Stack> stacks_;
  std::map<int, Slot> slots_;  // By the id of a vector.
  std::map<std::string, Variable> variables_;
  Slot result_{};
};

}  // namespace plait::codegen
