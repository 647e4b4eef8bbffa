#include "plait/codegen/tiles/attention_axes.h"

#include "plait/graph/element.h"

namespace plait::codegen {

AttentionAxes::AttentionAxes(const Node& node, const Attending& given)
    : anchor(node), attending(given) {
  const Shape& shape = node.output()->shape();
  const int query_axis = shape.rank() - 2;
  const auto extent_along = [&](Operand operand, int64_t axis) {
    const Shape& own = node.inputs[operand]->shape();
    const int64_t position = axis - (shape.rank() - own.rank());
    return position < 0 ? Dim(1) : own[position];
  };
  const auto changes = [&](Operand operand, int64_t axis) {
    return extent_along(operand, axis) != 1;
  };
  const Dim& queries = shape[query_axis];
  for (size_t i = kMask; i < node.inputs.size(); ++i) masks.push_back(static_cast<Operand>(i));
  for (int64_t axis = 0; axis < query_axis; ++axis) {
    // One mask for all of many rows is worth more than longer panels.
    const auto is_worth_keeping = [&](Operand mask) {
      return changes(mask, axis) && !changes(mask, query_axis) && queries != 1;
    };
    const bool is_own = changes(kKey, axis) || changes(kValue, axis) ||
                        std::ranges::any_of(masks, is_worth_keeping);
    (is_own ? batch_axes : group_axes).push_back(axis);
  }
  batches = shape.select(batch_axes).numel();
  group = shape.select(group_axes).numel();
  rows = queries * group;
  keys = extent_along(kKey, query_axis);
  features = node.inputs[kQuery]->shape().back();
  width = shape.back();
  for (const Operand mask : masks) {
    const auto changes_mask = [&](int64_t axis) { return changes(mask, axis); };
    if (changes_mask(query_axis) || std::ranges::any_of(group_axes, changes_mask))
      full_masks.push_back(mask);
  }
}

Index AttentionAxes::index_of(Operand operand, const Dim& batch, const Dim& line,
                              const Dim& column) const {
  const Shape& shape = anchor.output()->shape();
  const int leading = shape.rank() - 2;
  const bool has_rows = operand != kKey && operand != kValue;
  Index index = Shape::filled(leading, 0);
  const auto spread = [&](const Dim& position, const Ints& axes) {
    const Index parts = unflatten_index(position, shape.select(axes));
    for (size_t i = 0; i < axes.size(); ++i) index[axes[i]] = parts[i];
  };
  spread(batch, batch_axes);
  if (has_rows) spread(line % group, group_axes);
  const Index own = {has_rows ? line / group : line, column};
  if (operand == kResult) return index.append(own);
  const Shape& from = anchor.inputs[operand]->shape();
  if (is_mask(operand))
    return broadcast_index(index.append(own), from, shape.with(leading + 1, keys));
  return broadcast_index(index, from.slice(0, from.rank() - 2), shape.slice(0, leading))
      .append(own);
}

}  // namespace plait::codegen
