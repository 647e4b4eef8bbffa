#include "plait/graph/region.h"

#include <algorithm>
#include <array>
#include <unordered_map>

#include "plait/graph/op.h"

namespace plait {

Dim size_symbol(size_t position) {
  static const std::array<Dim, 4> first = {"s0", "s1", "s2", "s3"};
  return position < first.size() ? first[position] : Dim("s" + std::to_string(position));
}

Sizes region_sizes(std::span<const int64_t> values) {
  Sizes sizes;
  for (size_t i = 0; i < values.size(); ++i) sizes["s" + std::to_string(i)] = values[i];
  return sizes;
}

Region extract_region(std::span<const Node* const> nodes, KeepConstants keep) {
  Region region{.graph = std::make_shared<Graph>("region"),
                .inputs = {},
                .outputs = nodes.back()->outputs,
                .sizes = {}};
  Graph& graph = *region.graph;
  const Dim::Replacement rename = [&](const Dim& atom) -> std::optional<Dim> {
    if (!atom.atom()->is_symbol()) return std::nullopt;
    const size_t position = std::ranges::find(region.sizes, atom) - region.sizes.begin();
    if (position == region.sizes.size()) region.sizes.push_back(atom);
    return size_symbol(position);
  };
  const auto renamed = [&](const Value* value) {
    return TensorType{value->dtype(), value->shape().substitute(rename)};
  };

  std::unordered_map<const Value*, const Value*> inside;
  const auto import = [&](const Value* value) {
    if (value->is_constant() && keep != KeepConstants::kNone &&
        (keep == KeepConstants::kAll || value->shape().numel() == 1)) {
      return graph.add_constant(value->data);
    }
    region.inputs.push_back(value);
    return graph.add_input(renamed(value), "in" + std::to_string(region.inputs.size() - 1));
  };
  for (const Node* node : nodes) {
    std::vector<const Value*> inputs;
    for (const Value* input : node->inputs) {
      const Value*& mapped = inside[input];
      if (mapped == nullptr) mapped = import(input);
      inputs.push_back(mapped);
    }
    std::vector<TensorType> results;
    for (const Value* output : node->outputs) results.push_back(renamed(output));
    // The size that a node measures has no value when its kernel is launched.
    Attributes attributes = node->op->is_measuring() ? Attributes{{"size", Dim("measured")}}
                                                     : node->attributes.substitute(rename);
    Node& copy =
        graph.add_inferred_node(*node->op, std::move(inputs), std::move(attributes), results);
    static_cast<Provenance&>(copy) = *node;
    for (size_t i = 0; i < results.size(); ++i) inside[node->outputs[i]] = copy.outputs[i];
  }
  for (size_t i = 0; i < region.outputs.size(); ++i) {
    graph.add_output(inside[region.outputs[i]], "out" + std::to_string(i));
  }
  return region;
}

}  // namespace plait
