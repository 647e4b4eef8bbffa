// The turns of a loop in which some tests have their usual outcomes.
//
// A test is two inequalities. One that is affine in the loop's variable bounds that variable, and
// one without it holds for all turns or none. An inner loop's variable is replaced by its worse
// end. Any choice of tests is correct, so guesses about sizes decide only which are worth assuming.
#pragma once

#include <optional>
#include <span>
#include <vector>

#include "plait/codegen/loop_facts.h"

namespace plait::codegen {

class Interior {
 public:
  // The turns that are at least each of `lower` and below each of `upper`, provided that none of
  // `provided` is negative.
  struct Limits {
    std::vector<Dim> lower, upper, provided;
  };

  // `outer` has the loops around it. No limit will hold a variable that is `barred`.
  Interior(const loops::Instruction& loop, std::span<const loops::Instruction* const> outer,
           const Names& barred);

  // Shrinks to the turns in which a `kWithin` has the outcome that this gives, if that is most.
  // `inner` has the loops between the two.
  std::optional<bool> assume(const loops::Instruction& test,
                             std::span<const loops::Instruction* const> inner);

  bool assumes_anything() const { return assumes_anything_; }
  const Limits& limits() const { return limits_; }

 private:
  using Loops = std::span<const loops::Instruction* const>;

  std::optional<bool> decide(const loops::Instruction& test, Loops inner);
  // Conditions that make `slack` at least 0 in all turns of the inner loops.
  bool eliminate(Dim slack, Loops inner, std::vector<Dim>& conditions) const;
  bool holds_data(const Dim& dim) const;
  bool is_usual(const Dim& slack, const Dim& extent, Loops inner) const;
  bool require(const std::vector<Dim>& conditions);

  const loops::Instruction& loop_;
  std::vector<const loops::Instruction*> nest_;  // The outer loops, and then this one.
  Names unknown_;                                // Variables that no limit may hold.
  Limits limits_;
  bool assumes_anything_ = false;
};

}  // namespace plait::codegen
