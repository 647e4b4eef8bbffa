#include <unordered_set>

#include "plait/graph/op.h"
#include "plait/graph/rewriter.h"
#include "plait/ops/ops.h"
#include "plait/passes/passes.h"

namespace plait::passes {

GraphPtr isolate_outputs(const Graph& graph) {
  std::unordered_set<const Value*> taken;
  Rewriter rewriter(graph);
  return rewriter.run(
      [&](const Node& node) { rewriter.copy(node); },
      [&](const Value* value) {
        const Value* owner = value;
        while (owner->producer != nullptr && owner->producer->op->is_keeping_bytes())
          owner = owner->producer->inputs.front();
        if (owner->producer != nullptr && taken.insert(owner).second) return rewriter[value];
        const OriginScope origin("a copy for an output");
        return ops::clone(rewriter[value]);
      });
}

}  // namespace plait::passes
