#include <algorithm>

#include "plait/graph/op.h"
#include "plait/graph/rewriter.h"
#include "plait/passes/passes.h"

namespace plait::passes {

GraphPtr merge_overwrites(const Graph& graph) {
  const std::vector<int> uses = count_uses(graph);
  std::vector<bool> skipped(graph.nodes().size());
  for (const Node& node : graph.nodes()) {
    if (!node.is("Overwrite")) continue;
    const Value* base = node.inputs.front();
    const Node* maker = node.inputs.back()->producer;
    if (base->producer == nullptr || !base->producer->is("Overwrite") || maker == nullptr ||
        !maker->op->element_rule() || maker->op->ends_kernel() || maker->placement.library)
      continue;
    skipped[base->producer->id] = uses[base->id] == 1 + std::ranges::count(maker->inputs, base);
  }
  if (std::ranges::count(skipped, true) == 0)
    return std::const_pointer_cast<Graph>(graph.shared_from_this());
  std::vector<Tensor> memory(graph.nodes().size());  // That a skipped node would have taken over.
  Rewriter rewriter(graph);
  return rewriter.run([&](const Node& node) {
    if (!node.is("Overwrite")) return rewriter.copy(node);
    std::vector<Tensor> operands = rewriter.operands(node);
    if (const Node* before = node.inputs.front()->producer; before && skipped[before->id])
      operands.front() = memory[before->id];
    if (!skipped[node.id]) return rewriter.copy(node, operands);
    memory[node.id] = operands.front();
    rewriter.map(node.output(), operands.back());
  });
}

}  // namespace plait::passes
