#include <optional>

#include "plait/graph/op.h"
#include "plait/passes/fuse.h"

namespace plait::passes {
namespace {

// A division or a root is cheap in vectors, but a gather may ask for one element at a time.
bool is_slow(const Node& node) {
  const std::optional<loops::ScalarOp> op = node.op->scalar_op();
  if (op == loops::ScalarOp::kDiv || op == loops::ScalarOp::kSqrt)
    return node.output()->dtype().is_float();
  return node.op->cost() == Cost::kExpensive && !node.op->is_procedure();
}

}  // namespace

std::vector<Lineage> trace_lineages(const Graph& graph) {
  std::vector<Lineage> lineages(graph.values().size());
  std::vector<int> last_use(graph.values().size());
  for (const Node& node : graph.nodes()) {
    for (const Value* input : node.inputs) last_use[input->id] = node.id;
  }
  for (const Output& output : graph.outputs()) last_use[output.value->id] = INT_MAX;
  for (const Node& node : graph.nodes()) {
    if (node.op->control() != Control::kNone) continue;
    const Shape& shape = node.output()->shape();
    const Cost cost = node.op->cost();
    const bool whole = node.placement.library || cost == Cost::kReduction;
    Lineage own{.follows_reduction = cost == Cost::kReduction,
                .heavy = whole || is_slow(node),
                .spread = !whole && !node.op->is_procedure()};
    const Value* first = nullptr;
    for (const Value* input : node.inputs) {
      if (input->shape().numel() != shape.numel()) continue;
      const Lineage& other = lineages[input->id];
      own.follows_reduction |= other.follows_reduction;
      own.heavy |= other.heavy || (shape.rank() > 1 && first != nullptr && input != first);
      own.spread &= other.spread;
      first = input;
    }
    own.follows_reduction &= !node.placement.library && !node.placement.tiled;
    if (cost == Cost::kReduction) own.ends_reduction_at = node.id;
    for (const Value* input : node.inputs) {
      const int through = std::max(lineages[input->id].ends_reduction_at, last_use[input->id]);
      own.ends_reduction_at = std::min(own.ends_reduction_at, through);
    }
    lineages[node.output()->id] = own;
  }
  return lineages;
}

}  // namespace plait::passes
