// Follows the steps with the sizes that are still to be measured, and a count of the host's waits.
#include <unordered_set>
#include <vector>

#include "plait/passes/check_plan.h"

namespace plait::passes {
namespace {

using Names = std::unordered_set<Dim>;

void add_names(const Dim& dim, Names& names) {
  for (const Dim& symbol : dim.symbols()) names.insert(symbol);
}

// Adds the names that running `step` evaluates. Tells whether the host must run its bodies.
bool add_needs(const Plan& plan, const Step& step, Names& names) {
  for (const Dim& size : step.sizes) add_names(size, names);
  add_names(step.turns, names);
  if (step.window) {
    add_names(step.window->offset, names);
    add_names(step.window->bytes, names);
  }
  for (const std::vector<int>* values : {&step.inputs, &step.outputs}) {
    for (const int value : *values) add_names(plan.buffers[plan.values[value].buffer].bytes, names);
  }
  bool waits = false;
  for (const Plan& body : step.bodies) {
    Names within;
    waits = waits || body.checks_itself;
    for (const Requirement& requirement : body.requirements) {
      add_names(requirement.left, within);
      add_names(requirement.right, within);
    }
    for (const Step& inner : body.steps) waits = add_needs(body, inner, within) || waits;
    for (const TensorType& type : body.dynamic_types) {
      for (const Dim& extent : type.shape) add_names(extent, within);
    }
    for (const Step& inner : body.steps) {
      if (!inner.measures) continue;
      within.erase(*inner.measures);
      waits = true;
    }
    names.merge(within);
  }
  return waits;
}

void check_measure(const Plan& plan, const Step& step) {
  const Atom* name = step.measures->atom();
  PLAIT_CHECK(name != nullptr && name->kind == Atom::Kind::kSize, "a step measures ",
              *step.measures, ", which is no name");
  PLAIT_CHECK(step.control == Control::kNone && step.turns == 1 && !step.window &&
                  step.outputs.size() == 1 &&
                  plan.values[step.outputs[0]].type.dtype == DType::kInt64 &&
                  plan.buffers[plan.values[step.outputs[0]].buffer].bytes == sizeof(int64_t),
              "the step that measures ", *step.measures, " does not give one int64");
}

}  // namespace

void check_cuts(const Plan& plan) {
  Names unknown;
  for (const Step& step : plan.steps) {
    if (!step.measures) continue;
    check_measure(plan, step);
    PLAIT_CHECK(unknown.insert(*step.measures).second, *step.measures, " is measured twice");
  }

  // By buffer, how many cuts come before the steps that touch it.
  std::vector<int> cuts_before(plan.buffers.size(), -1);
  int cuts = 0;
  for (size_t i = 0; i < plan.steps.size(); ++i) {
    const Step& step = plan.steps[i];
    Names needed;
    const bool waits_within = add_needs(plan, step, needed);
    for (const Dim& name : needed)
      PLAIT_CHECK(!unknown.contains(name), "step ", i, " needs ", name, " before it is measured");
    const auto touch = [&](int id) {
      const Buffer& buffer = plan.buffers[id];
      if (buffer.kind != Buffer::Kind::kTemporary || buffer.held) return;
      PLAIT_CHECK(!waits_within && (cuts_before[id] < 0 || cuts_before[id] == cuts), "buffer ", id,
                  " is in an arena, but step ", i, " uses it across a cut");
      cuts_before[id] = cuts;
    };
    for (const int value : step.inputs) touch(plan.values[value].buffer);
    for (const int value : step.outputs) touch(plan.values[value].buffer);
    for (const int arena : step.arenas) touch(arena);
    if (step.measures) unknown.erase(*step.measures);
    if (step.measures || waits_within) ++cuts;
  }
  for (const int id : plan.arena) {
    PLAIT_CHECK(!plan.buffers[id].held, "buffer ", id, " is both held and in an arena");
    for (const int lower : plan.buffers[id].below) {
      PLAIT_CHECK(cuts == 0 || cuts_before[lower] == cuts_before[id], "buffer ", id,
                  " lies on buffer ", lower, ", which is in another arena");
    }
  }
}

}  // namespace plait::passes
