#include <algorithm>
#include <utility>

#include "plait/graph/op.h"
#include "plait/graph/rewriter.h"
#include "plait/ops/ops.h"
#include "plait/passes/offers.h"

namespace plait::passes {
namespace {

// The node in plain dtypes, between casts. Those fuse, so nothing is stored unpacked for them.
std::vector<Tensor> run_unpacked(const Node& node, std::vector<Tensor> operands) {
  for (Tensor& operand : operands) {
    if (operand.dtype().is_packed()) operand = ops::cast(operand, operand.dtype().arithmetic());
  }
  Attributes attributes = node.attributes;
  for (auto& [name, value] : attributes) {
    if (auto* dtype = std::get_if<DType>(&value); dtype != nullptr && dtype->is_packed())
      *dtype = dtype->arithmetic();
  }
  std::vector<Tensor> results = record(*node.op, operands, std::move(attributes));
  for (size_t i = 0; i < results.size(); ++i) {
    const DType dtype = node.outputs[i]->dtype();
    if (results[i].dtype() == dtype) continue;
    if (node.op->is_picking_extremes())
      results[i] = ops::clip(results[i], Scalar::lowest(dtype), Scalar::highest(dtype));
    results[i] = ops::cast(results[i], dtype);
  }
  return results;
}

bool is_placed(const Node& node) { return node.placement.device >= 0; }

// Places what it can and expands the rest by one level.
GraphPtr place_or_expand(const Graph& graph, Targets targets) {
  Offers offers(targets);
  Rewriter rewriter(graph);
  return rewriter.run([&](const Node& node) {
    if (const Placement placement = is_placed(node) ? node.placement : offers.place(node);
        placement.device >= 0) {
      rewriter.copy(node);
      rewriter.graph().set_placement(rewriter.graph().nodes().back(), placement);
    } else {
      const std::vector<Tensor> results =
          must_unpack(node) ? run_unpacked(node, rewriter.operands(node))
                            : node.op->decomposition()(
                                  {rewriter.operands(node), node.attributes, node.output()->type});
      PLAIT_CHECK(results.size() == node.outputs.size(), node.op->name());
      for (size_t i = 0; i < results.size(); ++i) rewriter.map(node.outputs[i], results[i]);
    }
  });
}

}  // namespace

bool place_nodes(Graph& graph, Targets targets) {
  Offers offers(targets);
  for (const Node& node : graph.nodes()) {
    if (!is_placed(node)) graph.set_placement(node, offers.place(node));
  }
  return std::ranges::all_of(graph.nodes(), is_placed);
}

GraphPtr partition(const Graph& graph, Targets targets) {
  GraphPtr result = place_or_expand(graph, targets);
  while (!place_nodes(*result, targets)) result = place_or_expand(*result, targets);
  return result;
}

}  // namespace plait::passes
