// The instructions that move values between lanes, and what tidies a widened body.
#pragma once

#include <vector>

#include "plait/graph/loops/emitter.h"

namespace plait::codegen {

// A value that already has the lanes is left as it is.
loops::Register splat(loops::Emitter& out, loops::Register value, int lanes);
loops::Register lane_ids(loops::Emitter& out, DType dtype, int lanes);
loops::Register reduce_lanes(loops::Emitter& out, loops::ScalarOp op, loops::Register value);
loops::Register interleave(loops::Emitter& out, std::vector<loops::Register> values);
loops::Register every_nth(loops::Emitter& out, loops::Register value, int first, int step);
loops::Register load_lanes(loops::Emitter& out, int buffer, const Dim& index, int lanes,
                           loops::Register mask = {});

// In these, a mask that is not defined is true, and a scalar holds for every lane.
loops::Register both(loops::Emitter& out, loops::Register a, loops::Register b);
loops::Register any_lane(loops::Emitter& out, loops::Register mask);

// Removes what only computes a value that nothing in `block` uses.
void drop_unused(loops::Block& block);

}  // namespace plait::codegen
