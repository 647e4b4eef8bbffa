// Packing blocks of memory whose sizes and lifetimes are known.
//
// A layout is just an order. Each block is dropped in turn onto those before it that are live with
// it, so any order is valid at any sizes, and for given sizes some order is the best layout there
// is.
#pragma once

#include <span>
#include <vector>

#include "plait/passes/plan.h"

namespace plait::passes {

struct Block {
  int buffer;
  int first, last;  // The steps during which it is live.
  double bytes;
};

// Calls `visit` with each temporary buffer that `step` touches, perhaps more than once.
template <typename Visit>
void for_each_temporary(const Plan& plan, const Step& step, Visit visit) {
  for (const std::vector<int>* values : {&step.inputs, &step.outputs}) {
    for (const int value : *values) {
      const int buffer = plan.values[value].buffer;
      if (plan.buffers[buffer].kind == Buffer::Kind::kTemporary) visit(buffer);
    }
  }
  for (const int arena : step.arenas) visit(arena);
}

// The bytes that are live during each of `steps` steps. No layout is lower than the most of these.
std::vector<double> load_of(std::span<const Block> blocks, size_t steps);

// The blocks, which must be sorted by `first`, in an order that stacks low. Takes near-linear time.
std::vector<Block> pack(std::span<const Block> blocks);

// For each block, the earlier ones that it lies directly on at some step, as positions in `blocks`.
// There are at most three for each block on average.
std::vector<std::vector<int>> supports_of(std::span<const Block> blocks);

}  // namespace plait::passes
