// A layout is nothing but transposes, so values need no format tag. Other ops need no rule either:
// fusion folds the transposes around them into their indices.
#include <algorithm>

#include "plait/graph/op.h"
#include "plait/graph/rewriter.h"
#include "plait/ops/ops.h"
#include "plait/passes/passes.h"

namespace plait::passes {

GraphPtr choose_layouts(const Graph& graph) {
  std::vector<bool> is_last(graph.values().size());  // Computed channels-last and transposed back.
  Rewriter rewriter(graph);
  return rewriter.run([&](const Node& node) {
    if (node.op->control() != Control::kNone) return rewriter.copy(node);
    const int rank = node.output()->shape().rank();
    const auto sets_layout = [&](const Value* input) {
      return is_last[input->id] && input->shape().rank() == rank;
    };
    const bool asked = node.placement.channels_last && !node.attributes.get<bool>("channels_last");
    if (!asked && !(node.op->is_elementwise() && std::ranges::any_of(node.inputs, sets_layout)))
      return rewriter.copy(node);

    const Ints to_last = channels_last_permutation(rank);
    std::vector<Tensor> operands = rewriter.operands(node);
    for (size_t i = 0; i < (asked ? 1 : operands.size()); ++i) {
      Tensor& operand = operands[i];
      if (operand.rank() == 0) continue;
      if (operand.rank() < rank)
        operand = ops::unsqueeze(operand, Ints::range(0, rank - operand.rank()));
      operand = ops::transpose(operand, to_last);
    }
    Attributes attributes = node.attributes;
    if (asked) attributes.set("channels_last", true);
    const Tensor result = record(*node.op, operands, std::move(attributes)).front();
    rewriter.map(node.output(), ops::transpose(result, inverse_permutation(to_last)));
    is_last[node.output()->id] = true;
  });
}

}  // namespace plait::passes
