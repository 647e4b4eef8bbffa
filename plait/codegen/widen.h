// Rewrites the body of a loop to run several iterations at once, one in each lane.
//
// What does not depend on the loop's variable stays scalar. Inner loops stay loops, so the same
// code widens an innermost loop or one around a reduction. A condition that varies becomes a mask,
// and a loop that lanes leave at different times goes on while any is left.
#pragma once

#include <map>
#include <optional>

#include "plait/codegen/lane_values.h"
#include "plait/codegen/variation.h"
#include "plait/graph/loops/emitter.h"

namespace plait::codegen {

// Which iterations a widened body runs, counted from its loop's variable.
struct Lanes {
  int count;
  // If defined, tells which are live. The first always is.
  loops::Register mask{};
  // If set, the upper half starts this far on, so that it overlaps the lower. That covers any
  // number of iterations above a half with no mask. Every load of a lane precedes the stores that
  // follow it in any lane, so an iteration that runs twice stores one value twice. The body must
  // have no other effect, and no mask.
  std::optional<Dim> upper_half{};
};

// `totals` maps the id of each outer local that the body accumulates into to a local with as many
// lanes that stands in for it. The body makes no call, and its inner loops begin alike in all
// lanes. The kernel may gain private buffers.
void widen_body(loops::BlockEmitter& out, const loops::Instruction& loop,
                const Variation& variation, const Lanes& lanes,
                const std::map<int, loops::Register>& totals);

}  // namespace plait::codegen
