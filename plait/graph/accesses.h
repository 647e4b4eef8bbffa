// Which elements of its operands a node reads, found by running its element rule on a recorder.
#pragma once

#include <vector>

#include "plait/graph/graph.h"

namespace plait {

struct Access {
  size_t operand;
  Index index;
  // The variables of the node's own reduction loops around the read, outermost first.
  std::vector<Dim> loops;
  // The read is guarded by a condition.
  bool conditional;
  // The read cannot move out of the loops around it: it is guarded, or its index comes from data.
  bool pinned;
  // What part of their extents those loops cover: less than 1 where their bounds come from data.
  double share = 1;
};

// For the element of the result at `index`. New variables are named after the node.
std::vector<Access> accesses_of(const Node& node, const Index& index);

}  // namespace plait
