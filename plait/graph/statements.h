// What the text form and the `.plait` file share. Each is the graph as one list of statements, in
// which ops and attributes go by name.
#pragma once

#include <string>
#include <string_view>
#include <variant>
#include <vector>

#include "plait/graph/graph.h"

namespace plait {

// An input, constant or variable; a node, which defines its results; or an output.
using Statement = std::variant<const Value*, const Node*, const Output*>;

// Values are defined in the order of their ids, and each output stands at its position.
std::vector<Statement> statements(const Graph& graph);

// The messages for names that this release does not have. `names` may repeat.
std::string describe_unknown_ops(const std::vector<std::string_view>& names);
std::string describe_unknown_attribute(const OpDef& op, std::string_view name);

}  // namespace plait
