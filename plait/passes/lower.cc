#include "plait/codegen/lower.h"

#include <algorithm>
#include <unordered_set>
#include <utility>

#include "plait/codegen/schedule.h"
#include "plait/graph/op.h"
#include "plait/graph/region.h"
#include "plait/passes/plan.h"

namespace plait::passes {
namespace {

class BufferTable {
 public:
  BufferTable(const Graph& graph, Plan& plan) : plan_(plan), buffers_(graph.values().size(), -1) {
    for (size_t i = 0; i < graph.inputs().size(); ++i)
      add(graph.inputs()[i], Buffer::Kind::kInput, i);
    for (size_t i = 0; i < graph.variables().size(); ++i)
      add(graph.variables()[i], Buffer::Kind::kVariable, i);
  }

  int add(const Value* value, Buffer::Kind kind, size_t position = 0) {
    const Tensor data = kind == Buffer::Kind::kConstant ? value->data : Tensor();
    plan_.buffers.push_back({kind, value->type, value->name, position, data, {}, -1});
    return buffers_[value->id] = static_cast<int>(plan_.buffers.size()) - 1;
  }

  // A result that no step stores is a reshape of a value that has a buffer.
  int find(const Value* value) {
    while (buffers_[value->id] < 0 && !value->is_constant()) {
      PLAIT_CHECK(value->producer->op->is_keeping_bytes(), value->producer->op->name(),
                  " is not stored");
      value = value->producer->inputs.front();
    }
    return buffers_[value->id] < 0 ? add(value, Buffer::Kind::kConstant) : buffers_[value->id];
  }

 private:
  Plan& plan_;
  std::vector<int> buffers_;  // By value.
};

Step lower_group(const Group& group, const DeviceInfo& device, BufferTable& buffers) {
  const bool library = group.claim.kind == Claim::Kind::kLibrary;
  Region region =
      extract_region(group.nodes, library ? KeepConstants::kAll : KeepConstants::kScalars);
  Step step{group.device, region.graph,         std::nullopt, std::move(region.sizes),
            {},           region.inputs.size(), group.claim,  group.reason};
  for (const Value* input : region.inputs) step.buffers.push_back(buffers.find(input));
  for (const Value* output : region.outputs)
    step.buffers.push_back(buffers.add(output, Buffer::Kind::kTemporary));
  if (library) return step;
  step.loops = codegen::lower_region(*step.region, static_cast<int>(step.sizes.size()), group.nest);
  if (device.vector_bytes > 0) codegen::schedule_for_vectors(*step.loops, device.vector_bytes);
  return step;
}

}  // namespace

Plan lower(const Graph& graph, const std::vector<Group>& groups, Targets targets) {
  Plan plan;
  BufferTable buffers(graph, plan);
  for (const Group& group : groups)
    plan.steps.push_back(lower_group(group, targets[group.device].device->info(), buffers));

  std::vector<Output> outputs = graph.outputs();
  std::ranges::stable_partition(outputs,
                                [](const Output& output) { return output.target == nullptr; });
  for (const Output& output : outputs) {
    const int target = output.target == nullptr ? -1 : buffers.find(output.target);
    Buffer& buffer = plan.buffers[buffers.find(output.value)];
    PLAIT_CHECK(buffer.kind == Buffer::Kind::kTemporary, "outputs are isolated");
    buffer.kind = Buffer::Kind::kResult;
    buffer.position = plan.results.size();
    buffer.name = output.target == nullptr ? output.name : output.target->name;
    plan.results.push_back({output.value->type, target});
  }
  for (const auto& [requirement, node] : requirements_of(graph))
    plan.requirements.push_back(requirement);
  std::unordered_set<std::string> seen;
  for (const Value& value : graph.values()) {
    if (!value.shape().is_static() && seen.insert(cat(value.type)).second)
      plan.dynamic_types.push_back(value.type);
  }
  return plan;
}

}  // namespace plait::passes
