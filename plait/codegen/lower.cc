#include "plait/codegen/lower.h"

#include <algorithm>
#include <cmath>
#include <functional>
#include <utility>

#include "plait/codegen/lowering.h"
#include "plait/graph/op.h"
#include "plait/graph/updates.h"

namespace plait::codegen {
namespace {

using loops::Buffer;

// Fills in the kernel, and gives its variables over the domain of the region's last node.
Index lower_nest(const Graph& region, const Nest& nest, loops::Kernel& kernel) {
  std::vector<int> buffers = add_input_buffers(kernel, region);
  add_output_buffers(kernel, region, buffers);
  NestEmitter out(kernel);
  Lowering lowering(out, std::move(buffers), nest.staged);
  const Node& root = region.nodes().back();
  const Domain domain = root.op->domain(root);
  Index variables;
  const auto turn = [&](const Index& in_order) {
    variables = in_order.select(inverse_permutation(nest.order));
    lowering.store(root, variables);
  };
  const Ints ordered = Shape(inverse_permutation(nest.order)).select(domain.ordered_axes).sizes();
  out.loop(domain.extents.select(nest.order), NestEmitter::Loop::kResult, turn, ordered);
  kernel.body = out.finish();
  return variables;
}

// `order` sorted as the kernel's stores walk memory, if that is plain.
Ints order_of_stores(const loops::Kernel& kernel, const Index& variables, Ints order) {
  std::optional<Shape> strides;
  loops::walk(kernel.body, [&](const loops::Instruction& instruction) {
    if (instruction.opcode == loops::Opcode::kStore)
      strides = affine_strides(instruction.index, variables);
  });
  // Along an axis that an index from data picks, the stride seems to be 0.
  if (!strides || std::ranges::count(*strides, Dim(0)) != std::ranges::count(variables, Dim(0)))
    return order;
  const auto stride = [&](int64_t axis) { return std::abs((*strides)[axis].estimate()); };
  std::ranges::stable_sort(order, std::greater(), stride);
  return order;
}

loops::Kernel with_own_loops(const Graph& region, loops::Kernel kernel) {
  const Node& node = region.nodes().back();
  for (const Value* input : region.inputs())
    kernel.buffers.push_back({Buffer::Role::kInput, input->dtype(), input->shape().numel()});
  std::vector<int> buffers;
  for (const Value* input : node.inputs) buffers.push_back(input->id);
  for (size_t i = 0; i < node.outputs.size(); ++i) {
    if (const int operand = overwritten_operand(node, i); operand >= 0)
      buffers[operand] = static_cast<int>(kernel.buffers.size());
    const Value& output = *node.outputs[i];
    kernel.buffers.push_back({Buffer::Role::kOutput, output.dtype(), output.shape().numel()});
  }
  node.op->loops_rule()(node, buffers, kernel);
  return kernel;
}

}  // namespace

loops::Kernel lower_region(const Graph& region, int size_count, const Nest& nest) {
  loops::Kernel kernel;
  kernel.size_count = size_count;
  if (region.nodes().back().op->loops_rule()) return with_own_loops(region, std::move(kernel));
  const Index variables = lower_nest(region, nest, kernel);
  // A write through a transposed view is better made in the order of the memory beneath it.
  const Node& root = region.nodes().back();
  const auto reduces = [](const Node& node) { return node.op->cost() == Cost::kReduction; };
  if (!root.op->is_procedure() || !root.op->is_overwriting() ||
      !root.op->domain(root).ordered_axes.empty() || !nest.staged.empty() ||
      std::ranges::any_of(region.nodes(), reduces)) {
    return kernel;
  }
  const Ints order = order_of_stores(kernel, variables, nest.order);
  return order == nest.order ? kernel : lower_region(region, size_count, {order, {}});
}

}  // namespace plait::codegen
