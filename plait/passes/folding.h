// Computing a node while compiling.
#pragma once

#include <optional>

#include "plait/graph/graph.h"

namespace plait::passes {

// The data of the node's result, if its operands are all constants and the result is worth keeping:
// a broadcast, or anything much larger than its operands, is cheaper to compute than to store.
std::optional<Tensor> fold(const Node& node);

}  // namespace plait::passes
