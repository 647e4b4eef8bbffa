// A plan with its kernels compiled, and the same made ready for particular sizes.
#pragma once

#include <memory>
#include <span>
#include <string>
#include <vector>

#include "plait/passes/plan.h"

namespace plait {

// What is kept of a step's region, whose weights the device has taken.
struct NodeSummary {
  std::string op, function, origin;
};

class Executable {
 public:
  Executable(passes::Plan plan, std::vector<passes::Target> targets, int threads);

  // Its steps no longer have regions or loops.
  const passes::Plan& plan() const { return plan_; }
  const passes::Target& target(const passes::Step& step) const { return targets_[step.device]; }
  const std::vector<passes::Target>& targets() const { return targets_; }
  const std::vector<NodeSummary>& nodes(size_t step) const { return nodes_[step]; }
  const CompiledKernel& kernel(size_t step) const { return *kernels_[step]; }
  int threads() const { return threads_; }

 private:
  passes::Plan plan_;
  std::vector<passes::Target> targets_;
  int threads_;
  std::vector<std::unique_ptr<CompiledKernel>> kernels_;
  std::vector<std::vector<NodeSummary>> nodes_;
};

// A variable's value. The data never changes: a write makes a new one, with a new version.
struct VariableState {
  explicit VariableState(Tensor data);

  Tensor data;
  uint64_t version;
};

// Any number of threads may run one at once.
class Instance {
 public:
  Instance(std::shared_ptr<const Executable> executable, const Sizes& sizes);

  const Executable& executable() const { return *executable_; }
  const std::vector<TensorType>& result_types() const { return result_types_; }
  int64_t arena_bytes() const { return arena_bytes_; }
  int64_t live_bytes() const;

  // Every tensor is contiguous and of the right type, and no result overlaps any other tensor.
  // `guarded` is `SessionOptions::guard_buffers`.
  void run(std::span<const Tensor> inputs, std::span<const VariableState> variables,
           std::span<const Tensor> results, bool guarded) const;

 private:
  struct Launch {
    std::unique_ptr<PreparedKernel> kernel;  // Null if the step has nothing to write.
    Ints sizes;
  };

  void launch(size_t step, std::span<const PlaitBufferView> buffers, void* workspace) const;
  void launch_guarded(size_t step, std::span<const PlaitBufferView> buffers) const;

  std::shared_ptr<const Executable> executable_;
  Ints bytes_, offsets_;  // By buffer.
  std::vector<TensorType> result_types_;
  std::vector<Launch> launches_;
  int64_t arena_bytes_ = 0;
  size_t workspace_bytes_ = 0;
};

}  // namespace plait
