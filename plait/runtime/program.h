// A graph on some devices, compiled once for all sizes. An extent that turns out to broadcast as 1
// compiles one more variant, since the kernels otherwise take it that extents match.
#pragma once

#include <map>
#include <memory>
#include <mutex>
#include <optional>
#include <string>
#include <vector>

#include "plait/runtime/instance.h"
#include "plait/runtime/recent.h"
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
    return variant(std::vector<bool>(requirements_.size()));
  }
  // `values` has one for each symbol. Throws if the graph cannot take them.
  std::shared_ptr<const Instance> instance(const Ints& values);
  Sizes sizes(const Ints& values) const;

 private:
  // Of each requirement, whether it holds only because an extent is 1. With none, the variant
  // assumes nothing of the sizes.
  using Broadcasts = std::optional<std::vector<bool>>;

  std::shared_ptr<const Executable> variant(const Broadcasts& broadcasts);
  bool has_same_ports(const passes::Plan& plan, const Sizes& sizes) const;

  GraphPtr graph_;
  std::vector<std::string> symbols_;
  std::vector<passes::Target> targets_;
  int threads_;
  bool require_inplace_;
  Checks checks_;
  std::vector<std::pair<Requirement, const Node*>> requirements_;

  mutable std::mutex compiling_;
  std::map<Broadcasts, std::shared_ptr<const Executable>> variants_;
  Recent<std::vector<int64_t>, const Instance> instances_;
};

}  // namespace plait
