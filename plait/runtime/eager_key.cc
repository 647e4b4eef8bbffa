#include "plait/runtime/eager_key.h"

#include <utility>

namespace plait::eager {
namespace {

// Of a longer list, equal lengths share a name, lest the expressions for its sizes grow too long.
constexpr size_t kMostLengths = 16;

bool has_lengths(const Request& request, const Shape& shape) {
  return shape.size() == 1 && request.operands.size() <= kMostLengths;
}

bool names_found_size(const OpDef& op, std::string_view attribute) {
  const AttributeDef* declared = op.finds_sizes() ? op.find_attribute(attribute) : nullptr;
  return declared != nullptr && declared->names_found_size;
}

// Adds an input for the memory beneath an operand, and gives the view of it that is the operand.
const Value* add_in_place(Graph& graph, const TensorType& type, const Ints& codes, bool written) {
  Shape strides;
  Dim start = 0;
  for (size_t axis = 0; axis < type.shape.size(); ++axis) {
    strides.push_back(Naming::named(codes[axis]));
    if (codes[axis] < 0) start -= (type.shape[axis] - 1) * strides.back();
  }
  const Value* memory = graph.add_input({type.dtype, {Naming::named(codes.back())}}, "");
  const OpDef& view = op_named("Strided");
  return graph
      .add_node(written ? *view.inplace() : view, {memory},
                {{"shape", type.shape}, {"strides", strides}, {"start", start}})
      .output();
}

}  // namespace

Key::Key(const Request& request, bool exact) : exact_(exact), naming_(exact) {
  add(reinterpret_cast<intptr_t>(&request.op));
  add(request.threads * int64_t{2} + (exact ? 1 : 0));
  add(std::ssize(request.devices));
  for (const std::string& device : request.devices) add_value(device);
  add(std::ssize(request.operands));
  for (const Tensor& operand : request.operands) {
    const TensorType& type = operand.type();
    add_value(type.dtype);
    add_extents(type.shape, has_lengths(request, type.shape));
  }
  add(static_cast<int64_t>(request.in_place.to_ullong()));
  for (size_t i = 0; request.in_place.any() && i < request.operands.size(); ++i) {
    if (request.is_in_place(i)) add_value(naming_.codes_in_place(request.operands[i]));
  }
  for (const auto& [name, value] : request.attributes) {
    if (names_found_size(request.op, name)) continue;
    add_value(name);
    add(static_cast<int64_t>(value.index()));
    std::visit([this](const auto& held) { add_value(held); }, value);
  }
}

GraphPtr graph_of(const Request& request, bool exact) {
  const OpDef& op = request.op;
  Naming naming(exact);
  const auto rename = [&](Shape& shape, bool are_lengths) {
    for (Dim& extent : shape) naming.rename(extent, are_lengths);
  };
  auto graph = std::make_shared<Graph>();
  std::vector<TensorType> types;
  for (const Tensor& operand : request.operands)
    rename(types.emplace_back(operand.type()).shape, has_lengths(request, operand.shape()));
  std::vector<const Value*> inputs;
  for (size_t i = 0; i < types.size(); ++i) {
    inputs.push_back(!exact && request.is_in_place(i)
                         ? add_in_place(*graph, types[i],
                                        naming.codes_in_place(request.operands[i]),
                                        i == 0 && op.effect() == Effect::kWrite)
                         : graph->add_input(types[i], ""));
  }
  Attributes attributes = request.attributes;
  for (auto& [name, value] : attributes) {
    if (exact || names_found_size(op, name)) continue;
    if (auto* extent = std::get_if<Dim>(&value)) naming.rename(*extent, true);
    if (auto* shape = std::get_if<Shape>(&value)) rename(*shape, shape->size() == 1);
  }
  for (const AttributeDef& attribute : op.attributes()) {
    if (attribute.names_found_size) attributes.set(attribute.name, Dim("found_" + attribute.name));
  }
  const Node& node = graph->add_node(op, std::move(inputs), std::move(attributes));
  if (op.effect() == Effect::kWrite) return graph;
  for (const Value* result : node.outputs) graph->add_output(result, "");
  return graph;
}

}  // namespace plait::eager
