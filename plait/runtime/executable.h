// A plan with its kernels compiled, those of its bodies too. It serves all sizes.
#pragma once

#include <memory>
#include <span>
#include <string>
#include <unordered_map>
#include <vector>

#include "plait/core/formula.h"
#include "plait/passes/plan.h"
#include "plait/runtime/memory.h"

namespace plait {

// The code that a node runs, or null.
lang::CodePtr code_of(const Attributes& attributes);

// What is kept of a node of a step's region, whose weights the device has taken.
struct NodeSummary {
  // "model.py:14: index_select".
  std::string describe() const;

  const OpDef* op;
  Provenance provenance;
  lang::CodePtr code;
};

class Executable {
 public:
  struct Kernel {
    std::unique_ptr<CompiledKernel> code;
    std::vector<NodeSummary> nodes;
    std::shared_ptr<const Graph> region{};  // Without its weights. A profile counts its work.
    // As in its step.
    Formula turns{}, window_offset{}, window_bytes{};
    std::vector<Formula> sizes{};
    const lang::Code* user_code = nullptr;  // Of the last of its nodes to have any.
    // On a device with memory of its own, these decide when the host must wait.
    bool may_fault = false;
    bool may_warn = false;
    bool may_speak = false;  // Print, or end the run with a report.
    bool may_not_end = false;
  };

  // `symbols` are the named dimensions that the inputs give.
  Executable(passes::Plan plan, std::vector<passes::Target> targets, int threads,
             std::span<const std::string> symbols = {}, Precision precision = Precision::kFull);
  Executable(const Executable&) = delete;
  Executable& operator=(const Executable&) = delete;

  // Its steps no longer have regions or loops, and its constants lie where they are used.
  const passes::Plan& plan() const { return plan_; }
  const std::vector<passes::Target>& targets() const { return targets_; }
  int threads() const { return threads_; }

  // By the plan's number for it.
  const Memory& memory(int number) const { return memories_[number]; }
  size_t memory_count() const { return memories_.size(); }
  bool is_host_only() const { return is_host_only_; }
  // Where a run must be given these, as `Storage::device` names it.
  const std::string& input_memory(size_t position) const { return *input_memories_[position]; }
  const std::string& variable_memory(size_t position) const {
    return *variable_memories_[position];
  }
  const std::string& result_memory(size_t position) const { return *result_memories_[position]; }

  // A run keeps its sizes in an array, in this order: the symbols, and then those that it measures.
  const std::vector<std::string>& size_names() const { return size_names_; }
  std::span<const std::string> symbols() const {
    return std::span(size_names_).first(symbol_count_);
  }
  size_t size_position(const std::string& name) const;
  Formula formula(const Dim& dim) const;
  // Leaves out those that are negative, which stands for not known.
  Sizes named(std::span<const int64_t> sizes) const;

  // Every kernel, at any depth.
  const std::vector<passes::Step*>& kernel_steps() const { return kernel_steps_; }
  const passes::Target& target(const passes::Step& step) const { return targets_[step.device]; }
  const Kernel& kernel(const passes::Step& step) const { return kernels_.at(&step); }

 private:
  void add_size(const std::string& name);
  void find_memories();
  void find_kernel_steps(passes::Plan& plan);
  void compile(std::span<passes::Step* const> steps, Precision precision);

  passes::Plan plan_;
  std::vector<passes::Target> targets_;
  int threads_;
  std::vector<Memory> memories_;
  bool is_host_only_ = true;
  std::vector<const std::string*> input_memories_, variable_memories_, result_memories_;
  size_t symbol_count_;
  std::vector<std::string> size_names_;
  std::unordered_map<std::string, size_t> size_positions_;
  std::vector<passes::Step*> kernel_steps_;
  std::unordered_map<const passes::Step*, Kernel> kernels_;
};

}  // namespace plait
