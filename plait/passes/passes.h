// The passes over graphs. Each is a function that gives a new graph; pipeline.cc lists them in
// order.
#pragma once

#include <span>
#include <string>
#include <vector>

#include "plait/devices/device.h"
#include "plait/graph/graph.h"

namespace plait::passes {

struct Target {
  std::string name;
  const Device* device;
};
// In order of preference.
using Targets = std::span<const Target>;

// Every requirement of the graph, each once, with the first node that has it.
std::vector<std::pair<Requirement, const Node*>> requirements_of(const Graph& graph);

// Uses what each run will have checked: extents that must be equal become one expression. An
// extent that may broadcast is taken not to, unless it is among `ones`.
GraphPtr specialize(const Graph& graph, std::span<const Requirement> ones);

// Rewrites views and writes into pure values. What the graph writes to an input or a variable
// becomes an update.
GraphPtr functionalize(const Graph& graph);

// Folds constants, merges equal nodes and chains of views, drops operations that change no bit,
// multiplies out small powers, and folds per-channel scales into convolutions. Needs a pure graph,
// as do all that follow.
GraphPtr simplify(const Graph& graph);

GraphPtr remove_dead_code(const Graph& graph);

// Places each node on the first target that claims it. A composite that none claims expands, and
// its parts are offered in turn.
GraphPtr partition(const Graph& graph, Targets targets);

// Gives channels-last operands to the nodes that asked for them, and carries that layout through
// elementwise ops, so that `simplify` can cancel the transposes in between.
GraphPtr choose_layouts(const Graph& graph);

// Copies an output whose memory would be that of an input, a constant or another output.
GraphPtr isolate_outputs(const Graph& graph);

}  // namespace plait::passes
