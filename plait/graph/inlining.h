// Recording the nodes of one graph again in another: what calling it there means.
#pragma once

#include <functional>
#include <vector>

#include "plait/graph/graph.h"

namespace plait {

struct Inlining {
  // Which results may stay aliases of what the graph returned. Any other is a value that shares no
  // memory with an argument or another result.
  std::vector<bool> aliasing_results{};
  // Applied to the nodes' attributes, if given.
  Dim::Replacement replacement{};
  // Adds each node in place of `record`, if given.
  std::function<std::vector<Tensor>(const OpDef&, const std::vector<Tensor>&, const Attributes&)>
      add_node{};
};

// Adds the nodes of `graph` to the open graph, and gives its outputs as they were at their
// positions. `sources` stand for its inputs and then its variables. The nodes keep their origins,
// and a sequence that is open pins them all.
std::vector<Tensor> inline_graph(const Graph& graph, const std::vector<Tensor>& sources,
                                 const Inlining& inlining = {});

// For each output of `body`, whether it is the input at the same position, and that is not written
// afterwards. It may have passed through writes, and through control flow that returns it in turn.
// A loop's argument then stays the caller's tensor.
std::vector<bool> returned_arguments(const Graph& body);

std::vector<TensorType> input_types(const Graph& graph);

// A write's result is its target under another name. Gives the first of those names.
const Value* before_writes(const Value* value);

}  // namespace plait
