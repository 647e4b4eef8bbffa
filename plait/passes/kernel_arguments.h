// Functionalizes a user's kernel, whose arguments are places that may overlap.
#pragma once

#include <vector>

#include "plait/passes/places.h"

namespace plait::passes {

// Records the pure form of a node that runs a kernel's code, has `memory` take what it writes, and
// gives its results.
std::vector<Tensor> run_kernel(const Node& node, const Places& operands, Memory& memory);

}  // namespace plait::passes
