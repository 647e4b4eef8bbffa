// The memory that a plan takes at particular sizes.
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
  int64_t peak_bytes(const passes::Plan& plan) const;

  std::vector<int64_t> bytes;  // By buffer.
  passes::Arena arena;
  // By step.
  std::vector<int64_t> forced_bytes;  // What it copies because a write forces it to.
  std::vector<std::vector<Footprint>> bodies;
};

// `type` at `sizes`. Throws if no tensor can have that type.
TensorType concrete_type(const TensorType& type, const Sizes& sizes);

}  // namespace plait
