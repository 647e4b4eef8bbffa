// What the compiler knows of `Dequantize`, whose result is far larger than its operands.
#pragma once

#include "plait/graph/graph.h"

namespace plait {

// The `Dequantize` of which `value` is made by views and casts between floats alone, or null.
const Node* dequantizer_of(const Value& value);

// The index of the scale, and of the zero point, for that node's element `index`.
Index group_index(const Node& dequantizer, Index index);

}  // namespace plait
