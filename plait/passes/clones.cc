#include "plait/graph/op.h"
#include "plait/graph/rewriter.h"
#include "plait/passes/passes.h"
#include "plait/passes/versions.h"

namespace plait::passes {

GraphPtr drop_needless_clones(const Graph& graph) {
  const std::vector<int> uses = count_uses(graph);
  std::vector<bool> is_target(uses.size());
  for (const Output& output : graph.outputs()) {
    if (output.target != nullptr) is_target[output.target->id] = true;
  }
  const auto has_memory_to_spare = [&](const Value* value) {
    for (; uses[value->id] == 1; value = value->producer->inputs.front()) {
      if (value->producer == nullptr) return static_cast<bool>(is_target[value->id]);
      if (!value->producer->op->is_keeping_bytes()) return !value->producer->op->view_map();
    }
    return false;
  };
  Rewriter rewriter(graph);
  return rewriter.run([&](const Node& node) {
    if (!node.is("Clone") || !has_memory_to_spare(node.inputs.front())) return rewriter.copy(node);
    rewriter.map(node.output(), rewriter[node.inputs.front()]);
  });
}

}  // namespace plait::passes
