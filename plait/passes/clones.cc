#include "plait/graph/op.h"
#include "plait/graph/rewriter.h"
#include "plait/passes/passes.h"
#include "plait/passes/versions.h"

namespace plait::passes {

GraphPtr drop_needless_clones(const Graph& graph) {
  const std::vector<int> uses = count_uses(graph);
  const Versions versions(graph);
  const auto has_memory_to_spare = [&](const Value* value) {
    for (; uses[value->id] == 1; value = value->producer->inputs.front()) {
      if (value->producer == nullptr) return versions.is_target(value);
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
