// A kernel that will be bit-sliced computes 32 elements in a few instructions, so it had better
// compute small integers again than read them from bytes, which would keep it from being sliced.
#include <algorithm>

#include "plait/graph/op.h"
#include "plait/passes/fuse_demands.h"

namespace plait::passes::fusion {
namespace {

bool is_bit(const Value& value) { return value.dtype().is_integer() && value.dtype().bits() == 1; }

}  // namespace

std::vector<bool> find_logic(const Graph& graph) {
  std::vector<bool> logic(graph.values().size());
  const auto is_given = [&](const Value* value) {
    return logic[value->id] || is_bit(*value) || value->shape().numel() == 1;
  };
  for (const Node& node : graph.nodes()) {
    if (node.op->control() != Control::kNone || node.outputs.size() != 1) continue;
    const Cost cost = node.op->cost();
    logic[node.output()->id] = (cost == Cost::kFree || cost == Cost::kCheap) &&
                               !node.output()->dtype().is_float() && !is_bit(*node.output()) &&
                               std::ranges::all_of(node.inputs, is_given);
  }
  return logic;
}

bool is_for_bits(const Demand& demand, const Kernel& kernel) {
  const Node& last = *kernel.group.nodes.front();
  return demand.hook < 0 && demand.loops.empty() && is_bit(*last.output());
}

}  // namespace plait::passes::fusion
