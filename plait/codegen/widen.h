// Rewrites the body of a loop to run several iterations at once, one in each lane.
//
// What does not depend on the loop's variable stays scalar. Inner loops stay loops, so the same
// code widens an innermost loop or one around a reduction; a condition that varies becomes a mask.
#pragma once

#include <map>
#include <optional>

#include "plait/graph/loops/emitter.h"

namespace plait::codegen {

// Which iterations a widened body runs, counted from its loop's variable.
struct Lanes {
  int count;
  // If defined, tells which are live. The first always is.
  loops::Register mask{};
  // If set, the upper half starts this far on, so that it overlaps the lower. That covers any
  // number of iterations above a half with no mask. Every load of a lane precedes the stores that
  // follow it in any lane, so an iteration that runs twice stores one value twice.
  std::optional<Dim> upper_half{};
};

// `totals` maps the id of each outer local that the body accumulates into to a local with as many
// lanes that stands in for it.
void widen_body(loops::BlockEmitter& out, const loops::Instruction& loop, const Lanes& lanes,
                const std::map<int, loops::Register>& totals);

loops::Register splat(loops::Emitter& out, loops::Register value, int lanes);
loops::Register lane_ids(loops::Emitter& out, DType dtype, int lanes);
loops::Register reduce_lanes(loops::Emitter& out, loops::ScalarOp op, loops::Register value);

}  // namespace plait::codegen
