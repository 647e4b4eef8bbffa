// The memory that a plan which measures nothing takes at particular sizes.
#pragma once

#include <cstdint>
#include <vector>

#include "plait/passes/plan.h"

namespace plait {

struct Footprint {
  // Throws if a tensor of the plan would be too large.
  Footprint(const passes::Plan& plan, const Sizes& sizes);

  // What temporaries take during each step. A body counts at its own peak.
  std::vector<int64_t> live_bytes(const passes::Plan& plan) const;

  std::vector<int64_t> bytes;  // By buffer.
  passes::Arena arena;
  std::vector<std::vector<Footprint>> bodies;  // By step.
};

// Of each body of `step`.
std::vector<Footprint> measure_bodies(const passes::Step& step, const Sizes& sizes);
// The largest of their arenas in `memory`.
int64_t largest_arena(const std::vector<Footprint>& bodies, int memory);
// The most that is live at once within any of those.
int64_t peak_of(const passes::Step& step, const std::vector<Footprint>& bodies);

// `type` at `sizes`. Throws if no tensor can have that type.
TensorType concrete_type(const TensorType& type, const Sizes& sizes);

}  // namespace plait
