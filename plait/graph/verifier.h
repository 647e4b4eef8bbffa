// The verifier checks again, from the outside, what building a graph is meant to ensure. Each
// check goes through bodies.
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
// Throws `kValue` if the graph has an internal op or an update. The text form can hold these, to
// show what a pass gives, but such a graph is not for running or saving.
void verify_written_by_user(const Graph& graph);

}  // namespace plait
