#include "plait/codegen/tiles/contraction.h"

#include <algorithm>

#include "plait/graph/op.h"
#include "plait/graph/quantized.h"

namespace plait::codegen {

Index index_at(const Contraction& contraction, const Index& index, const Position& position) {
  const auto spread = [](const Dim& flat, const Index& variables) {
    return unflatten_index(flat, extents_of_variables(variables));
  };
  const Index variables = contraction.batch.append(contraction.rows)
                              .append(contraction.depth)
                              .append({contraction.column});
  const Index values = spread(position.batch, contraction.batch)
                           .append(spread(position.row, contraction.rows))
                           .append(spread(position.tap, contraction.taps()))
                           .append({position.inner, position.column});
  return substituted(index, variables, values);
}

Index substituted(const Index& index, const Index& variables, const Index& values) {
  return index.substitute([&](const Dim& atom) -> std::optional<Dim> {
    const size_t found = std::ranges::find(variables, atom) - variables.begin();
    return found < values.size() ? std::optional(values[found]) : std::nullopt;
  });
}

bool lies_along(const Anchored& anchored, size_t operand, const Index& index, const Dim& variable) {
  return !variable.is_static() && anchored.stride_of(operand, index, variable).value_or(0) == 1;
}

void merge_last_tap(Contraction& contraction, const Dim& address) {
  Index& depth = contraction.depth;
  if (depth.rank() < 2) return;
  const Dim tap = depth[depth.size() - 2], inner = depth.back();
  const Dim extent = extent_of_variable(inner);
  if (tap.is_static() || !extent.is_static() || stride_along(address, tap) != extent ||
      (extent != 1 && stride_along(address, inner) != 1))
    return;
  const Dim both = Dim::index("run", extent_of_variable(tap) * extent);
  for (Index* index : {&contraction.left, &contraction.right})
    *index = substituted(*index, {tap, inner}, {both / extent, both % extent});
  depth.pop_back();
  depth.back() = both;
}

Contraction with_most_rows(const Anchored& anchored, Contraction contraction) {
  const auto place = anchored.place_of(1, contraction.right);
  if (!place) return contraction;
  Index shared, own;
  for (const Dim& variable : contraction.batch)
    (place->address.contains(variable) ? own : shared).push_back(variable);
  contraction.batch = own;
  contraction.rows = shared.append(contraction.rows);
  contraction.right = substituted(contraction.right, shared, Shape::filled(shared.size(), 0));
  return contraction;
}

std::vector<int> inputs_to_pack(const Anchored& anchored, const Contraction& contraction) {
  constexpr double kMostGrowth = 4;
  std::vector<int> inputs = anchored.fixed_inputs_of(1);
  double given = 0;
  for (const int input : inputs)
    given += anchored.region().inputs()[input]->shape().numel().estimate();
  const Index variables =
      contraction.right_batch().append(contraction.depth).append({contraction.column});
  if (extents_of_variables(variables).numel().estimate() > kMostGrowth * given) inputs.clear();
  return inputs;
}

std::optional<Codes> find_codes(const Anchored& anchored, const Contraction& contraction) {
  constexpr int kMostBits = 8;
  const auto is_plain_float = [](const Value* value) {
    return value->dtype().is_float() && !value->dtype().is_packed();
  };
  const Value* value = anchored.anchor().inputs[1];
  Index index = contraction.right;
  const Node* node = value->producer;
  for (; node != nullptr && !node->inputs.empty(); node = value->producer) {
    const Value* source = node->inputs.front();
    if (node->op->view_map()) {
      index = node->op->view_map()({index, source->shape(), value->shape(), node->attributes});
    } else if (!node->is("Cast") || !is_plain_float(source) ||
               value->dtype() != value->dtype().arithmetic()) {
      break;  // A cast to 16 bits has to round.
    }
    value = source;
  }
  if (node == nullptr || !(node->is("Dequantize") || node->is("Cast"))) return std::nullopt;
  const Dim term = contraction.depth.back();
  Codes found{.codes = node->inputs.front(), .index = index};
  const DType dtype = found.codes->dtype();
  if (!dtype.is_integer() || dtype.bits() > kMostBits) return std::nullopt;
  if (node->is("Cast")) return found;

  found.scales = node->inputs[1];
  if (node->inputs.size() > 2) found.zero_points = node->inputs[2];
  found.group = group_index(*node, index);
  const auto changes_with = [](const Index& group, const Dim& variable) {
    return std::ranges::any_of(group, [&](const Dim& dim) { return dim.contains(variable); });
  };
  if (!changes_with(found.group, term)) return found;
  const int64_t size = node->attributes.get<int64_t>("group_size");
  if (size < 2) return std::nullopt;
  const Dim within = Dim::index("within", size);
  const Dim start = Dim::index("group", ceil_div(extent_of_variable(term), size)) * size;
  if (changes_with(substituted(found.group, {term}, {start + within}), within)) return std::nullopt;
  found.run = size;
  return found;
}

}  // namespace plait::codegen
