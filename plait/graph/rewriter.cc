#include "plait/graph/rewriter.h"

#include <utility>

namespace plait {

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

void Rewriter::copy(const Node& node) {
  const std::vector<Tensor> results =
      record(*node.op, operands(node),
             replacement_ ? node.attributes.substitute(replacement_) : node.attributes);
  graph_->set_placement(graph_->nodes().back(), node.placement);
  for (size_t i = 0; i < results.size(); ++i) map(node.outputs[i], results[i]);
}

GraphPtr Rewriter::run(const std::function<void(const Node&)>& visit,
                       const OutputValue& output_value) {
  auto next = source_.outputs().begin();
  const auto add_outputs = [&](size_t position) {
    for (; next != source_.outputs().end() && next->position == position; ++next) {
      const Tensor value = output_value ? output_value(next->value) : (*this)[next->value];
      if (next->target == nullptr) {
        graph_->add_output(value.value(), next->name);
      } else {
        graph_->add_update((*this)[next->target].value(), value.value());
      }
    }
  };
  for (const Node& node : source_.nodes()) {
    add_outputs(node.id);
    const OriginScope origin(node.origin);
    visit(node);
  }
  add_outputs(source_.nodes().size());
  return graph_;
}

}  // namespace plait
