#include "plait/passes/versions.h"

#include <algorithm>

#include "plait/graph/updates.h"

namespace plait::passes {

std::vector<Tie> ties_of(const Node& node) {
  std::vector<Tie> ties;
  for (size_t i = 0; i < node.outputs.size(); ++i) {
    const int operand = overwritten_operand(node, i);
    if (operand >= 0)
      ties.push_back({static_cast<size_t>(operand), node.inputs[operand], node.outputs[i]});
  }
  return ties;
}

bool has_writes(const Graph& graph) {
  return std::ranges::any_of(graph.outputs(),
                             [](const Output& output) { return output.target != nullptr; }) ||
         std::ranges::any_of(graph.nodes(),
                             [](const Node& node) { return !ties_of(node).empty(); });
}

const Value* holder_of(const Value* value) {
  while (value->producer != nullptr && value->producer->op->is_keeping_bytes())
    value = value->producer->inputs.front();
  return value;
}

const Value* previous_version(const Value* value) {
  const Node* node = value->producer;
  if (node == nullptr) return nullptr;
  const int operand = node->op->is_keeping_bytes()
                          ? 0
                          : overwritten_operand(*node, value->id - node->outputs.front()->id);
  return operand < 0 ? nullptr : node->inputs[operand];
}

bool is_users_write(const Provenance& provenance) {
  return provenance.source->effect() == Effect::kWrite || provenance.source->written_rule() ||
         provenance.source->control() != Control::kNone;
}

std::string describe(const Provenance& provenance) {
  return cat(provenance.source->name(), provenance.origin.empty() ? "" : " at ", provenance.origin);
}

Versions::Versions(const Graph& graph)
    : is_target_(graph.values().size()), overwritten_at_(graph.values().size(), kNever) {
  for (const Output& output : graph.outputs()) {
    if (output.target != nullptr) is_target_[output.target->id] = true;
  }
  for (const Node& node : graph.nodes()) {
    for (const Tie& tie : ties_of(node)) {
      int& first = overwritten_at_[holder_of(tie.base)->id];
      first = std::min(first, node.id);
    }
  }
  for (const Value& value : graph.values()) {
    const bool folded = value.producer != nullptr && value.producer->op->view_map() &&
                        overwritten_at(&value) == kNever;
    owners_.push_back(folded ? owner(value.producer->inputs.front()) : &value);
  }
  std::vector<int> readable_until = overwritten_at_;
  for (const Node& node : graph.nodes()) {
    int& deadline = deadlines_.emplace_back(kNever);
    // An operand whose time is up is stored, so it sets no limit.
    for (const Value* input : node.inputs) {
      if (readable_until[input->id] > node.id)
        deadline = std::min(deadline, readable_until[input->id]);
    }
    if (node.placement.library || node.op->ends_kernel() || !node.op->element_rule()) continue;
    if (overwritten_at(node.output()) == kNever) readable_until[node.output()->id] = deadline;
  }
}

}  // namespace plait::passes
