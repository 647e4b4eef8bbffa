#include "plait/runtime/replay.h"

#include "plait/graph/builder.h"
#include "plait/graph/op.h"

namespace plait {
namespace {

std::vector<Tensor> run_on_first_able(const OpDef& op, const std::vector<Tensor>& operands,
                                      const Attributes& attributes, passes::Targets targets) {
  try {
    return Executor::installed().run(op, operands, attributes, targets.front().name);
  } catch (const Error& error) {
    if (error.kind() != ErrorKind::kUnsupported || targets.size() == 1) throw;
    return run_on_first_able(op, operands, attributes, targets.subspan(1));
  }
}

}  // namespace

std::vector<Tensor> replay(const Graph& graph, const Sizes& sizes, std::span<const Tensor> inputs,
                           std::span<const Tensor> variables, passes::Targets targets) {
  const GraphScope at_once(nullptr);
  std::vector<Tensor> values(graph.values().size());
  for (size_t i = 0; i < inputs.size(); ++i) values[graph.inputs()[i]->id] = inputs[i];
  for (size_t i = 0; i < variables.size(); ++i) values[graph.variables()[i]->id] = variables[i];
  for (const Value* constant : graph.constants()) values[constant->id] = constant->data;

  std::vector<Tensor> outputs;
  const auto take_outputs = [&](size_t position) {
    while (outputs.size() < graph.outputs().size() &&
           graph.outputs()[outputs.size()].position == position) {
      outputs.push_back(values[graph.outputs()[outputs.size()].value->id].copy());
    }
  };
  for (const Node& node : graph.nodes()) {
    take_outputs(node.id);
    std::vector<Tensor> operands;
    operands.reserve(node.inputs.size());
    for (const Value* input : node.inputs) operands.push_back(values[input->id]);
    const Attributes attributes =
        node.attributes.substitute([&](const Dim& atom) { return Dim(atom.evaluate(sizes)); });
    std::vector<Tensor> results =
        node.op->effect() == Effect::kView
            ? record(*node.op, operands, attributes)
            : run_on_first_able(node.op->pure(), operands, attributes, targets);
    if (node.op->effect() == Effect::kWrite) {
      operands.front().assign(results.front());
      results.front() = operands.front();
    }
    for (size_t i = 0; i < results.size(); ++i) values[node.outputs[i]->id] = results[i];
  }
  take_outputs(graph.nodes().size());
  return outputs;
}

}  // namespace plait
