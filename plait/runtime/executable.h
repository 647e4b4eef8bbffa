// A plan with its kernels compiled, those of its bodies too. It serves all sizes.
#pragma once

#include <memory>
#include <span>
#include <string>
#include <unordered_map>
#include <vector>

#include "plait/passes/plan.h"

namespace plait {

// What is kept of a node of a step's region, whose weights the device has taken.
struct NodeSummary {
  // "model.py:14: index_select".
  std::string describe() const;

  const OpDef* op;
  Provenance provenance;
};

class Executable {
 public:
  struct Kernel {
    std::unique_ptr<CompiledKernel> code;
    std::vector<NodeSummary> nodes;
  };

  Executable(passes::Plan plan, std::vector<passes::Target> targets, int threads);
  Executable(const Executable&) = delete;
  Executable& operator=(const Executable&) = delete;

  // Its steps no longer have regions or loops.
  const passes::Plan& plan() const { return plan_; }
  const std::vector<passes::Target>& targets() const { return targets_; }
  int threads() const { return threads_; }

  // Every step that is not control flow, at any depth.
  const std::vector<passes::Step*>& kernel_steps() const { return kernel_steps_; }
  const passes::Target& target(const passes::Step& step) const { return targets_[step.device]; }
  const Kernel& kernel(const passes::Step& step) const { return kernels_.at(&step); }

 private:
  void find_kernel_steps(passes::Plan& plan);
  void compile(std::span<passes::Step* const> steps);

  passes::Plan plan_;
  std::vector<passes::Target> targets_;
  int threads_;
  std::vector<passes::Step*> kernel_steps_;
  std::unordered_map<const passes::Step*, Kernel> kernels_;
};

}  // namespace plait
