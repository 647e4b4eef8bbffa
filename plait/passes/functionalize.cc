// Follows the graph with a place for each value. A body works on its caller's places, so arguments
// that overlap need no care, and the roots that it writes become the state of its node.
#include <algorithm>
#include <unordered_set>
#include <utility>

#include "plait/graph/inlining.h"
#include "plait/graph/rewriter.h"
#include "plait/graph/subgraph.h"
#include "plait/ops/ops.h"
#include "plait/passes/kernel_arguments.h"
#include "plait/passes/passes.h"
#include "plait/passes/places.h"

namespace plait::passes {
namespace {

// The roots that a write may change in part.
std::unordered_set<const Value*> find_patched(const Graph& graph) {
  std::vector<bool> through_view(graph.values().size());
  std::unordered_set<const Value*> patched;
  for (const Node& node : graph.nodes()) {
    if (node.op->effect() != Effect::kPure) {
      through_view[node.output()->id] =
          node.op->effect() == Effect::kView || through_view[node.inputs[0]->id];
    }
    for (const size_t operand : node.written) {
      if (node.op->pure().is_elementwise() && !through_view[node.inputs[operand]->id]) continue;
      for (const Value* root : roots_of(*node.inputs[operand])) patched.insert(root);
    }
  }
  return patched;
}

// One graph, added to the one that is open.
class Frame {
 public:
  Frame(const Graph& graph, Memory& memory)
      : graph_(graph),
        memory_(memory),
        patched_(find_patched(graph)),
        places_(graph.values().size()) {}

  void bind(const Value* source, Place* place) { places_[source->id] = place; }
  Place* bind(const Value* source, const Tensor& contents) {
    const bool lasting = source->producer == nullptr;
    return places_[source->id] = memory_.add_root(contents, {patched_.contains(source), lasting});
  }

  // Gives the outputs' values.
  std::vector<Tensor> run() {
    std::vector<Tensor> outputs;
    const auto take_outputs = [&](size_t position) {
      while (outputs.size() < graph_.outputs().size() &&
             graph_.outputs()[outputs.size()].position == position)
        outputs.push_back(memory_.read(*place_of(graph_.outputs()[outputs.size()].value)));
    };
    for (const Node& node : graph_.nodes()) {
      take_outputs(node.id);
      const OriginScope origin(node);
      visit(node);
    }
    take_outputs(graph_.nodes().size());
    return outputs;
  }

 private:
  Place* place_of(const Value* value) {
    if (places_[value->id] == nullptr)
      bind(value, Tensor(GraphScope::current()->add_constant(value->data, value->name)));
    return places_[value->id];
  }

  // A value that will be patched starts as a clone, so that it never comes to share its memory with
  // an equal one.
  void define(const Value* result, Tensor contents) {
    if (patched_.contains(result)) contents = ops::clone(contents);
    const Value* value = GraphScope::value_of(contents);
    if (value->producer != nullptr && value->name.empty())
      GraphScope::current()->set_name(value, result->name);
    bind(result, contents);
  }

  void visit(const Node& node) {
    Places operands;
    for (const Value* input : node.inputs) operands.push_back(place_of(input));
    if (node.op->control() != Control::kNone) return visit_control(node, operands);
    if (node.op->effect() == Effect::kView)
      return bind(node.output(), memory_.add_view(node, operands));
    if (node.op->written_rule()) {
      const std::vector<Tensor> results = run_kernel(node, operands, memory_);
      for (size_t i = 0; i < results.size(); ++i) define(node.outputs[i], results[i]);
      return;
    }
    std::vector<Tensor> read;
    for (Place* operand : operands) read.push_back(memory_.read(*operand));
    if (node.op->effect() == Effect::kPure) {
      const std::vector<Tensor> results = record(*node.op, read, node.attributes);
      for (size_t i = 0; i < results.size(); ++i) define(node.outputs[i], results[i]);
      return;
    }
    memory_.write(node, *operands.front(), read);
    bind(node.output(), operands.front());
  }

  // What the bodies of one node are given.
  struct Interface {
    Places arguments;
    std::vector<size_t> carried;  // The arguments that a loop replaces with its results.
    Places written;               // Roots.
    std::vector<Tensor> state;    // The first values of those two.
    std::vector<Tensor> shared;   // All else that the arguments are made of.
  };

  Interface find_interface(const Node& node, const Places& operands) {
    Interface interface;
    interface.arguments.assign(operands.begin() + static_cast<ptrdiff_t>(node.op->first_argument()),
                               operands.end());
    Places targets;
    for (const size_t operand : node.written) targets.push_back(operands[operand]);
    interface.written = roots_under(targets);
    const std::unordered_set<const Place*> written(interface.written.begin(),
                                                   interface.written.end());
    std::unordered_set<const Place*> seen = written;
    const bool is_loop = node.op->control() != Control::kConditional;
    const std::vector<bool> returned =
        is_loop ? returned_arguments(*bodies_of(node.attributes).back()) : std::vector<bool>();
    for (size_t i = 0; i < interface.arguments.size(); ++i) {
      Place& argument = *interface.arguments[i];
      if (i < returned.size() && !returned[i] &&
          std::ranges::none_of(
              *argument.roots, [&](const Place* root) { return written.contains(root); })) {
        interface.carried.push_back(i);
        interface.state.push_back(ops::clone(memory_.read(argument)));
      } else {
        collect_ingredients(argument, seen, interface.shared);
      }
    }
    for (const Place* root : interface.written) interface.state.push_back(root->contents);
    return interface;
  }

  struct PureBody {
    Subgraph subgraph;
    Places shown;  // By output: an argument that has its value at the end, or null.
  };

  // The argument whose present value `output` is, or null.
  static Place* find_shown(const Tensor& output, const Places& arguments) {
    const Value* value = GraphScope::value_of(output);
    while (value->producer != nullptr && value->producer->is("Clone"))
      value = value->producer->inputs.front();
    const auto found = std::ranges::find_if(arguments, [&](const Place* argument) {
      return argument->view == nullptr && GraphScope::value_of(argument->contents) == value;
    });
    return found == arguments.end() ? nullptr : *found;
  }

  // A loop's step gives its outputs as the new values of the carried arguments.
  PureBody make_pure(const Graph& body, const Interface& interface, bool is_step) {
    std::vector<TensorType> types;
    for (const Tensor& first : interface.state) types.push_back(first.type());
    SubgraphScope scope(body.name(), types);
    Graph& pure = scope.graph();
    const std::vector<Tensor> state = scope.parameters();
    const size_t carried = interface.carried.size();
    // Every body of the node must capture the same tensors, in the same order.
    for (const Tensor& tensor : interface.shared) GraphScope::value_of(tensor);

    Frame frame(body, memory_);
    std::vector<std::pair<Place*, Place::Role>> outer_roles;
    for (Place* root : interface.written)
      outer_roles.emplace_back(root, std::exchange(root->role, {.lasting = true}));
    for (size_t i = 0; i < interface.arguments.size(); ++i) {
      Place& argument = *interface.arguments[i];
      const Value* input = body.inputs()[i];
      frame.bind(input, &argument);
      if (!input->written || (argument.view == nullptr && !frame.patched_.contains(input)))
        continue;
      for (Place* root : *argument.roots) root->role.patched = true;
    }
    for (size_t i = 0; i < carried; ++i) frame.bind(body.inputs()[interface.carried[i]], state[i]);
    for (size_t i = carried; i < state.size(); ++i)
      memory_.set(*interface.written[i - carried], state[i]);
    const std::vector<Tensor> outputs = frame.run();
    for (const auto& [root, role] : outer_roles) root->role = role;

    Places shown;
    for (size_t i = 0; !is_step && i < outputs.size(); ++i) {
      pure.add_output(GraphScope::value_of(outputs[i]), body.outputs()[i].name, body.outputs()[i]);
      if (carried == 0) shown.push_back(find_shown(outputs[i], interface.arguments));
    }
    for (size_t i = 0; is_step && i < carried; ++i) {
      const size_t result = interface.carried[i];
      pure.add_update(state[i].value(), GraphScope::value_of(outputs[result]),
                      {body.outputs()[result].origin});
    }
    for (size_t i = carried; i < state.size(); ++i) {
      const Place& root = *interface.written[i - carried];
      pure.add_update(state[i].value(), GraphScope::value_of(root.contents), root.last_write);
    }
    return {scope.finish(), std::move(shown)};
  }

  void visit_control(const Node& node, const Places& operands) {
    PLAIT_CHECK(node.op->control() != Control::kCall, "calls are inlined");
    const bool is_loop = node.op->control() != Control::kConditional;
    std::vector<Tensor> inputs;
    for (Place* own : std::span(operands).first(node.op->first_argument()))
      inputs.push_back(memory_.read(*own));
    const Interface interface = find_interface(node, operands);
    Attributes attributes = node.attributes;
    std::vector<Tensor> captures;
    std::vector<Places> shown;
    for (auto& [name, value] : attributes) {
      const bool is_step = is_loop && &value == &attributes.back().second;
      PureBody pure = make_pure(*std::get<Body>(value), interface, is_step);
      value = std::move(pure.subgraph.body);
      captures = std::move(pure.subgraph.captures);
      shown.push_back(std::move(pure.shown));
    }
    inputs.insert(inputs.end(), interface.state.begin(), interface.state.end());
    inputs.insert(inputs.end(), captures.begin(), captures.end());
    const std::vector<Tensor> results = record(*node.op, inputs, std::move(attributes));

    auto written = results.end() - std::ssize(interface.written);
    for (Place* root : interface.written) memory_.set(*root, *written++);
    auto next = results.begin();
    for (size_t i = 0; i < node.outputs.size(); ++i) {
      const bool computed = !is_loop || std::ranges::binary_search(interface.carried, i);
      const Tensor result = computed ? *next++ : memory_.read(*interface.arguments[i]);
      // What both branches leave in an argument need not be copied out of them.
      Place* same = !is_loop && shown[0][i] == shown[1][i] ? shown[0][i] : nullptr;
      define(node.outputs[i], same != nullptr ? same->contents : result);
    }
  }

  const Graph& graph_;
  Memory& memory_;
  std::unordered_set<const Value*> patched_;
  Places places_;  // By value.
};

}  // namespace

GraphPtr functionalize(const Graph& graph) {
  Rewriter rewriter(graph);
  Memory memory;
  Frame frame(graph, memory);
  std::vector<std::pair<const Value*, const Place*>> written;
  for (const auto* sources : {&graph.inputs(), &graph.variables()}) {
    for (const Value* source : *sources) {
      const Place* place = frame.bind(source, rewriter[source]);
      if (source->written) written.emplace_back(rewriter[source].value(), place);
    }
  }
  const std::vector<Tensor> outputs = frame.run();
  for (size_t i = 0; i < outputs.size(); ++i) rewriter.add_output(graph.outputs()[i], outputs[i]);
  for (const auto& [source, place] : written)
    rewriter.graph().add_update(source, place->contents.value(), place->last_write);
  return rewriter.graph().shared_from_this();
}

}  // namespace plait::passes
