// A whole program: what is built, saved, loaded and compiled.
#pragma once

#include <memory>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "plait/graph/graph.h"
#include "plait/graph/subgraph.h"

namespace plait {

using NamedTensors = std::vector<std::pair<std::string, Tensor>>;

// Copying an `Ir` shares it.
class Ir {
 public:
  Ir() : main_(std::make_shared<Graph>()) {}
  explicit Ir(GraphPtr main) : main_(std::move(main)) {}

  Graph& main_graph() { return *main_; }
  const Graph& main_graph() const { return *main_; }

  // In the order declared.
  NamedTensors inputs() const;
  NamedTensors outputs() const;

  // As the free functions of these names, but within this program, whether or not it is open.
  template <typename Function, typename... Examples>
  Subgraph create_graph(Function&& function, const Examples&... examples) {
    std::optional<GraphScope> scope;
    open_unless_open(scope);
    return plait::create_graph(std::forward<Function>(function), examples...);
  }
  Subgraph trace_subgraph(std::string name, const std::vector<TensorType>& parameters,
                          const BodyFunction& function);

  // The program as a subgraph of the open graph, which gains its variables unless it has them.
  operator Subgraph() const;  // NOLINT(google-explicit-constructor): usable wherever one is.

 private:
  void open_unless_open(std::optional<GraphScope>& scope);

  GraphPtr main_;
};

}  // namespace plait
