// The passes over graphs. Each is a function that gives a new graph, or the same one if nothing
// changes; pipeline.cc lists them in order.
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

// A plan numbers memories: the host's, and then each target's own. Targets that share one have the
// number of the first.
inline constexpr int kHost = 0;
int memory_of(Targets targets, int device);
bool have_one_memory(Targets targets);

// Puts each call's body in its place, at any depth. Afterwards every carried argument of a loop is
// of one of two kinds. One that the body returns as it is stays the caller's tensor throughout. The
// others are values: no body writes them, and they share no memory with what a body writes. To get
// there, a loop's first turn may be peeled off.
GraphPtr inline_calls(const Graph& graph);

// Uses what each run will have checked: extents that must be equal become one expression. An
// extent that may broadcast is taken not to, unless it is among `ones`.
GraphPtr specialize(const Graph& graph, std::span<const Requirement> ones);

// Rewrites views and writes into pure values. What the graph writes to an input or a variable
// becomes an update, and so does the state of a loop within its body. Calls must be inlined.
GraphPtr functionalize(const Graph& graph);

// Folds constants, merges equal nodes and chains of views, drops operations that change no bit,
// multiplies out small powers, and folds per-channel scales into convolutions. Needs a pure graph,
// as do all that follow. They leave bodies alone, which are compiled as graphs of their own.
GraphPtr simplify(const Graph& graph);

// Finds attention that is written out as two products around a softmax, as models have it, and
// makes it one node.
GraphPtr recognize_attention(const Graph& graph);

GraphPtr remove_dead_code(const Graph& graph);

// Throws if a node, at any depth, is pinned to a device that is not among `targets`.
void check_pins(const Graph& graph, Targets targets);

// Places each node on the target that it is pinned to, or else on the first that claims it. A
// composite that none claims expands, and its parts are offered in turn.
GraphPtr partition(const Graph& graph, Targets targets);

// As `partition`, but with no copy and so with no expansion. False if some composite is left.
bool place_nodes(Graph& graph, Targets targets);

// Moves nodes that are placed, and not yet settled, to another memory where the transfers that this
// saves outweigh the work that it adds. With `with_ports`, the graph's inputs and outputs count as
// lying on the first target, and otherwise wherever they are used.
void settle_nodes(Graph& graph, Targets targets, bool with_ports);

// Where a gather is only gathered from or sliced, has its users pick from its indices.
GraphPtr compose_gathers(const Graph& graph);

// Gives channels-last operands to the nodes that asked for them, and carries that layout through
// the ops that follow, so that `simplify` can cancel the transposes in between.
GraphPtr choose_layouts(const Graph& graph);

// Drops a conditional's unused results, and has it update an argument in place where both branches
// give that argument with some elements changed.
GraphPtr simplify_branches(const Graph& graph);

// Drops each clone of a value that has no other use, and so has memory to spare.
GraphPtr drop_needless_clones(const Graph& graph);

// Where a value is put in a tensor's memory only to be replaced by a function of itself, leaves it
// to be computed on the way.
GraphPtr merge_overwrites(const Graph& graph);

// Turns a large concat that must be stored into one write for each operand.
GraphPtr split_concats(const Graph& graph);

// Has each update's value computed in its target's memory.
GraphPtr anchor_updates(const Graph& graph);

// Orders the nodes so that each that overwrites an operand follows all other readers of it, and
// copies where no order can. Gives each output memory of its own. Updates must be anchored.
GraphPtr order_writes(const Graph& graph);

}  // namespace plait::passes
