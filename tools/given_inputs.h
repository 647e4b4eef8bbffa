// Reads the `-i` arguments: files of any format, and literals.
#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "plait/graph/ir.h"
#include "tools/commands.h"

namespace plait::tool {

// Throws unless `name` is one of `names`, which are the graph's `kind`s.
void check_known(const std::string& name, const std::vector<std::string>& names,
                 std::string_view kind, std::string_view source);

// Throws if an input is unknown or given twice.
TensorMap read_given_inputs(const Graph& graph, const Options& options);

}  // namespace plait::tool
