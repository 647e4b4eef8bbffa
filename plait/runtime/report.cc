#include "plait/runtime/report.h"

#include <algorithm>

namespace plait {
namespace {

// With one turn of each loop, and the branch that copies more.
int64_t expected_forced_bytes(const passes::Plan& plan, const Footprint& footprint) {
  int64_t total = 0;
  for (size_t i = 0; i < plan.steps.size(); ++i) {
    const passes::Step& step = plan.steps[i];
    int64_t within = 0;
    for (size_t body = 0; body < step.bodies.size(); ++body) {
      const int64_t bytes = expected_forced_bytes(step.bodies[body], footprint.bodies[i][body]);
      within = step.control == Control::kConditional ? std::max(within, bytes) : within + bytes;
    }
    total += footprint.forced_bytes[i] + within;
  }
  return total;
}

}  // namespace

Report make_report(const Executable& executable, const LastRun& last) {
  Report report{.kernels = std::ssize(executable.kernel_steps()), .op_by_op = last.op_by_op};
  for (const passes::Step* step : executable.kernel_steps())
    report.devices[executable.target(*step).name] += std::ssize(executable.kernel(*step).nodes);
  if (last.instance == nullptr) return report;
  const Footprint& footprint = last.instance->footprint();
  report.arena_bytes = footprint.arena.bytes;
  report.live_bytes = footprint.peak_bytes(executable.plan());
  report.copied_bytes =
      last.copies ? last.copies->total() : expected_forced_bytes(executable.plan(), footprint);
  return report;
}

}  // namespace plait
