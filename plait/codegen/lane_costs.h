// Estimates of how long scheduled code takes, in about a cycle's worth of instructions.
#pragma once

#include "plait/graph/loops/kernel.h"

namespace plait::codegen {

class LaneCosts {
 public:
  // In a user's kernel, bounds come from arguments and data, so they tell little unless static.
  LaneCosts(int vector_bytes, bool by_user) : vector_bytes_(vector_bytes), by_user_(by_user) {}

  double of(const loops::Block& block) const;
  // `body` is the cost of its body, which is not looked at.
  double of(const loops::Instruction& instruction, double body) const;
  // Of a loop that runs `lanes` of its turns at once, for the cost `body`.
  double of_loop(const loops::Instruction& loop, int lanes, double body) const;

 private:
  int vector_bytes_;
  bool by_user_;
};

}  // namespace plait::codegen
