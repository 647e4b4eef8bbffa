// Runs a graph op by op on the caller's memory: slow, but right however its inputs overlap.
#pragma once

#include <span>
#include <vector>

#include "plait/runtime/eager.h"

namespace plait {

// Gives the outputs, in memory of their own. Writes reach `inputs` and `variables`.
std::vector<Tensor> replay(const Graph& graph, const Sizes& sizes, std::span<const Tensor> inputs,
                           std::span<const Tensor> variables, EagerContext& context);

}  // namespace plait
