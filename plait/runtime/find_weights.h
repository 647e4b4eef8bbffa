// Which constants and variables are the weights of products.
#pragma once

#include <cstdint>
#include <vector>

#include "plait/graph/graph.h"

namespace plait {

struct FoundWeight {
  const Value* value;  // Of the graph, or of a body within it.
  int64_t axis;        // The first product that uses it sums over this.
};

// The float constants and variables that a product takes, through nodes that pass weights on and
// through the arguments of bodies. Some may be written.
std::vector<FoundWeight> find_weights(const Graph& graph);

// Whether the node only rearranges its operand, or casts it to another float dtype.
bool passes_weights_on(const Node& node);

// Whether a control node's operand is an argument that no body writes, and that no loop carries.
bool is_steady_argument(const Node& node, size_t operand);

}  // namespace plait
