#include "plait/graph/pool_ports.h"

#include <algorithm>
#include <memory>
#include <utility>

#include "plait/graph/lang/code.h"
#include "plait/graph/op.h"

namespace plait {
namespace {

const lang::Code* user_code_of(const Node& node) {
  return node.is("Kernel") ? node.attributes.get<lang::CodePtr>("code").get() : nullptr;
}

}  // namespace

std::vector<PoolUse> pool_uses(const Graph& graph) {
  std::vector<PoolUse> uses(graph.values().size(), PoolUse::kNone);
  const auto note = [&](const Value* value, PoolUse use) {
    uses[value->id] = std::max(uses[value->id], use);
  };
  for (const Output& output : graph.outputs()) note(output.value, PoolUse::kOther);
  for (const Node& node : graph.nodes()) {
    if (const lang::Code* code = user_code_of(node)) {
      const std::vector<int> arrays = code->arrays_of(lang::Array::Kind::kOperand);
      for (size_t i = 0; i < arrays.size(); ++i)
        note(node.inputs[i], code->arrays[arrays[i]].is_pool ? PoolUse::kPool : PoolUse::kOther);
      continue;
    }
    const std::vector<Body> bodies = bodies_of(node.attributes);
    const size_t first = bodies.empty() ? node.inputs.size() : node.op->first_argument();
    // A loop's results are its first arguments.
    const bool is_loop =
        node.op->control() != Control::kCall && node.op->control() != Control::kConditional;
    const size_t own = std::min(first + (is_loop ? node.outputs.size() : 0), node.inputs.size());
    for (size_t i = 0; i < own; ++i) note(node.inputs[i], PoolUse::kOther);
    for (const Body& body : bodies) {
      const std::vector<PoolUse> within = pool_uses(*body);
      for (size_t i = first; i < node.inputs.size(); ++i)
        note(node.inputs[i], within[body->inputs()[i - first]->id]);
    }
  }
  return uses;
}

GraphPtr with_ports(const Graph& graph, std::span<const TensorType> inputs,
                    std::span<const Tensor> variables) {
  auto made = std::make_shared<Graph>(graph.name());
  std::vector<const Value*> copies(graph.values().size());
  for (size_t i = 0; const Value* input : graph.inputs())
    copies[input->id] = made->add_input(inputs[i++], input->name);
  for (size_t i = 0; const Value* variable : graph.variables())
    copies[variable->id] = made->add_variable(variables[i++], variable->name);
  for (const Value* constant : graph.constants())
    copies[constant->id] = made->add_constant(constant->data, constant->name);

  const auto with_arguments = [&](const Node& node, const Body& body) -> Body {
    std::vector<TensorType> types;
    bool differs = false;
    for (const Value* parameter : body->inputs()) {
      const Value* argument = node.inputs[node.op->first_argument() + types.size()];
      const bool is_changed = copies[argument->id]->type != argument->type;
      types.push_back(is_changed ? copies[argument->id]->type : parameter->type);
      differs = differs || is_changed;
    }
    return differs ? with_ports(*body, types, {}) : body;
  };
  auto output = graph.outputs().begin();
  const auto add_outputs = [&](size_t position) {
    for (; output != graph.outputs().end() && output->position == position; ++output)
      made->add_output(copies[output->value->id], output->name, *output);
  };
  for (const Node& node : graph.nodes()) {
    add_outputs(node.id);
    std::vector<const Value*> operands;
    for (const Value* input : node.inputs) operands.push_back(copies[input->id]);
    Attributes attributes = node.attributes;
    for (auto& [name, value] : attributes) {
      if (Body* body = std::get_if<Body>(&value)) *body = with_arguments(node, *body);
    }
    const Node& copy = made->add_node(*node.op, std::move(operands), std::move(attributes), node);
    for (size_t i = 0; i < node.outputs.size(); ++i) {
      copies[node.outputs[i]->id] = copy.outputs[i];
      made->set_name(copy.outputs[i], node.outputs[i]->name);
    }
  }
  add_outputs(graph.nodes().size());
  return made;
}

}  // namespace plait
