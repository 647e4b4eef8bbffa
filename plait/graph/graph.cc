#include "plait/graph/graph.h"

#include <algorithm>
#include <ranges>
#include <span>
#include <utility>

#include "plait/graph/data_sizes.h"
#include "plait/graph/footprints.h"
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

// The passes recurse into bodies, and copy one for each call.
constexpr int kMostDepth = 32;
constexpr int64_t kMostExpandedSize = 10'000'000;

std::vector<size_t> written_operands(const OpDef& op, size_t count, const Attributes& attributes) {
  if (op.written_rule()) return op.written_rule()(attributes);
  if (op.effect() == Effect::kWrite) return {0};
  const std::vector<Body> bodies = bodies_of(attributes);
  std::vector<size_t> written;
  for (size_t i = op.first_argument(); !bodies.empty() && i < count; ++i) {
    const auto writes = [&](const Body& body) {
      return body->inputs()[i - op.first_argument()]->written;
    };
    if (std::ranges::any_of(bodies, writes)) written.push_back(i);
  }
  return written;
}

bool may_speak(const Node& node) {
  if (node.op->speaking_rule()) return node.op->speaking_rule()(node.attributes);
  return node.op->control() != Control::kNone &&
         std::ranges::any_of(bodies_of(node.attributes), &Graph::speaks);
}

bool is_joint_view(const Value& root) {
  return root.producer != nullptr && root.producer->op->effect() == Effect::kView;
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
  check_type(type, "input " + quote(name));
  name = claim_name(source_names_, std::move(name), "input", "an input or variable");
  for (const Dim& extent : type.shape) {
    if (const Atom* atom = extent.atom()) size_names_.insert(atom->name);
  }
  return inputs_.emplace_back(&add_value(Value::Kind::kInput, std::move(type), std::move(name)));
}

const Value* Graph::add_constant(const Tensor& data, std::string name) {
  Tensor held = data.to("cpu").contiguous();
  Value& value = add_value(Value::Kind::kConstant, data.type(), std::move(name));
  value.data = std::move(held);
  return constants_.emplace_back(&value);
}

const Value* Graph::add_variable(const Tensor& data, std::string name) {
  Tensor held = data.to("cpu").contiguous();
  name = claim_name(source_names_, std::move(name), "variable", "an input or variable");
  Value& value = add_value(Value::Kind::kVariable, data.type(), std::move(name));
  value.data = std::move(held);
  return variables_.emplace_back(&value);
}

const Node& Graph::add_node(const OpDef& op, std::vector<const Value*> inputs,
                            Attributes attributes, Provenance provenance) {
  std::vector<TensorType> types;
  types.reserve(inputs.size());
  for (const Value* input : inputs) {
    if (input == nullptr || input->graph != this) check_owns(input, op.function_name());
    types.push_back(input->type);
  }
  const std::string& origin = provenance.origin;
  Inferred inferred = infer(op, types, std::move(attributes), origin);
  const std::vector<Body> bodies = bodies_of(inferred.attributes);
  std::vector<size_t> written = written_operands(op, inputs.size(), inferred.attributes);
  for (const size_t operand : written) check_writable(op, *inputs[operand], origin);
  int depth = depth_;
  int64_t size = expanded_size_ + 1;
  for (const Body& body : bodies) {
    depth = std::max(depth, body->depth() + 1);
    size += body->expanded_size();
  }
  if (depth > kMostDepth || (!bodies.empty() && size > kMostExpandedSize)) {
    fail(ErrorKind::kValue, with_origin(origin, op.function_name()), ": subgraphs may nest ",
         kMostDepth, " deep and expand to ", kMostExpandedSize, " nodes, but these nest ", depth,
         " deep and expand to ", size);
  }
  depth_ = depth;
  expanded_size_ = size - 1;  // The node itself counts when it is appended.

  Node& node =
      add_inferred_node(op, std::move(inputs), std::move(inferred.attributes), inferred.results);
  node.requirements = std::move(inferred.requirements);
  node.written = std::move(written);
  if (provenance.source == nullptr) provenance.source = &op;
  static_cast<Provenance&>(node) = std::move(provenance);
  note_effects(node);
  return node;
}

void Graph::check_writable(const OpDef& op, const Value& target, const std::string& origin) {
  const auto refuse = [&](const char* problem) {
    fail(ErrorKind::kValue, with_origin(origin, op.function_name()), ": cannot write to ", problem);
  };
  if (std::ranges::any_of(roots_of(target), &Value::is_constant))
    refuse("a constant; make it a variable, or clone it");
  if (!target.repeats) return;
  if (footprints_ == nullptr) footprints_ = std::make_shared<Footprints>();
  std::vector<const Value*> cleared;
  if (footprints_->may_repeat(target, cleared))
    refuse("a view that may show one element twice, such as a broadcast");
  for (const Value* view : cleared) values_[view->id].repeats = false;
}

void Graph::note_effects(Node& node) {
  for (const size_t operand : node.written) {
    for (const Value* root : roots_of(*node.inputs[operand])) values_[root->id].written = true;
  }
  if (node.op->effect() == Effect::kPure) return;
  Value& alias = values_[node.output()->id];
  const size_t shown = node.op->shown_operands(node.inputs.size());
  if (shown == 1) alias.root = node.inputs.front()->root;
  values_[alias.root->id].has_views = true;
  alias.repeats = node.op->effect() == Effect::kView && node.op->pure().is_repeating();
  // Whether parts that may share a root do overlap is left until one is written.
  std::unordered_set<const Value*> roots;
  for (const Value* source : std::span(node.inputs).first(shown)) {
    alias.repeats =
        alias.repeats || source->repeats ||
        (shown > 1 && (is_joint_view(*source->root) || !roots.insert(source->root).second));
    values_[source->root->id].has_views = true;
  }
}

Node& Graph::add_inferred_node(const OpDef& op, std::vector<const Value*> inputs,
                               Attributes attributes, const std::vector<TensorType>& results) {
  ++expanded_size_;
  Node& node = nodes_.emplace_back();
  node.op = node.source = &op;
  node.inputs = std::move(inputs);
  node.attributes = std::move(attributes);
  node.id = static_cast<int>(nodes_.size()) - 1;
  for (const TensorType& type : results) {
    Value& result = add_value(Value::Kind::kResult, type, "");
    result.producer = &node;
    node.outputs.push_back(&result);
  }
  note_sizes(node);
  node.speaks = may_speak(node);
  speaks_ = speaks_ || node.speaks;
  return node;
}

void Graph::note_sizes(const Node& node) {
  if (node.op->finds_sizes()) {
    finds_sizes_ = true;
    for (const Dim& size : sizes_found_by(node)) size_names_.insert(size.atom()->name);
  }
  if (node.op->control() == Control::kNone) return;
  for (const Body& body : bodies_of(node.attributes)) {
    if (!body->finds_sizes_) continue;
    finds_sizes_ = true;
    size_names_.insert(body->size_names_.begin(), body->size_names_.end());
  }
}

Dim Graph::new_size(std::string_view stem) {
  return claim_name(size_names_, "", std::string(stem).c_str(), "a dimension");
}

void Graph::add_output(const Value* value, std::string name, Provenance provenance) {
  check_owns(value, "output");
  name = claim_name(output_names_, std::move(name), "output", "an output");
  provenance.device.clear();  // It is no op, and lies wherever its value does.
  outputs_.push_back({std::move(provenance), std::move(name), value, nodes_.size(), nullptr});
}

void Graph::add_update(const Value* target, const Value* value, Provenance provenance) {
  check_owns(target, "update");
  check_owns(value, "update");
  if (target->kind != Value::Kind::kInput && target->kind != Value::Kind::kVariable) {
    fail(ErrorKind::kValue, "update: the target must be an input or a variable");
  }
  if (target->dtype() != value->dtype() || target->shape().size() != value->shape().size()) {
    fail(ErrorKind::kValue, "update: ", quote(target->name), " is ", target->type,
         ", but the value is ", value->type);
  }
  outputs_.push_back({std::move(provenance), "", value, nodes_.size(), target});
}

void Graph::set_name(const Value* value, std::string name) {
  check_owns(value, "set_name");
  PLAIT_CHECK(value->is_constant() || value->kind == Value::Kind::kResult);
  values_[value->id].name = std::move(name);
}

void Graph::set_data(const Value* variable, const Tensor& data) {
  check_owns(variable, "set_data");
  PLAIT_CHECK(variable->kind == Value::Kind::kVariable && variable->type == data.type());
  values_[variable->id].data = data.to("cpu").contiguous();
}

void Graph::set_placement(const Node& node, Placement placement) {
  PLAIT_CHECK(&nodes_.at(node.id) == &node);
  nodes_[node.id].placement = std::move(placement);
}

std::vector<int> count_uses(const Graph& graph) {
  std::vector<int> uses(graph.values().size());
  for (const Node& node : graph.nodes()) {
    for (const Value* input : node.inputs) ++uses[input->id];
  }
  for (const Output& output : graph.outputs()) ++uses[output.value->id];
  return uses;
}

std::vector<const Value*> roots_of(const Value& value) {
  if (!is_joint_view(*value.root)) return {value.root};
  std::vector<const Value*> roots;
  std::unordered_set<const Value*> seen;
  for (std::vector<const Value*> stack = {value.root}; !stack.empty();) {
    const Value* root = stack.back();
    stack.pop_back();
    if (!seen.insert(root).second) continue;
    if (!is_joint_view(*root)) {
      roots.push_back(root);
      continue;
    }
    for (const Value* part : std::views::reverse(root->producer->inputs))
      stack.push_back(part->root);
  }
  return roots;
}

std::vector<Body> bodies_of(const Attributes& attributes) {
  std::vector<Body> bodies;
  for (const auto& [name, value] : attributes) {
    if (const Body* body = std::get_if<Body>(&value)) bodies.push_back(*body);
  }
  return bodies;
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
