#include "plait/codegen/tiles/templates.h"

#include <algorithm>

#include "plait/codegen/math.h"
#include "plait/codegen/tiles/forms.h"
#include "plait/graph/op.h"
#include "plait/graph/quantized.h"

namespace plait::codegen {
namespace {

// One row against columns that each lie in one run of memory. Lanes along the depth then read the
// matrix once and in order, whereas a tile would have to turn it round.
bool is_dot_products(const Anchored& anchored, const Contraction& contraction) {
  return contraction.rows.is_static() && contraction.depth.rank() == 1 &&
         dequantizer_of(*anchored.anchor().inputs[1]) == nullptr &&
         anchored.place_of(0, contraction.left) && anchored.fixed_inputs_of(1).empty() &&
         anchored.stride_of(1, contraction.right, contraction.depth.back()).value_or(0) == 1;
}

}  // namespace

std::optional<TiledKernel> tile_region(const Graph& region, int size_count, const Node& anchor,
                                       const std::vector<bool>& fixed, const Processor& processor) {
  const std::optional<Tiling> tiling = anchor.op->tiling_rule()(anchor);
  PLAIT_CHECK(tiling.has_value(), anchor.op->name(), " was tiled, and then refused");
  const Anchored anchored(region, anchor, fixed);
  TiledKernel result;
  result.loops.size_count = size_count;
  result.loops.tiled = true;
  if (const auto* contraction = std::get_if<Contraction>(&tiling->form)) {
    if (is_dot_products(anchored, *contraction)) return std::nullopt;
    const auto tile = contraction->is_depthwise()              ? tile_depthwise
                      : suits_winograd(anchored, *contraction) ? tile_winograd
                                                               : tile_product;
    tile(anchored, *contraction, processor, result);
  } else {
    tile_attention(anchored, std::get<Attending>(tiling->form), processor, result);
  }
  expand_math(result.loops);
  if (Packing* packing = result.packing ? &*result.packing : nullptr) {
    expand_math(packing->loops);
    packing->replaced = packing->inputs;
    loops::walk(result.loops.body, [&](const loops::Instruction& instruction) {
      std::erase(packing->replaced, instruction.buffer);
    });
  }
  return result;
}

bool can_follow(const Node& anchor, std::span<const Node* const> nodes) {
  const Index variables = index_over(anchor.output()->shape(), "i");
  const std::optional<Index> turn = follow_result(anchor, nodes, variables);
  if (!turn) return false;
  const Shape extents = nodes.back()->op->domain(*nodes.back()).extents;
  // Lanes that lay apart would be stored one by one, which a kernel that only transposes avoids.
  const std::optional<Shape> strides =
      affine_strides(flatten_index(*turn, extents), {variables.back()});
  return strides && (variables.back().is_static() || strides->front() == 1);
}

}  // namespace plait::codegen
