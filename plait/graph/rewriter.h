// Builds a new graph from an old one, node by node. Every pass is written with one.
#pragma once

#include <functional>
#include <unordered_map>
#include <vector>

#include "plait/graph/builder.h"

namespace plait {

// While a rewriter lives, the new graph is open, so builder functions add to it. It starts with the
// old graph's inputs and variables; a constant is carried over when it is first asked for.
class Rewriter {
 public:
  // `replacement`, if given, is applied to the inputs' shapes and to copied attributes.
  explicit Rewriter(const Graph& source, Dim::Replacement replacement = nullptr);

  Graph& graph() { return *graph_; }

  // What stands for an old value in the new graph.
  Tensor operator[](const Value* value);
  std::vector<Tensor> operands(const Node& node);
  void map(const Value* value, const Tensor& replacement);

  // The attributes that a copy of `node` gets.
  Attributes attributes(const Node& node) const;
  // From now on, `replacement` stands for the named dimension `size` in copied attributes.
  void replace_size(const Dim& size, const Dim& replacement);
  // Adds `node` as it is, and maps its results.
  void copy(const Node& node) { copy(node, operands(node)); }
  void copy(const Node& node, const std::vector<Tensor>& operands);
  // Adds an output or an update of the old graph, which now has `value`.
  void add_output(const Output& output, const Tensor& value);

  // Calls `visit` for each old node in order, under its origin, and adds each output at its place.
  // `output_value`, if given, stands in for `operator[]` at the outputs.
  using OutputValue = std::function<Tensor(const Value*)>;
  GraphPtr run(const std::function<void(const Node&)>& visit,
               const OutputValue& output_value = nullptr);

 private:
  const Graph& source_;
  Dim::Replacement replacement_;
  std::unordered_map<Dim, Dim> replaced_sizes_;
  GraphPtr graph_;
  GraphScope scope_;
  std::vector<const Value*> mapped_;
  // As first mapped: an update's target stays the input, even once a copy stands for that.
  std::vector<const Value*> targets_;
};

// `replacement` is as for a `Rewriter`.
GraphPtr copy_graph(const Graph& graph, Dim::Replacement replacement = nullptr);

}  // namespace plait
