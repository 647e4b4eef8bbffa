// A graph on some devices, compiled once for all sizes. An extent that turns out to broadcast as 1
// compiles one more variant, since the kernels otherwise take it that extents match. A size that
// depends on data never does.
#pragma once

#include <atomic>
#include <map>
#include <memory>
#include <mutex>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "plait/runtime/instance.h"
#include "plait/runtime/recent.h"
#include "plait/runtime/requirements.h"
#include "plait/runtime/session.h"

namespace plait {

// Thread-safe, and without state of its own, so sessions share it.
class Program {
 public:
  // Nothing else may add to `graph`. `symbols` are its named dimensions.
  Program(GraphPtr graph, std::vector<std::string> symbols, const std::vector<std::string>& devices,
          const SessionOptions& options);

  const Graph& graph() const { return *graph_; }
  int threads() const { return threads_; }
  int64_t compilations() const;

  // The variant in which nothing named broadcasts.
  std::shared_ptr<const Executable> usual_variant() {
    return variant(std::vector<bool>(requirements_->on_inputs().size())).executable;
  }
  // `values` has one for each symbol. Throws if the graph cannot take them.
  std::shared_ptr<const Instance> instance(const Ints& values);
  Sizes sizes(const Ints& values) const;

  // As `run_bound` on `instance(values)`, for a graph without variables and outputs that are all
  // undefined. It costs far less when the sizes are new, since as a rule it makes no instance.
  void run(std::span<const int64_t> values, std::span<const Tensor> inputs,
           std::span<Tensor> outputs);
  // The same on contiguous inputs that start at `addresses`, for a graph that requires nothing of
  // its sizes.
  void run_at(std::span<const int64_t> values, std::span<std::byte* const> addresses,
              std::span<Tensor> outputs);

 private:
  // Of each requirement, whether it holds only because an extent is 1. With none, the variant
  // assumes nothing of the sizes.
  using Broadcasts = std::optional<std::vector<bool>>;

  struct Variant {
    std::shared_ptr<const Executable> executable;
    std::shared_ptr<const SegmentedPlan> segments;  // Null unless the plan measures.
    // Substituting an equal extent can change a value, as it does n // m once m is n and both are
    // 0. Unless these hold, the kernels would run on tensors of other sizes than the caller's.
    std::vector<Requirement> same_ports;
  };

  // The usual variant as segments, and when it serves.
  struct Shortcut {
    std::shared_ptr<const SegmentedPlan> segments;
    std::vector<Condition> conditions;
  };

  const Variant& variant(const Broadcasts& broadcasts);
  std::vector<Requirement> compare_ports(const passes::Plan& plan) const;
  const Shortcut& shortcut();

  GraphPtr graph_;
  std::vector<std::string> symbols_;
  std::vector<passes::Target> targets_;
  int threads_;
  bool require_inplace_;
  Precision precision_;
  Checks checks_;
  std::shared_ptr<const SourceRequirements> requirements_;

  mutable std::mutex compiling_;
  std::map<Broadcasts, Variant> variants_;
  Recent<std::vector<int64_t>, const Instance> instances_;
  std::unique_ptr<const Shortcut> owned_shortcut_;
  std::atomic<const Shortcut*> shortcut_ = nullptr;
};

}  // namespace plait
