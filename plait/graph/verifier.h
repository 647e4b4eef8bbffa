// The verifier checks again, from the outside, what building a graph is meant to ensure.
#pragma once

#include "plait/graph/graph.h"

namespace plait {

// Throws `kValue` unless every value is defined before its use and has the type that inference
// gives.
void verify_nodes(const Graph& graph);
// Throws `kValue` unless every named dimension is an extent of some input, so that a run can learn
// its size.
void verify_dimensions(const Graph& graph);
// Both.
void verify(const Graph& graph);

}  // namespace plait
