#include "plait/runtime/replay.h"

#include <algorithm>
#include <optional>
#include <utility>

#include "plait/core/device_memory.h"
#include "plait/devices/device.h"
#include "plait/graph/at_once.h"
#include "plait/graph/builder.h"
#include "plait/graph/data_sizes.h"
#include "plait/graph/inference.h"
#include "plait/graph/inlining.h"
#include "plait/graph/reserved.h"
#include "plait/runtime/binding.h"
#include "plait/runtime/interruption.h"
#include "plait/runtime/requirements.h"
#include "plait/runtime/signals.h"

namespace plait {
namespace {

using Tensors = std::vector<Tensor>;

class Replay {
 public:
  // With a `home`, every value that it makes lies there.
  Replay(Sizes sizes, EagerContext& context, const std::string* home)
      : sizes_(std::move(sizes)), context_(context), home_(home) {}

  // The outputs that are `returned` arguments of a loop come as they are, and the others as copies.
  Tensors run(const Graph& graph, std::span<const Tensor> inputs,
              std::span<const Tensor> variables = {}, const std::vector<bool>& returned = {}) {
    Tensors values(graph.values().size());
    for (size_t i = 0; i < inputs.size(); ++i) values[graph.inputs()[i]->id] = inputs[i];
    for (size_t i = 0; i < variables.size(); ++i) values[graph.variables()[i]->id] = variables[i];
    for (const Value* constant : graph.constants()) values[constant->id] = at_home(constant->data);

    Tensors outputs;
    const auto take_outputs = [&](size_t position) {
      for (size_t i = outputs.size();
           i < graph.outputs().size() && graph.outputs()[i].position == position; ++i) {
        const Tensor& value = values[graph.outputs()[i].value->id];
        outputs.push_back(i < returned.size() && returned[i] ? value : value.copy());
      }
    };
    std::vector<int> uses = count_uses(graph);
    for (const Node& node : graph.nodes()) {
      take_outputs(node.id);
      Tensors operands;
      for (const Value* input : node.inputs) {
        operands.push_back(values[input->id]);
        if (--uses[input->id] == 0) values[input->id] = Tensor();
      }
      Tensors results = run_node(node, operands);
      for (size_t i = 0; i < results.size(); ++i)
        values[node.outputs[i]->id] = std::move(results[i]);
    }
    take_outputs(graph.nodes().size());
    return outputs;
  }

 private:
  Tensor at_home(const Tensor& value) const { return home_ != nullptr ? value.to(*home_) : value; }

  Tensors run_node(const Node& node, const Tensors& operands) {
    // Oracles take no notice of pins.
    const bool is_pinned =
        !node.device.empty() && !std::ranges::all_of(context_.devices, [](const std::string& name) {
          return open_device(name).info().literal;
        });
    std::vector<std::string> devices;
    if (is_pinned) devices = std::exchange(context_.devices, {node.device});
    Tensors results = node.op->control() == Control::kNone ? run_and_measure(node, operands)
                                                           : run_control(node, operands);
    if (is_pinned) context_.devices = std::move(devices);
    if (node.op->effect() == Effect::kPure) {
      for (Tensor& result : results) result = at_home(result);
    }
    return results;
  }

  // Learns the sizes that the node finds, in place of what an earlier turn of a loop found. One
  // that no result shows is the node's own affair.
  Tensors run_and_measure(const Node& node, const Tensors& operands) {
    if (!node.op->finds_sizes()) return run_op(node, operands);
    const std::vector<Dim> found = sizes_found_by(node);
    for (const Dim& size : found) sizes_.erase(size.atom()->name);
    Tensors results = run_op(node, operands);
    if (node.op->is_measuring()) {
      sizes_[found.front().atom()->name] = results.front().item<int64_t>();
    } else {
      while (
          std::ranges::any_of(found, [&](const Dim& size) { return solve(size, node, results); })) {
      }
    }
    return results;
  }

  // Whether `size` was unknown, and an extent that is the sum of it and of known sizes tells it.
  bool solve(const Dim& size, const Node& node, const Tensors& results) {
    if (is_known(size, sizes_)) return false;
    for (size_t i = 0; i < results.size(); ++i) {
      const Shape& shape = node.outputs[i]->shape();
      for (size_t axis = 0; axis < shape.size(); ++axis) {
        const Dim rest = shape[axis] - size;
        if (!is_known(rest, sizes_)) continue;
        sizes_[size.atom()->name] = results[i].shape()[axis].value() - rest.evaluate(sizes_);
        return true;
      }
    }
    return false;
  }

  Tensors run_op(const Node& node, const Tensors& operands) {
    for (const Requirement& requirement : node.requirements) {
      if (is_known(requirement.left, sizes_) && is_known(requirement.right, sizes_) &&
          !requirement.holds(sizes_))
        fail_requirement(node, sizes_);
    }
    Attributes attributes = node.attributes.substitute([&](const Dim& atom) {
      return is_known(atom, sizes_) ? std::optional<Dim>(atom.evaluate(sizes_)) : std::nullopt;
    });
    try {
      if (node.op->effect() == Effect::kView)
        return run_at_once(*node.op, operands, std::move(attributes));
      return run_eagerly(*node.op, operands, attributes, context_);
    } catch (const Error& error) {
      throw Error(error.kind(), with_origin(node.origin, error.what()));
    }
  }

  Tensors run_control(const Node& node, const Tensors& operands) {
    const Control control = node.op->control();
    const std::vector<Body> bodies = bodies_of(node.attributes);
    Tensors arguments(operands.begin() + static_cast<ptrdiff_t>(node.op->first_argument()),
                      operands.end());
    if (control == Control::kCall) return run(*bodies.front(), arguments);
    if (control == Control::kConditional)
      return run(*bodies[operands.front().item<bool>() ? 0 : 1], arguments);

    const std::vector<bool> returned = returned_arguments(*bodies.back());
    int64_t left = control == Control::kRepeat ? operands.front().item<int64_t>() : 0;
    while (control == Control::kRepeat ? left-- > 0
                                       : run(*bodies.front(), arguments).front().item<bool>()) {
      std::ranges::move(run(*bodies.back(), arguments, {}, returned), arguments.begin());
      interruption_.note_turn();
    }
    arguments.resize(node.outputs.size());
    for (Tensor& result : arguments) result = result.copy();
    return arguments;
  }

  Sizes sizes_;
  EagerContext& context_;
  const std::string* home_;
  Interruption interruption_;
};

// Whether it makes one alias of several tensors, which must then lie in one memory.
bool joins(const Graph& graph) {
  return std::ranges::any_of(graph.nodes(), [](const Node& node) {
    return (node.op->effect() == Effect::kView && node.op->operands().front().is_list()) ||
           std::ranges::any_of(bodies_of(node.attributes),
                               [](const Body& body) { return joins(*body); });
  });
}

}  // namespace

std::vector<Tensor> replay(const Graph& graph, const Sizes& sizes, std::span<const Tensor> inputs,
                           std::span<const Tensor> variables, EagerContext& context) {
  const GraphScope at_once(nullptr);
  const OneRun one_run;
  const OnDevice unpinned(nullptr);
  if (!joins(graph)) return Replay(sizes, context, nullptr).run(graph, inputs, variables);

  // Inputs that overlap cannot move, so all else comes to them.
  const auto stays = [&](const Tensor& input) {
    return std::ranges::any_of(
        inputs, [&](const Tensor& other) { return &other != &input && input.may_overlap(other); });
  };
  const auto first = std::ranges::find_if(inputs, stays);
  const std::string& home =
      first != inputs.end() ? first->device() : DeviceMemory::name_for(context.devices.front());
  Substitutes substitutes;
  const auto gather = [&](std::span<const Tensor> given, const std::vector<const Value*>& ports) {
    Tensors gathered;
    for (const Tensor& tensor : given) {
      const bool moves = tensor.device() != home && !is_reserved(tensor) && !stays(tensor);
      gathered.push_back(moves ? substitutes.ready(tensor, home, ports[gathered.size()]->written)
                               : tensor);
    }
    return gathered;
  };
  Tensors outputs =
      Replay(sizes, context, &home)
          .run(graph, gather(inputs, graph.inputs()), gather(variables, graph.variables()));
  substitutes.write_back();
  return outputs;
}

}  // namespace plait
