// The keys with which Python names a session's inputs, variables and outputs.
#pragma once

#include <string>
#include <string_view>

#include "plait/graph/graph.h"
#include "python/bindings/conversions.h"

namespace plait::python {

// The name that `key` stands for. A tensor stands for the input or variable that it is.
std::string name_of_source(nb::handle key, Value::Kind kind, std::string_view role);
// A tensor stands for the one output that is it, or a write of it.
std::string name_of_output(nb::handle key);

}  // namespace plait::python
