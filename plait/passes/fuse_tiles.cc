#include "plait/passes/fuse_tiles.h"

#include <algorithm>
#include <utility>
#include <vector>

#include "plait/codegen/tiles/templates.h"
#include "plait/graph/accesses.h"
#include "plait/graph/op.h"
#include "plait/graph/tiling.h"

namespace plait::passes::fusion {
namespace {

std::string check_anchor(const Node& node, std::span<const Demand> demands, const Kernel& kernel) {
  const Demand& first = demands.front();
  for (const Demand& demand : demands) {
    if (demand.kernel != first.kernel) return "several kernels use it";
    if (demand.index != first.index) return "its user reads it at several indices";
  }
  if (kernel.group.anchor != nullptr) return "its user's kernel has a template already";
  if (kernel.row_axes) return "its user works on whole rows";
  const std::vector<const Node*> after(kernel.group.nodes.rbegin(), kernel.group.nodes.rend());
  return codegen::can_follow(node, after) ? "" : "its user does not take its rows as they are";
}

// About how many elements of an operand the template asks for, if it reads each window once.
double count_loads(const Node& anchor, const Tiling& tiling, int operand) {
  if (const auto* contraction = std::get_if<Contraction>(&tiling.form)) {
    const Index own = operand == 0 ? contraction->rows.append({contraction->depth.back()})
                                   : contraction->depth.append({contraction->column});
    return operand > 1 ? 1
                       : extents_of_variables(contraction->batch.append(own)).numel().estimate();
  }
  // Keys and values serve all the rows that share them, but each row has its own part of a mask.
  const Shape &shape = anchor.inputs[operand]->shape(), &result = anchor.output()->shape();
  if (operand <= 2 || shape.rank() < 2) return shape.numel().estimate();
  return result.slice(0, result.rank() - 2)
      .append(shape.slice(shape.rank() - 2, shape.rank()))
      .numel()
      .estimate();
}

// How many cheap steps a hook may take for an element that it would compute again and again.
int most_steps_to_repeat(const Tiling& tiling, int operand) {
  constexpr int kInWindows = 4, kInBroadcasts = 16;
  if (!tiling.rereads(operand)) return kInBroadcasts;
  // A depthwise convolution multiplies each element that it loads only once.
  return std::get<Contraction>(tiling.form).is_depthwise() ? 0 : kInWindows;
}

// Whether the node is a `Dequantize`, or makes the scales or zero points of one in the kernel.
bool leads_to_scales(const Node& node, const Kernel& kernel) {
  if (node.is("Dequantize")) return true;
  for (const Node* user : kernel.group.nodes) {
    for (size_t i = 1; user->is("Dequantize") && i < user->inputs.size(); ++i) {
      const Node* maker = user->inputs[i]->producer;
      while (maker != nullptr && maker->id > node.id && !maker->inputs.empty())
        maker = maker->inputs.front()->producer;
      if (maker == &node) return true;
    }
  }
  return false;
}

std::string check_load_hook(const Node& node, const Demand& demand, const Kernel& kernel,
                            const Lineage& lineage) {
  const Node& anchor = *kernel.group.anchor;
  const Tiling tiling = anchor.op->tiling_rule()(anchor).value();
  const bool rereads = tiling.rereads(demand.hook);
  if (const Cost cost = node.op->cost(); cost != Cost::kFree) {
    if (lineage.ends_reduction_at <= node.id)
      return "it ends a reduction's kernel, which computes it once";
    const bool repeats = rereads || exceeds(count_loads(anchor, tiling, demand.hook), node);
    if (repeats && (cost == Cost::kExpensive ||
                    demand.depth - kernel.anchor_depth > most_steps_to_repeat(tiling, demand.hook)))
      return "its user would compute each element many times";
  }
  const auto divides = [&](const auto& atom) {
    return atom->kind == Atom::Kind::kDivide &&
           std::ranges::any_of(kernel.terms, [&](const Dim& k) { return atom->left.contains(k); });
  };
  // Scales are found by dividing, but a template does so once for a group.
  if (!rereads && leads_to_scales(node, kernel)) return "";
  for (const Access& access : accesses_of(node, demand.index)) {
    const Dim address = flatten_index(access.index, node.inputs[access.operand]->shape());
    if (address.any_atom(divides)) return "its user would divide to find each element, many times";
    if (!rereads) continue;
    if (access.conditional) return "its user would test each element many times";
    const Dim own = flatten_index(demand.index, node.output()->shape());
    for (const Dim& variable : demand.index.back().symbols()) {
      const auto stride = [&](const Dim& dim) {
        return affine_strides(dim, {variable}).value_or(Shape{-1}).front();
      };
      if (stride(own) == 1 && stride(address) != 1 && stride(address) != 0)
        return "its user would gather each element many times";
    }
  }
  return "";
}

}  // namespace

std::string check_tiles(const Node& node, std::span<const Demand> demands,
                        std::span<const Kernel> kernels, std::span<const Lineage> lineages) {
  if (node.placement.tiled) return check_anchor(node, demands, kernels[demands.front().kernel]);
  for (const Demand& demand : demands) {
    const Kernel& kernel = kernels[demand.kernel];
    if (kernel.group.anchor == nullptr) continue;
    if (node.op->cost() == Cost::kReduction) return "it reduces, and a template runs its user";
    if (demand.hook < 0) continue;
    std::string reason = check_load_hook(node, demand, kernel, lineages[node.output()->id]);
    if (!reason.empty()) return reason;
  }
  return "";
}

bool is_for_mask(const Demand& demand, std::span<const Kernel> kernels) {
  if (std::cmp_less(demand.hook, Attending::kFirstMask)) return false;
  const Node& anchor = *kernels[demand.kernel].group.anchor;
  return std::holds_alternative<Attending>(anchor.op->tiling_rule()(anchor).value().form);
}

bool spreads_a_mask(const Node& node, std::span<const Demand> demands,
                    std::span<const Kernel> kernels, const Lineage& lineage) {
  const Shape& shape = node.output()->shape();
  return node.op->is_elementwise() && node.op->cost() == Cost::kCheap && lineage.spread &&
         shape.rank() >= 2 && shape.back() != 1 && shape[shape.size() - 2] != 1 &&
         std::ranges::any_of(demands, [&](const Demand& one) { return is_for_mask(one, kernels); });
}

}  // namespace plait::passes::fusion
