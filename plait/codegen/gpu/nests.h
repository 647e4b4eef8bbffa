// Loops within loops, taken together as one range of turns that threads can share.
#pragma once

#include <functional>
#include <optional>
#include <vector>

#include "plait/codegen/gpu/group_emitter.h"

namespace plait::codegen::gpu {

// A nest refers to the code that it was found in.
class Nest {
 public:
  using Test = std::function<bool(const loops::Instruction&)>;

  // Takes `outermost` and then, for as long as `takes` holds, the loop that ends each body. What
  // comes before such a loop is repeated for each of its turns, so must pass `may_repeat`. The loop
  // may be under conditions.
  Nest(const loops::Instruction& outermost, const Test& takes, const Test& may_repeat);
  explicit Nest(const loops::Block& only_turn) : body_(&only_turn) {}

  // The innermost loop, or null.
  const loops::Instruction* innermost() const;
  const loops::Block& body() const { return *body_; }
  // The extent of each loop. They may hold variables from before the nest.
  Shape counts() const;
  // About how many turns there are, in sizes alone.
  Dim typical_turns() const;
  // Whether that is the product of the extents.
  bool is_exact() const;

  // Has `body` stand for the innermost loop's, and `variable` for its own, over all its extent.
  void coarsen(const Dim& variable, const loops::Block& body);

  // How many turns there are. It may emit code.
  Dim emit_turns(GroupEmitter& out) const;
  // Gives the loops' variables the values that they have on turn `number`, and runs what lies
  // between the loops, and then `inner`.
  void emit_turn(GroupEmitter& out, const Dim& number, const std::function<void()>& inner) const;
  void emit_turn(GroupEmitter& out, const Dim& number) const {
    emit_turn(out, number, [&] { out.append(body()); });
  }

 private:
  // A loop or a condition, and the block that it ends.
  struct Level {
    const loops::Block* block;
    const loops::Instruction* owner;
    Dim count = 1;
    std::optional<Dim> coarse{};
  };

  std::vector<Level> levels_;
  const loops::Block* body_;
};

}  // namespace plait::codegen::gpu
