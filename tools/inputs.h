// Turns `-i`, `--random` and `--dim` into a tensor for each input of a graph.
#pragma once

#include <string>
#include <vector>

#include "plait/graph/ir.h"
#include "tools/commands.h"

namespace plait::tool {

// The named dimensions of the inputs, in order of first appearance.
std::vector<std::string> dimension_names(const Graph& graph);

// Throws if an input is unknown, missing or given twice. The session checks types and sizes.
TensorMap gather_inputs(const Graph& graph, const Options& options);

}  // namespace plait::tool
