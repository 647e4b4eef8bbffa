// Picking from a gather is picking from its indices: x[i][j] is x[i[j]]. Where that is all that is
// done with x[i], as with the features that a graph network's first layer reads, it need not exist.
#include <algorithm>
#include <vector>

#include "plait/graph/op.h"
#include "plait/graph/rewriter.h"
#include "plait/ops/ops.h"
#include "plait/passes/passes.h"
#include "plait/passes/versions.h"

namespace plait::passes {
namespace {

int64_t axis_of(const Node& gather) { return gather.attributes.get<int64_t>("axis"); }

// Whether `user` takes whole slices of its first operand along `axis`.
bool picks_along(const Node& user, int64_t axis) {
  if (user.is("IndexSelect")) return axis_of(user) == axis;
  if (!user.is("Slice")) return false;
  const Shape& shape = user.inputs.front()->shape();
  const Shape steps = user.attributes.get<Ints>("steps");
  return user.output()->shape().with(axis, shape[axis]) == shape &&
         steps.with(axis, 1) == Shape::filled(shape.size(), 1);
}

// By value: whether it is a gather that its users can do without.
std::vector<bool> find_needless(const Graph& graph) {
  const Versions versions(graph);
  std::vector<bool> needless(graph.values().size());
  for (const Node& node : graph.nodes()) {
    for (size_t i = 0; i < node.inputs.size(); ++i) {
      const Value* input = node.inputs[i];
      if (needless[input->id] && (i > 0 || !picks_along(node, axis_of(*input->producer))))
        needless[input->id] = false;
    }
    // Its operands will be read later than they were.
    if (!node.is("IndexSelect") || node.inputs[1]->shape().rank() != 1 || node.sequence != 0)
      continue;
    needless[node.output()->id] = std::ranges::none_of(
        node.inputs, [&](const Value* input) { return versions.is_overwritten(input); });
  }
  for (const Output& output : graph.outputs()) needless[output.value->id] = false;
  return needless;
}

// What `user` makes of the vector `indices`, in place of the slices that those pick along `axis`.
Tensor pick(const Node& user, std::vector<Tensor> operands, const Tensor& indices, int64_t axis) {
  operands.front() = indices;
  if (user.is("IndexSelect")) return record(*user.op, operands).front();
  const Attributes& slice = user.attributes;
  return record(*user.op, operands,
                {{"starts", slice.get<Shape>("starts").select(axis)},
                 {"sizes", slice.get<Shape>("sizes").select(axis)},
                 {"steps", Ints(slice.get<Ints>("steps")[axis])}})
      .front();
}

}  // namespace

GraphPtr compose_gathers(const Graph& graph) {
  const std::vector<bool> needless = find_needless(graph);
  if (std::ranges::count(needless, true) == 0)
    return std::const_pointer_cast<Graph>(graph.shared_from_this());
  Rewriter rewriter(graph);
  const GraphPtr composed = rewriter.run([&](const Node& node) {
    if (node.inputs.empty() || !needless[node.inputs.front()->id]) return rewriter.copy(node);
    const std::vector<Tensor> operands = rewriter.operands(node);
    const Node& gather = *operands.front().value()->producer;

    const Tensor indices = pick(node, operands, Tensor(gather.inputs[1]), axis_of(gather));
    const OriginScope origin(gather);
    rewriter.map(node.output(),
                 ops::index_select(Tensor(gather.inputs[0]), indices, axis_of(gather)));
  });
  return remove_dead_code(*composed);
}

}  // namespace plait::passes
