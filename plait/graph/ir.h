// A whole program: what is built, saved, loaded and compiled.
#pragma once

#include <memory>
#include <string>
#include <utility>
#include <vector>

#include "plait/graph/graph.h"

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

 private:
  GraphPtr main_;
};

}  // namespace plait
