#include "plait/runtime/executable.h"

#include <utility>

#include "plait/graph/inference.h"
#include "plait/graph/op.h"

namespace plait {

std::string NodeSummary::describe() const {
  return with_origin(provenance.origin, provenance.source->function_name());
}

Executable::Executable(passes::Plan plan, std::vector<passes::Target> targets, int threads)
    : plan_(std::move(plan)), targets_(std::move(targets)), threads_(threads) {
  find_kernel_steps(plan_);
  for (size_t device = 0; device < targets_.size(); ++device) compile(device);
  for (passes::Step* step : kernel_steps_) {
    std::vector<NodeSummary>& nodes = kernels_.at(step).nodes;
    for (const Node& node : step->region->nodes()) nodes.push_back({node.op, node});
    step->region = nullptr;
    step->loops.reset();
  }
}

void Executable::find_kernel_steps(passes::Plan& plan) {
  for (passes::Step& step : plan.steps) {
    if (step.control == Control::kNone) kernel_steps_.push_back(&step);
    for (passes::Plan& body : step.bodies) find_kernel_steps(body);
  }
}

void Executable::compile(size_t device) {
  std::vector<const passes::Step*> steps;
  std::vector<KernelSource> sources;
  for (const passes::Step* step : kernel_steps_) {
    if (std::cmp_not_equal(step->device, device)) continue;
    steps.push_back(step);
    sources.push_back({step->region.get(), step->loops ? &*step->loops : nullptr});
  }
  if (sources.empty()) return;
  std::vector<std::unique_ptr<CompiledKernel>> compiled =
      targets_[device].device->compile(sources, threads_);
  for (size_t i = 0; i < steps.size(); ++i) kernels_[steps[i]].code = std::move(compiled.at(i));
}

}  // namespace plait
