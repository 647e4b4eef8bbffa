// Which elements each node and output of a graph reads and writes, those of loops and conditionals
// included.
#pragma once

#include <functional>
#include <span>
#include <string>
#include <vector>

#include "plait/graph/footprints.h"
#include "plait/graph/graph.h"

namespace plait {

// An access to some elements of one root that is written somewhere. Other roots are of no interest.
struct Touch {
  const ViewFootprint& footprint() const;
  // Those of the footprint that lie in `root`.
  std::span<const Area> areas() const;

  const Value* root;
  Footprints* footprints;
  const Value* value;  // In the graph that `footprints` serves, which may be a body.
  // Who makes the access: one of these is null.
  const Node* node;
  const Output* output;
  bool writes;
};

// A node or an output. Building a view touches nothing, and a write is not also listed as a read.
struct Event {
  const Provenance& provenance() const;

  const Node* node;
  const Output* output;
  std::vector<Touch> touches;
};

// Gives `visit` the events of `graph` in program order, and before that those of each body at each
// use, where an argument's roots are the caller's.
void visit_events(const Graph& graph,
                  const std::function<void(const Graph&, const std::vector<Event>&)>& visit);

}  // namespace plait
