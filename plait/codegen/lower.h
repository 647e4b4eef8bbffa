// Turns a fused region into a portable kernel.
//
// The kernel loops over the region's result, and computes each value where it is asked for, from
// its op's element rule. A value is placed in the outermost loop that defines its index, and is
// remembered there. So a row's maximum is computed once a row, before the loop that needs it, and
// the stages of a softmax or a norm appear without being named.
#pragma once

#include <map>

#include "plait/graph/graph.h"
#include "plait/graph/loops/kernel.h"

namespace plait::codegen {

// What fusion decided about a region's loops.
struct Nest {
  // The axes of the last node's domain, outermost loop first.
  Ints order;
  // Values that are computed once a row, into scratch: the id of each node in the region, and how
  // many of its leading axes pick the row.
  std::map<int, int> staged;
};

loops::Kernel lower_region(const Graph& region, int size_count, const Nest& nest);

}  // namespace plait::codegen
