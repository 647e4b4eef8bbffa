// Which values of a pure graph share memory, and which nodes overwrite it.
#pragma once

#include <climits>
#include <string>
#include <vector>

#include "plait/graph/graph.h"

namespace plait::passes {

// A result that takes over an operand's memory.
struct Tie {
  size_t operand;
  const Value* base;  // The operand.
  const Value* result;
};
std::vector<Tie> ties_of(const Node& node);
// Whether some node has a tie, or some output is an update.
bool has_writes(const Graph& graph);

// The value that has `value`'s bytes and is no reshape.
const Value* holder_of(const Value* value);
// The value that was in `value`'s memory just before: its base, or a reshape's operand. Or null.
const Value* previous_version(const Value* value);

// Whether the op that the user wrote changes its operands: a write, a kernel or control flow.
bool is_users_write(const Provenance& provenance);

// "AddInplace at model.py:14".
std::string describe(const Provenance& provenance);

class Versions {
 public:
  static constexpr int kNever = INT_MAX;

  explicit Versions(const Graph& graph);

  // The first node that takes over the memory of this holder.
  int overwritten_at(const Value* holder) const { return overwritten_at_[holder->id]; }
  // Whether it is an input or a variable that the graph updates.
  bool is_target(const Value* value) const { return is_target_[value->id]; }
  // Whether what a read of `value` reads is overwritten, now or once the updates are anchored.
  bool is_overwritten(const Value* value) const {
    return is_target(owner(value)) || overwritten_at(owner(value)) != kNever;
  }
  // The stored value that a read of `value` reads: itself, unless it is a view that fusion folds.
  const Value* owner(const Value* value) const { return owners_[value->id]; }
  bool is_folded_view(const Node& node) const {
    return node.outputs.size() == 1 && owner(node.output()) != node.output();
  }
  // The last node before which this one, with all that may be fused into it, can still be computed.
  int deadline(const Node& node) const { return deadlines_[node.id]; }

 private:
  std::vector<bool> is_target_;
  std::vector<int> overwritten_at_;
  std::vector<const Value*> owners_;
  std::vector<int> deadlines_;
};

}  // namespace plait::passes
