#include "plait/runtime/executable.h"

#include <algorithm>
#include <utility>

#include "plait/graph/inference.h"
#include "plait/graph/op.h"

namespace plait {
namespace {

// A device packs the weights of the regions that it compiles. Given a few at a time, it never holds
// many of them in both forms.
constexpr int64_t kWeightBytesAtOnce = int64_t{4} << 20;

int64_t weight_bytes(const passes::Step& step) {
  int64_t bytes = 0;
  for (const Value* constant : step.region->constants()) bytes += constant->type.nbytes().value();
  return bytes;
}

}  // namespace

std::string NodeSummary::describe() const {
  return with_origin(provenance.origin, provenance.source->function_name());
}

Executable::Executable(passes::Plan plan, std::vector<passes::Target> targets, int threads)
    : plan_(std::move(plan)), targets_(std::move(targets)), threads_(threads) {
  find_kernel_steps(plan_);
  // Generated kernels come first, and so together, for they compile in parallel.
  std::vector<passes::Step*> order = kernel_steps_;
  std::ranges::stable_sort(
      order, {}, [](const passes::Step* step) { return std::pair(step->device, !step->loops); });
  for (std::span<passes::Step*> rest = order; !rest.empty();) {
    size_t count = 0;
    int64_t bytes = 0;
    while (count < rest.size() && rest[count]->device == rest[0]->device &&
           bytes < kWeightBytesAtOnce) {
      bytes += weight_bytes(*rest[count++]);
    }
    compile(rest.first(count));
    if (bytes >= kWeightBytesAtOnce) Storage::release_unused();
    rest = rest.subspan(count);
  }
}

void Executable::find_kernel_steps(passes::Plan& plan) {
  for (passes::Step& step : plan.steps) {
    if (step.control == Control::kNone) kernel_steps_.push_back(&step);
    for (passes::Plan& body : step.bodies) find_kernel_steps(body);
  }
}

void Executable::compile(std::span<passes::Step* const> steps) {
  std::vector<KernelSource> sources;
  for (const passes::Step* step : steps)
    sources.push_back({step->region.get(), step->loops ? &*step->loops : nullptr});
  std::vector<std::unique_ptr<CompiledKernel>> compiled =
      target(*steps.front()).device->compile(sources, threads_);
  for (size_t i = 0; i < steps.size(); ++i) {
    passes::Step& step = *steps[i];
    Kernel& kernel = kernels_[&step] = {std::move(compiled.at(i)), {}};
    for (const Node& node : step.region->nodes()) kernel.nodes.push_back({node.op, node});
    for (const Value* constant : step.region->constants())
      constant->data.storage()->release_pages();
    step.region = nullptr;
    step.loops.reset();
  }
}

}  // namespace plait
