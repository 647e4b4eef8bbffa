// Rewrites the body of a loop to run several iterations at once, one in each lane.
//
// What does not depend on the loop's variable stays scalar. Inner loops stay loops, so the same
// code widens an innermost loop or one around a reduction; a condition that varies becomes a mask.
#pragma once

#include <map>

#include "plait/graph/loops/emitter.h"

namespace plait::codegen {

// Emits `loop`'s body for the iterations from its variable on. `mask`, if defined, tells which
// lanes are live, and the first always is. `totals` maps the id of each outer local that the body
// accumulates into to a local of `lanes` lanes that stands in for it.
void widen_body(loops::BlockEmitter& out, const loops::Instruction& loop, int lanes,
                loops::Register mask, const std::map<int, loops::Register>& totals);

loops::Register splat(loops::Emitter& out, loops::Register value, int lanes);
loops::Register lane_ids(loops::Emitter& out, DType dtype, int lanes);
loops::Register reduce_lanes(loops::Emitter& out, loops::ScalarOp op, loops::Register value);

}  // namespace plait::codegen
