#include "plait/graph/rewriter.h"

#include <algorithm>
#include <utility>

#include "plait/graph/op.h"

namespace plait {
namespace {

// Whether a copy of `node` in `graph` needs no checks and has no effects to note.
bool is_inferred_as_before(const Node& node, const std::vector<Tensor>& operands,
                           const Graph& graph) {
  const auto is_alike = [&](const Tensor& operand, const Value* input) {
    const Value* value = operand.value();
    return value != nullptr && value->graph == &graph && value->type == input->type;
  };
  return node.op->effect() == Effect::kPure && node.op->control() == Control::kNone &&
         node.written.empty() && node.outputs.size() == 1 &&
         std::ranges::equal(operands, node.inputs, is_alike);
}

}  // namespace

Rewriter::Rewriter(const Graph& source, Dim::Replacement replacement)
    : source_(source),
      replacement_(std::move(replacement)),
      graph_(std::make_shared<Graph>(source.name())),
      scope_(*graph_),
      mapped_(source.values().size()) {
  for (const Value* input : source.inputs()) {
    const Shape shape = replacement_ ? input->shape().substitute(replacement_) : input->shape();
    mapped_[input->id] = graph_->add_input({input->dtype(), shape}, input->name);
  }
  for (const Value* variable : source.variables()) {
    mapped_[variable->id] = graph_->add_variable(variable->data, variable->name);
  }
  targets_ = mapped_;
}

Tensor Rewriter::operator[](const Value* value) {
  const Value*& mapped = mapped_[value->id];
  if (mapped == nullptr && value->is_constant())
    mapped = graph_->add_constant(value->data, value->name);
  PLAIT_CHECK(mapped != nullptr, "value ", value->id, " is used before it is mapped");
  return Tensor(mapped);
}

std::vector<Tensor> Rewriter::operands(const Node& node) {
  std::vector<Tensor> tensors;
  tensors.reserve(node.inputs.size());
  for (const Value* input : node.inputs) tensors.push_back((*this)[input]);
  return tensors;
}

void Rewriter::map(const Value* value, const Tensor& replacement) {
  const Value* mapped = GraphScope::value_of(replacement);
  PLAIT_CHECK(mapped->dtype() == value->dtype() && mapped->shape().size() == value->shape().size(),
              mapped->type, " replaces ", value->type);
  mapped_[value->id] = mapped;
  if (mapped->producer != nullptr && mapped->name.empty() && value->producer != nullptr) {
    graph_->set_name(mapped, value->name);
  }
}

Attributes Rewriter::attributes(const Node& node) const {
  Attributes result = replacement_ ? node.attributes.substitute(replacement_) : node.attributes;
  if (replaced_sizes_.empty()) return result;
  return result.substitute([&](const Dim& atom) {
    const auto found = replaced_sizes_.find(atom);
    return found == replaced_sizes_.end() ? std::nullopt : std::optional(found->second);
  });
}

void Rewriter::replace_size(const Dim& size, const Dim& replacement) {
  replaced_sizes_.emplace(size, replacement);
}

void Rewriter::copy(const Node& node, const std::vector<Tensor>& operands) {
  if (!replacement_ && replaced_sizes_.empty() && is_inferred_as_before(node, operands, *graph_)) {
    std::vector<const Value*> inputs(operands.size());
    std::ranges::transform(operands, inputs.begin(), &Tensor::value);
    Node& copy = graph_->add_inferred_node(*node.op, std::move(inputs), node.attributes,
                                           {node.output()->type});
    static_cast<Provenance&>(copy) = OriginScope::provenance();
    if (copy.source == nullptr) copy.source = node.op;
    copy.requirements = node.requirements;
    copy.placement = node.placement;
    return map(node.output(), Tensor(copy.output()));
  }
  const std::vector<Tensor> results = record(*node.op, operands, attributes(node));
  graph_->set_placement(graph_->nodes().back(), node.placement);
  for (size_t i = 0; i < results.size(); ++i) map(node.outputs[i], results[i]);
}

void Rewriter::add_output(const Output& output, const Tensor& value) {
  if (output.target == nullptr) return graph_->add_output(value.value(), output.name, output);
  graph_->add_update(targets_[output.target->id], value.value(), output);
}

GraphPtr Rewriter::run(const std::function<void(const Node&)>& visit,
                       const OutputValue& output_value) {
  auto next = source_.outputs().begin();
  const auto add_outputs = [&](size_t position) {
    for (; next != source_.outputs().end() && next->position == position; ++next) {
      add_output(*next, output_value ? output_value(next->value) : (*this)[next->value]);
    }
  };
  for (const Node& node : source_.nodes()) {
    add_outputs(node.id);
    const OriginScope origin(node);
    visit(node);
  }
  add_outputs(source_.nodes().size());
  return graph_;
}

GraphPtr copy_graph(const Graph& graph, Dim::Replacement replacement) {
  Rewriter rewriter(graph, std::move(replacement));
  return rewriter.run([&](const Node& node) { rewriter.copy(node); });
}

}  // namespace plait
