// An element of a concat tests each operand in turn. One write for each operand needs no tests,
// frees each operand sooner, and lets a library's result go straight to its place.
#include <algorithm>

#include "plait/graph/rewriter.h"
#include "plait/graph/updates.h"
#include "plait/ops/ops.h"
#include "plait/passes/passes.h"
#include "plait/passes/versions.h"

namespace plait::passes {
namespace {

// Below this, a kernel for each operand costs more than the tests.
constexpr double kLeastElements = 4096;

// The holders that are stored whatever fusion decides.
std::vector<bool> find_stored(const Graph& graph) {
  std::vector<bool> stored(graph.values().size());
  for (const Output& output : graph.outputs()) stored[holder_of(output.value)->id] = true;
  for (const Node& node : graph.nodes()) {
    for (const Tie& tie : ties_of(node)) stored[holder_of(tie.base)->id] = true;
    if (!node.placement.library && node.op->control() == Control::kNone) continue;
    for (const Value* input : node.inputs) stored[holder_of(input)->id] = true;
  }
  return stored;
}

// By value: whether it is a convolution's result, or elementwise work that its kernel can do.
std::vector<bool> find_convolved(const Graph& graph) {
  std::vector<bool> convolved(graph.values().size());
  for (const Node& node : graph.nodes()) {
    const auto follows = [&](const Value* input) { return convolved[input->id]; };
    if (node.placement.tiled
            ? node.is("Conv")
            : node.op->is_elementwise() && std::ranges::any_of(node.inputs, follows))
      convolved[node.output()->id] = true;
  }
  return convolved;
}

bool is_worth_splitting(const Node& concat, bool stored) {
  if (concat.placement.library) return false;
  const Shape& shape = concat.output()->shape();
  const auto from_library = [](const Value* input) {
    const Node* producer = holder_of(input)->producer;
    return producer != nullptr && producer->placement.library;
  };
  const bool contiguous = shape.slice(0, concat.attributes.get<int64_t>("axis")).numel() == 1;
  return (contiguous && (stored ? std::ranges::any_of(concat.inputs, from_library)
                                : std::ranges::all_of(concat.inputs, from_library))) ||
         (stored &&
          shape.numel().estimate() >= kLeastElements * static_cast<double>(concat.inputs.size()));
}

}  // namespace

GraphPtr split_concats(const Graph& graph) {
  const std::vector<bool> stored = find_stored(graph);
  // A template can store into a part of the result, but cannot join a concat's kernel.
  const std::vector<bool> convolved = find_convolved(graph);
  const auto is_convolved = [&](const Value* input) { return convolved[input->id]; };
  Rewriter rewriter(graph);
  return rewriter.run([&](const Node& node) {
    if (!node.is("Concat") ||
        !is_worth_splitting(
            node, stored[node.output()->id] || std::ranges::any_of(node.inputs, is_convolved)))
      return rewriter.copy(node);
    const Shape& shape = node.output()->shape();
    const auto axis = node.attributes.get<int64_t>("axis");
    Tensor result = blank(node.output()->type);
    Dim start = 0;
    for (const Tensor& part : rewriter.operands(node)) {
      const Attributes slice = {{"starts", Shape::filled(shape.size(), 0).with(axis, start)},
                                {"sizes", part.shape()},
                                {"steps", Ints::filled(shape.size(), 1)}};
      result = put(result, {record(op_named("Slice"), {positions_in(shape)}, slice).front(), part});
      start += part.shape()[axis];
    }
    rewriter.map(node.output(), result);
  });
}

}  // namespace plait::passes
