// Where the code of a sliced loop goes, and which of the plain loop's turns it covers.
#pragma once

#include <functional>
#include <optional>
#include <string>
#include <unordered_map>
#include <utility>
#include <vector>

#include "plait/codegen/formula.h"
#include "plait/codegen/interior.h"
#include "plait/codegen/loop_facts.h"
#include "plait/graph/loops/arithmetic.h"

namespace plait::codegen::bits {

using formula::Number;
using loops::Block;
using loops::Instruction;
using loops::Opcode;
using loops::Register;
using loops::ScalarOp;

inline constexpr DType kWord = DType::kUInt32;
inline constexpr int kLanes = 32;  // A *lane* is one bit of a word, and one turn of the plain loop.

// Thrown where a loop cannot be sliced.
struct Obstacle {
  std::string reason;
};

// Emits into a stack of open blocks. What has no effect is folded, emitted once, and put in the
// outermost block that has its operands.
class Nest : public loops::Emitter {
 public:
  explicit Nest(loops::Kernel& kernel) : Emitter(kernel), scopes_(1) {}

  Register emit(Instruction instruction) override;
  Number number(Register value) { return {this, value}; }
  Number number(const Dim& value) { return number(index(value)); }
  Number word(uint32_t bits) { return number(constant(bits, kWord)); }
  // Puts it in the present block, as it is.
  void append(Instruction instruction) { append(scopes_.size() - 1, std::move(instruction)); }
  // A load that may be moved and shared as arithmetic is.
  Register steady_load(int buffer, const Dim& position, Register mask);
  // Whether `position` lies within the buffer. It takes nothing on trust from algebra.
  Number is_inside(int buffer, const Dim& position);
  Register load_if_inside(int buffer, const Dim& position) {
    return steady_load(buffer, position, is_inside(buffer, position).reg);
  }
  // The same value, but what uses it stays in the present block.
  Register pinned(Register value);
  std::optional<loops::Bits> constant_in(Register value) const;

  // A new variable, which no other in the kernel is named as.
  Dim variable(const Dim& extent);
  // A variable that holds `value`, which lies in [0, extent).
  Dim bind(Register value, const Dim& extent);
  // An `int64` of either sign.
  Dim bind(Register value);

  // `variable`, if it is one, belongs to the new block.
  Block collect(const std::function<void()>& fill, const Dim& variable = 0);
  void when(Register condition, const std::function<void()>& body);
  Block finish() { return std::move(scopes_.front().block); }
  // Whether the outermost block knows it.
  bool is_early(Register value) const { return depth_of(value) == 0; }
  bool is_early(const Dim& dim) const { return depth_of(dim) == 0; }

 private:
  struct Scope {
    Block block;
    std::unordered_multimap<size_t, size_t> shared;  // Positions, by hash.
  };

  size_t depth_of(Register value) const;
  size_t depth_of(const Dim& dim) const;
  Register fold(const Instruction& instruction);
  const Instruction& share(Instruction instruction);
  const Instruction& append(size_t depth, Instruction instruction);

  std::vector<Scope> scopes_;
  std::unordered_map<int, size_t> register_depths_;
  std::unordered_map<std::string, size_t> variable_depths_;
  std::unordered_map<int, loops::Bits> constants_;
};

// The 32 turns in hand, as one copy of the sliced body sees them.
//
// The copy for the *interior* of a loop may put conditions on the words that it runs, and is
// quicker for them. Its nest's outermost block runs once, before all those words. The copy for the
// *edges* takes any word, and its outermost block is that word's.
struct Turns {
  // The interior keeps to the turns from `low` up to `high`.
  void restrict_to(Number low, Number high);
  // It is empty unless `condition` holds.
  void require(Number condition);

  Nest& out;
  Dim counter;                   // The plain loop's variable.
  Dim first;                     // Its value in lane 0, which may be negative.
  Interior* interior = nullptr;  // Set for the interior. It gathers the tests that are assumed.
  Number begin{}, end{};         // Of the interior, as `int64` values of the counter.
  Dim probe{};                   // A turn whose pieces the interior keeps to.
  bool restricted = false;
  bool is_bent = false;  // It keeps to a piece of some index, so only the run tells where it lies.
};

// The lanes from `lane` on. That is an integer of any value.
Number lanes_from(Number lane);
// The number of the lowest bit that is set, as a `uint32`.
Number lowest_lane(Number word);
Number count_lanes(Number word);
Number reverse_lanes(Number word);
inline Number any_lane(Number word) { return apply(ScalarOp::kNotEqual, word, 0); }

}  // namespace plait::codegen::bits
