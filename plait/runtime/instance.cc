#include "plait/runtime/instance.h"

#include <utility>

#include "plait/runtime/segments.h"

namespace plait {

Instance::Instance(std::shared_ptr<const Executable> executable, const Ints& sizes,
                   std::vector<TensorType> result_types, Checks checks)
    : executable_(std::move(executable)), result_types_(std::move(result_types)), checks_(checks) {
  const Sizes named = executable_->named(sizes);
  for (const Requirement& requirement : executable_->plan().requirements) {
    if (!requirement.holds(named)) fail_plan_requirement(requirement, named);
  }
  routine_.assemble(*executable_, footprint_.emplace(executable_->plan(), named), sizes, checks);
}

Instance::Instance(std::shared_ptr<const SegmentedPlan> segments, Ints sizes,
                   std::vector<TensorType> result_types, Checks checks)
    : executable_(segments, &segments->executable()),
      result_types_(std::move(result_types)),
      checks_(checks),
      segments_(std::move(segments)),
      sizes_(std::move(sizes)) {}

int64_t Instance::run(std::span<const Tensor> inputs, std::span<const VariableState> variables,
                      std::span<Tensor> results, Trace* trace) const {
  RunState state(*executable_, checks_, inputs, variables, results);
  if (trace != nullptr) state.profiler = trace->profiler;
  if (segments_ == nullptr) {
    for (size_t i = 0; i < results.size(); ++i) state.provide_result(i, result_types_[i]);
    routine_.run(state);
  } else {
    segments_->run(state, sizes_, trace);
  }
  if (trace != nullptr) trace->transferred_bytes = state.transferred_bytes;
  return state.copied_bytes;
}

}  // namespace plait
