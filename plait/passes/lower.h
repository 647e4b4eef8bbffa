// From groups to a plan, and the passes over plans that make them work in place.
#pragma once

#include <functional>
#include <vector>

#include "plait/graph/data_sizes.h"
#include "plait/passes/plan.h"

namespace plait::passes {

// Gives each group a step with a portable kernel, and each stored value a buffer: its own, unless
// its op overwrites another.
Plan lower(const Graph& graph, const std::vector<Group>& groups);

// Gives each step of control flow its bodies. `plan` is what `lower` made of `groups`, and `found`
// is of the whole program.
using CompileBody = std::function<Plan(Body)>;
void plan_bodies(Plan& plan, const std::vector<Group>& groups, const FoundSizes& found,
                 const CompileBody& compile_body);

// Gives each buffer a memory, and adds a transfer wherever a step needs a value in another. Bodies
// too.
void add_transfers(Plan& plan, Targets targets);

// Gives each step of control flow the arenas of its bodies, which have been placed, and gives the
// plan their requirements.
void adopt_bodies(Plan& plan, const FoundSizes& found);

// Null unless some kernel reads elements that it also overwrites. Then gives the graph with what
// those kernels read stored first. `plan` is what `lower` made of `groups`.
GraphPtr separate_hazards(const Graph& graph, const std::vector<Group>& groups, const Plan& plan);

// Whether the step is a kernel or a transfer with one output, which the passes below may put
// elsewhere.
inline bool is_plain_kernel(const Step& step) {
  return step.control == Control::kNone && step.outputs.size() == 1 && !step.measures &&
         !step.own_loops;
}

// Where a step only copies another's result into part of a buffer, has that step write it there.
void forward_results(Plan& plan);

// Has each step that can do so take over the buffer of an input that nothing reads later.
void reuse_memory(Plan& plan);

// `compile`, but for checking the plan and scheduling its kernels for their devices.
Plan plan_portable(const Graph& graph, Targets targets, const CompileOptions& options = {});

}  // namespace plait::passes
