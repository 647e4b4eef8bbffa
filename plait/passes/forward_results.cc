#include <algorithm>
#include <climits>
#include <utility>

#include "plait/codegen/hazards.h"
#include "plait/graph/region.h"
#include "plait/passes/lower.h"

namespace plait::passes {
namespace {

bool only_moves_elements(const Graph& region) {
  return std::ranges::all_of(region.nodes(), [](const Node& node) {
    return node.op->view_map() ||
           (node.op->is_internal() && (node.op->cost() == Cost::kFree || node.op->ends_kernel()));
  });
}

// A `Dim` of the step's region, in the graph's dimensions.
Dim in_graph(const Dim& dim, const Step& step) {
  return dim.substitute([&](const Dim& atom) -> std::optional<Dim> {
    for (size_t i = 0; i < step.sizes.size(); ++i) {
      if (atom == size_symbol(i)) return step.sizes[i];
    }
    return std::nullopt;
  });
}

}  // namespace

void forward_results(Plan& plan) {
  std::vector<int> uses(plan.values.size());
  std::vector<int> maker(plan.values.size(), -1);
  std::vector<int> overwritten_at(plan.values.size(), INT_MAX);
  const int count = static_cast<int>(plan.steps.size());
  for (int position = 0; position < count; ++position) {
    const Step& step = plan.steps[position];
    for (const int input : step.inputs) ++uses[input];
    for (size_t i = 0; i < step.outputs.size(); ++i) {
      if (step.overwrites[i] >= 0) {
        overwritten_at[step.overwrites[i]] = position;
      } else if (is_plain_kernel(step) && !step.forced && step.provenance.sequence == 0) {
        maker[step.outputs[i]] = position;
      }
    }
  }
  for (const int result : plan.results) ++uses[result];

  std::vector<bool> moved(count);
  for (int position = 0; position < count; ++position) {
    Step& copy = plan.steps[position];
    if (!copy.loops || copy.is_library() || copy.own_loops || copy.overwrites.front() < 0 ||
        !only_moves_elements(*copy.region))
      continue;
    const std::optional<codegen::Shift> shift = codegen::find_shift(*copy.loops);
    if (!shift) continue;
    const int source = copy.inputs[shift->input];
    const TensorType& type = plan.values[source].type;
    if (maker[source] < 0 || uses[source] != 1 || source == copy.overwrites.front() ||
        type.shape.numel() != copy.turns || type.dtype.shares_words())
      continue;
    Step& step = plan.steps[maker[source]];
    if (std::ranges::any_of(step.inputs,
                            [&](int input) { return overwritten_at[input] <= position; }))
      continue;
    const Step::Window window{in_graph(shift->offset, copy) * type.dtype.bytes(), type.nbytes()};
    // This follows from the copy's own bounds. An empty window may start anywhere.
    const Dim& room = plan.buffers[plan.values[copy.outputs.front()].buffer].bytes;
    const Dim any = min(window.bytes, 1);
    plan.requirements.push_back({Requirement::Relation::kAtMost, 0, any * window.offset});
    plan.requirements.push_back(
        {Requirement::Relation::kAtMost, any * (window.offset + window.bytes), room});
    step.window = window;
    step.outputs = copy.outputs;
    step.overwrites = copy.overwrites;
    step.provenance.sequence = copy.provenance.sequence;
    copy = std::move(step);
    moved[maker[source]] = true;
  }
  std::vector<Step> steps;
  for (int position = 0; position < count; ++position) {
    if (!moved[position]) steps.push_back(std::move(plan.steps[position]));
  }
  plan.steps = std::move(steps);
}

}  // namespace plait::passes
