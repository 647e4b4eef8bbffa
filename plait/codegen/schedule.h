// From the portable level of the loop IR to the scheduled level, for a processor with vectors.
// Each step is a function of a kernel, and keeps its meaning up to the grouping of reductions.
#pragma once

#include <functional>

#include "plait/graph/loops/kernel.h"

namespace plait::codegen {

// All the steps below, in order, and then `expand_math`.
void schedule_for_vectors(loops::Kernel& kernel, int vector_bytes);

// Runs `schedule` on a parallel kernel whose loops have sizes for bounds, where they had values
// from before the loops. The device has the kernel measure those first.
void measuring_bounds(loops::Kernel& kernel, const std::function<void()>& schedule);
// Runs `schedule` on the kernel as it is when no axis that it gathers from is empty.
void assuming_nonempty(loops::Kernel& kernel, const std::function<void()>& schedule);
// Has an inner loop accumulate what it adds to one element, which it then updates once.
void privatize_inner_totals(loops::Kernel& kernel);
// Makes a load and a store of each atomic whose element no other turn touches.
void demote_atomics(loops::Kernel& kernel);
// Splits a loop whose variable is divided in addresses, and merges loops that walk memory as one.
// Afterwards inner loops are as long as they can be with addresses that are affine.
void reshape_loops(loops::Kernel& kernel);
// Turns the outer parallel loops into tasks of about equal work. They depend on the sizes alone,
// not on the thread count.
void distribute(loops::Kernel& kernel, int vector_bytes);
// Lets each thread have its own copy of an output that tasks scatter into.
void copy_targets(loops::Kernel& kernel);
// Accumulates what all turns add to one element. The tasks become a parallel loop, which
// `share_serial_loop` cuts into parts.
void privatize_totals(loops::Kernel& kernel);
// Adds long float sums in blocks, and the blocks in `wide`, so that the error stops growing.
void block_sums(loops::Kernel& kernel, DType wide = DType::kFloat64);
// Makes tasks of a kernel that has none, if it is one long reduction or a scatter of rows.
void share_serial_loop(loops::Kernel& kernel);
// Marks a user's serial loop as parallel if its turns are independent, so that it can take lanes.
void find_parallel_loops(loops::Kernel& kernel);
// Splits a loop into an interior, where the tests of its indices are known and fold away, and
// edges, which keep them.
void split_edges(loops::Kernel& kernel);
// Asks for what indices from data will pick a few turns later.
void prefetch_picks(loops::Kernel& kernel);
// In each nest, runs the loop for which that is cheapest in vector lanes.
void vectorize(loops::Kernel& kernel, int vector_bytes);

// Runs `loop` itself in lanes if it can be, in up to `chains` vectors side by side.
loops::Block run_in_lanes(loops::Kernel& kernel, const loops::Instruction& loop, int lanes,
                          int chains);
// The lanes that `vectorize` would give `loop` itself, or 1.
int preferred_lanes(loops::Kernel& kernel, const loops::Instruction& loop, int vector_bytes);

}  // namespace plait::codegen
