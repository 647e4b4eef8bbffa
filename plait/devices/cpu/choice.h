// The fixed rule that gives a product or a convolution to oneDNN or to a template.
#pragma once

#include <string>

#include "plait/devices/cpu/entry.h"
#include "plait/graph/graph.h"

namespace plait::cpu {

struct Choice {
  bool onednn;  // It should be offered the region, which it may yet refuse.
  std::string reason;
};

// A region that has grown around a node gets the same answer as that node.
Choice choose_method(const Graph& region, const Target& target);

}  // namespace plait::cpu
