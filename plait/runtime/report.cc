#include "plait/runtime/report.h"

#include <algorithm>

namespace plait {
namespace {

using passes::Plan;
using passes::Step;

// `live` and `bodies` are by step. `around` is what is live besides.
void add_figures(std::span<const Step> steps, std::span<const int64_t> live,
                 std::span<const std::vector<Footprint>> bodies, int64_t around, Figures& figures) {
  for (size_t i = 0; i < steps.size(); ++i) {
    figures[&steps[i]].live_bytes = around + live[i];
    const int64_t outside = around + live[i] - peak_of(steps[i], bodies[i]);
    for (size_t body = 0; body < bodies[i].size(); ++body) {
      const Plan& plan = steps[i].bodies[body];
      const Footprint& footprint = bodies[i][body];
      add_figures(plan.steps, footprint.live_bytes(plan), footprint.bodies, outside, figures);
    }
  }
}

void add_copies(const Routine& routine, Figures& figures) {
  for (const auto& [step, bytes] : routine.forced_copies()) figures[step].forced_bytes = bytes;
  for (const auto& [step, bytes] : routine.transfers()) figures[step].transferred_bytes = bytes;
  for (const auto& [step, name] : routine.methods()) figures[step].gpu_method = name;
}

void add_visit(const Trace::Visit& visit, Figures& figures) {
  const Stage& stage = *visit.stage;
  const Segment& segment = *stage.segment;
  int64_t untouched = visit.held_bytes;
  for (size_t i = 0; i < segment.uses.size(); ++i) {
    if (segment.plan->buffers[segment.uses[i].buffer].held) untouched -= stage.bytes[i];
  }
  add_figures(segment.steps, stage.live_bytes(), stage.bodies, untouched, figures);
  add_copies(stage.routine, figures);
  if (segment.measures) figures[&segment.steps.back()].measured = visit.measured;
}

// With one turn of each loop, and the branch that copies more.
int64_t expected_bytes(const Plan& plan, const Figures& figures, int64_t StepFigures::* figure) {
  int64_t total = 0;
  for (const Step& step : plan.steps) {
    int64_t within = 0;
    for (const Plan& body : step.bodies) {
      const int64_t bytes = expected_bytes(body, figures, figure);
      within = step.control == Control::kConditional ? std::max(within, bytes) : within + bytes;
    }
    const auto found = figures.find(&step);
    total += (found == figures.end() ? 0 : found->second.*figure) + within;
  }
  return total;
}

}  // namespace

Figures figures_of(const LastRun& last) {
  Figures figures;
  if (last.instance == nullptr) return figures;
  if (const Footprint* footprint = last.instance->footprint()) {
    const Plan& plan = last.instance->executable().plan();
    add_figures(plan.steps, footprint->live_bytes(plan), footprint->bodies, 0, figures);
    add_copies(last.instance->routine(), figures);
  }
  for (const Trace::Visit& visit : last.trace.visits) {
    if (visit.stage != nullptr) add_visit(visit, figures);
  }
  return figures;
}

Report make_report(const Executable& executable, const LastRun& last) {
  Report report{.kernels = std::ssize(executable.kernel_steps()), .op_by_op = last.op_by_op};
  for (const passes::Step* step : executable.kernel_steps())
    report.devices[executable.target(*step).name] += std::ssize(executable.kernel(*step).nodes);
  if (last.instance == nullptr) return report;
  if (const Footprint* footprint = last.instance->footprint())
    report.arena_bytes = footprint->arena.bytes;
  for (const Trace::Visit& visit : last.trace.visits) {
    if (visit.stage == nullptr) continue;
    report.arena_bytes = std::max(report.arena_bytes, visit.held_bytes + visit.stage->arena.bytes);
  }
  const Figures figures = figures_of(last);
  for (const auto& [step, figure] : figures)
    report.live_bytes = std::max(report.live_bytes, figure.live_bytes);
  report.copied_bytes =
      last.copies ? last.copies->total()
                  : expected_bytes(executable.plan(), figures, &StepFigures::forced_bytes);
  report.transferred_bytes = last.trace.transferred_bytes.value_or(
      expected_bytes(executable.plan(), figures, &StepFigures::transferred_bytes));
  return report;
}

}  // namespace plait
