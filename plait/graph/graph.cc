#include "plait/graph/graph.h"

#include <utility>

#include "plait/graph/inference.h"
#include "plait/graph/ir.h"
#include "plait/graph/op.h"

namespace plait {
namespace {

// Reserves `name`, or if that is empty, the first of `stem`, `stem`_1... that is free.
std::string claim_name(std::unordered_set<std::string>& taken, std::string name, const char* stem,
                       const char* holder) {
  for (size_t number = taken.size(); name.empty(); ++number) {
    const std::string fresh = number == 0 ? stem : cat(stem, '_', number);
    if (!taken.contains(fresh)) name = fresh;
  }
  if (!taken.insert(name).second) {
    fail(ErrorKind::kValue, "the graph already has ", holder, " named ", quote(name));
  }
  return name;
}

void check_writable(const OpDef& op, const Value& target, const std::string& origin) {
  const char* problem = target.root->is_constant() ? "a constant; make it a variable, or clone it"
                        : target.repeats
                            ? "a view that may show one element twice, such as a broadcast"
                            : nullptr;
  if (problem == nullptr) return;
  fail(ErrorKind::kValue, with_origin(origin, op.function_name()), ": cannot write to ", problem);
}

}  // namespace

bool Node::is(std::string_view op_name) const { return op->name() == op_name; }

Value& Graph::add_value(Value::Kind kind, TensorType type, std::string name) {
  Value& value = values_.emplace_back();
  value.kind = kind;
  value.type = std::move(type);
  value.name = std::move(name);
  value.id = static_cast<int>(values_.size()) - 1;
  value.graph = this;
  value.root = &value;
  return value;
}

void Graph::check_owns(const Value* value, std::string_view user) const {
  PLAIT_CHECK(value != nullptr, user);
  if (value->graph != this) {
    fail(ErrorKind::kValue, user, ": was given a tensor (", value->type, ") of another graph");
  }
}

const Value* Graph::add_input(TensorType type, std::string name) {
  check_type(type, cat("input ", quote(name)));
  name = claim_name(source_names_, std::move(name), "input", "an input or variable");
  return inputs_.emplace_back(&add_value(Value::Kind::kInput, std::move(type), std::move(name)));
}

const Value* Graph::add_constant(const Tensor& data, std::string name) {
  Tensor held = data.contiguous();
  Value& value = add_value(Value::Kind::kConstant, data.type(), std::move(name));
  value.data = std::move(held);
  return constants_.emplace_back(&value);
}

const Value* Graph::add_variable(const Tensor& data, std::string name) {
  Tensor held = data.contiguous();
  name = claim_name(source_names_, std::move(name), "variable", "an input or variable");
  Value& value = add_value(Value::Kind::kVariable, data.type(), std::move(name));
  value.data = std::move(held);
  return variables_.emplace_back(&value);
}

const Node& Graph::add_node(const OpDef& op, std::vector<const Value*> inputs,
                            Attributes attributes, std::string origin) {
  std::vector<TensorType> types;
  for (const Value* input : inputs) {
    if (input == nullptr || input->graph != this) check_owns(input, op.function_name());
    types.push_back(input->type);
  }
  Inferred inferred = infer(op, types, std::move(attributes), origin);
  if (op.effect() == Effect::kWrite) check_writable(op, *inputs.front(), origin);

  Node& node =
      add_inferred_node(op, std::move(inputs), std::move(inferred.attributes), inferred.results);
  node.requirements = std::move(inferred.requirements);
  node.origin = std::move(origin);
  if (op.effect() != Effect::kPure) {
    const Value& source = *node.inputs.front();
    Value& alias = values_[node.output()->id];
    alias.root = source.root;
    if (op.effect() == Effect::kView) {
      alias.repeats = source.repeats || !op.pure().write_back();
      values_[source.root->id].has_views = true;
    }
  }
  return node;
}

Node& Graph::add_inferred_node(const OpDef& op, std::vector<const Value*> inputs,
                               Attributes attributes, const std::vector<TensorType>& results) {
  Node& node = nodes_.emplace_back();
  node.op = &op;
  node.inputs = std::move(inputs);
  node.attributes = std::move(attributes);
  node.id = static_cast<int>(nodes_.size()) - 1;
  for (const TensorType& type : results) {
    Value& result = add_value(Value::Kind::kResult, type, "");
    result.producer = &node;
    node.outputs.push_back(&result);
  }
  return node;
}

void Graph::add_output(const Value* value, std::string name) {
  check_owns(value, "output");
  name = claim_name(output_names_, std::move(name), "output", "an output");
  outputs_.push_back({std::move(name), value, nodes_.size(), nullptr});
}

void Graph::add_update(const Value* target, const Value* value) {
  check_owns(target, "update");
  check_owns(value, "update");
  if (target->kind != Value::Kind::kInput && target->kind != Value::Kind::kVariable) {
    fail(ErrorKind::kValue, "update: the target must be an input or a variable");
  }
  if (target->dtype() != value->dtype() || target->shape().size() != value->shape().size()) {
    fail(ErrorKind::kValue, "update: ", quote(target->name), " is ", target->type,
         ", but the value is ", value->type);
  }
  outputs_.push_back({"", value, nodes_.size(), target});
}

void Graph::set_name(const Value* value, std::string name) {
  check_owns(value, "set_name");
  PLAIT_CHECK(value->is_constant() || value->kind == Value::Kind::kResult);
  values_[value->id].name = std::move(name);
}

void Graph::set_data(const Value* variable, const Tensor& data) {
  check_owns(variable, "set_data");
  PLAIT_CHECK(variable->kind == Value::Kind::kVariable && variable->type == data.type());
  values_[variable->id].data = data.contiguous();
}

void Graph::set_placement(const Node& node, Placement placement) {
  PLAIT_CHECK(&nodes_.at(node.id) == &node);
  nodes_[node.id].placement = placement;
}

std::vector<int> count_uses(const Graph& graph) {
  std::vector<int> uses(graph.values().size());
  for (const Node& node : graph.nodes()) {
    for (const Value* input : node.inputs) ++uses[input->id];
  }
  for (const Output& output : graph.outputs()) ++uses[output.value->id];
  return uses;
}

NamedTensors Ir::inputs() const {
  NamedTensors named;
  for (const Value* input : main_->inputs()) named.emplace_back(input->name, Tensor(input));
  return named;
}

NamedTensors Ir::outputs() const {
  NamedTensors named;
  for (const Output& output : main_->outputs()) {
    if (output.target == nullptr) named.emplace_back(output.name, Tensor(output.value));
  }
  return named;
}

}  // namespace plait
