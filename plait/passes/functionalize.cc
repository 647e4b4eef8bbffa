// Follows the graph with a *place* for each value: a root, which holds a pure value that each write
// replaces, or a view of other places, which is taken again whenever a write has outdated it.
//
// A body works on its caller's places, so arguments that overlap need no care. The roots that it
// writes become the state of its node.
#include <algorithm>
#include <deque>
#include <memory>
#include <ranges>
#include <unordered_map>
#include <unordered_set>
#include <utility>

#include "plait/graph/rewriter.h"
#include "plait/graph/subgraph.h"
#include "plait/graph/updates.h"
#include "plait/ops/ops.h"
#include "plait/passes/passes.h"

namespace plait::passes {
namespace {

struct Place;
using Places = std::vector<Place*>;

struct Place {
  const Shape& shape() const {
    return view != nullptr ? view->output()->shape() : contents.shape();
  }

  Tensor contents;
  int64_t time = 0;  // When `contents` was written, or taken.
  std::shared_ptr<const Places> roots{};

  // Of a view.
  const Node* view = nullptr;
  Places parts{};
  std::vector<Tensor> indices{};  // Its other operands, as they were when it was made.

  // Of a root.
  bool patched = false;  // Some write may change it in part.
  Provenance last_write{};
};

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

// Whether the view shows all of its operand, in the same order.
bool keeps_order(const Node& view) {
  const OpDef& op = view.op->pure();
  if (op.is_keeping_bytes()) return true;
  const Shape& source = view.inputs.front()->shape();
  const Shape& shape = view.output()->shape();
  if (!op.view_map() || source.numel() != shape.numel()) return false;
  const Index index = index_over(shape, "i");
  return flatten_index(op.view_map()({index, source, shape, view.attributes}), source) ==
         flatten_index(index, shape);
}

Tensor with_shape(const Tensor& tensor, const Shape& shape) {
  return tensor.shape() == shape ? tensor : ops::reshape(tensor, shape);
}

// Calls `finish` for each place from `start` up that is not `done`, parts first.
template <typename Done, typename Finish>
void complete(Place& start, const Done& done, const Finish& finish) {
  for (Places stack = {&start}; !stack.empty();) {
    Place& place = *stack.back();
    const size_t height = stack.size();
    if (!done(place)) {
      std::ranges::copy_if(place.parts, std::back_inserter(stack),
                           [&](Place* part) { return !done(*part); });
      if (stack.size() > height) continue;
      finish(place);
    }
    stack.pop_back();
  }
}

// The place's view, of what `part` gives for each of its parts.
template <typename Part>
Tensor take_view(const Place& place, const Part& part) {
  std::vector<Tensor> operands;
  for (Place* each : place.parts) operands.push_back(part(each));
  operands.insert(operands.end(), place.indices.begin(), place.indices.end());
  return record(place.view->op->pure(), operands, place.view->attributes).front();
}

// Where each of the target's elements lies in `root`, or -1 if it lies in another.
Tensor positions_within(const Place& root, Place& target) {
  std::unordered_map<const Place*, Tensor> positions;
  complete(
      target, [&](const Place& place) { return positions.contains(&place); },
      [&](const Place& place) {
        positions[&place] = place.view != nullptr
                                ? take_view(place, [&](Place* part) { return positions.at(part); })
                            : &place == &root ? positions_in(root.shape())
                                              : ops::full(place.shape(), -1, DType::kInt64);
      });
  return positions.at(&target);
}

// The places of a whole program, bodies included.
class Memory {
 public:
  Place* add_root(Tensor contents, bool patched) {
    Place& place = places_.emplace_back(std::move(contents));
    place.roots = std::make_shared<const Places>(1, &place);
    place.patched = patched;
    return &place;
  }

  Place* add_view(const Node& view, const Places& operands) {
    Place place{.view = &view};
    const size_t shown = view.op->shown_operands(operands.size());
    place.parts.assign(operands.begin(), operands.begin() + static_cast<ptrdiff_t>(shown));
    for (Place* index : std::span(operands).subspan(shown)) place.indices.push_back(read(*index));
    place.roots = shown == 1 ? operands.front()->roots
                             : std::make_shared<const Places>(roots_under(place.parts));
    return &places_.emplace_back(std::move(place));
  }

  static Places roots_under(const Places& places) {
    Places roots;
    std::unordered_set<const Place*> seen;
    for (const Place* place : places)
      std::ranges::copy_if(*place->roots, std::back_inserter(roots),
                           [&](Place* root) { return seen.insert(root).second; });
    return roots;
  }

  Tensor read(Place& wanted) {
    const auto is_current = [](const Place& place) {
      if (place.view == nullptr) return true;
      return place.contents.defined() && place.contents.value()->graph == GraphScope::current() &&
             std::ranges::all_of(*place.roots,
                                 [&](const Place* root) { return root->time <= place.time; });
    };
    complete(wanted, is_current, [&](Place& place) {
      const OriginScope origin(*place.view);
      place.contents = take_view(place, [](const Place* part) { return part->contents; });
      place.time = time_;
    });
    return wanted.contents;
  }

  void set(Place& root, Tensor contents) {
    root.contents = std::move(contents);
    root.time = ++time_;
    root.last_write = OriginScope::provenance();
  }

  // `operands` are those of `node`, already read.
  void write(const Node& node, Place& target, const std::vector<Tensor>& operands) {
    const OpDef& op = node.op->pure();
    if (op.patch_rule()) {
      return patch(target, [&](const Tensor& positions) {
        return op.patch_rule()({operands, node.attributes, node.output()->type}, positions);
      });
    }
    std::vector<std::pair<Place*, std::vector<Tensor>>> pending = {{&target, operands}};
    while (!pending.empty()) {
      const auto [place, read] = std::move(pending.back());
      pending.pop_back();
      if (place->view == nullptr || !place->view->is("ConcatInplace")) {
        assign(*place, record(op, read, node.attributes).front());
        continue;
      }
      // The parts do not overlap, so each is written alone, where it lies.
      const auto axis = place->view->attributes.get<int64_t>("axis");
      Shape sizes;
      for (const Place* part : place->parts) sizes.push_back(part->shape()[axis]);
      const size_t first = pending.size();
      for (Place* part : place->parts) pending.push_back({part, {this->read(*part)}});
      for (const Tensor& operand : std::span(read).subspan(1)) {
        const std::vector<Tensor> pieces =
            ops::split(ops::broadcast_to(operand, place->shape()), sizes, axis);
        for (size_t i = 0; i < pieces.size(); ++i) pending[first + i].second.push_back(pieces[i]);
      }
    }
  }

 private:
  void assign(Place& target, const Tensor& values) {
    Place* whole = &target;
    while (whole->parts.size() == 1 && keeps_order(*whole->view)) whole = whole->parts.front();
    if (whole->view != nullptr)
      return patch(target, [&](const Tensor& positions) { return Patch{positions, values}; });
    const Tensor contents = with_shape(values, whole->shape());
    set(*whole, whole->patched ? ops::clone(contents) : contents);
  }

  template <typename Rule>
  void patch(Place& target, const Rule& rule) {
    for (Place* root : *target.roots)
      set(*root, put(root->contents, rule(positions_within(*root, target))));
  }

  std::deque<Place> places_;
  int64_t time_ = 0;
};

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
    return places_[source->id] = memory_.add_root(contents, patched_.contains(source));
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
    std::vector<Tensor> read;
    for (Place* operand : operands) read.push_back(memory_.read(*operand));
    if (node.op->effect() == Effect::kPure)
      return define(node.output(), record(*node.op, read, node.attributes).front());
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
    interface.written = Memory::roots_under(targets);
    const std::unordered_set<const Place*> written(interface.written.begin(),
                                                   interface.written.end());
    std::unordered_set<const Place*> seen = written;
    for (size_t i = 0; i < interface.arguments.size(); ++i) {
      Place& argument = *interface.arguments[i];
      if (node.op->control() != Control::kConditional && i < node.outputs.size() &&
          std::ranges::none_of(
              *argument.roots, [&](const Place* root) { return written.contains(root); })) {
        interface.carried.push_back(i);
        interface.state.push_back(ops::clone(memory_.read(argument)));
        continue;
      }
      complete(
          argument, [&](const Place& place) { return seen.contains(&place); },
          [&](const Place& place) {
            seen.insert(&place);
            if (place.view == nullptr) interface.shared.push_back(place.contents);
            interface.shared.insert(interface.shared.end(), place.indices.begin(),
                                    place.indices.end());
          });
    }
    for (const Place* root : interface.written) interface.state.push_back(root->contents);
    return interface;
  }

  // A loop's step gives its outputs as the new values of the carried arguments.
  Subgraph make_pure(const Graph& body, const Interface& interface, bool is_step) {
    std::vector<TensorType> types;
    for (const Tensor& first : interface.state) types.push_back(first.type());
    SubgraphScope scope(body.name(), types);
    Graph& pure = scope.graph();
    const std::vector<Tensor> state = scope.parameters();
    const size_t carried = interface.carried.size();
    // Every body of the node must capture the same tensors, in the same order.
    for (const Tensor& tensor : interface.shared) GraphScope::value_of(tensor);

    Frame frame(body, memory_);
    for (size_t i = 0; i < interface.arguments.size(); ++i)
      frame.bind(body.inputs()[i], interface.arguments[i]);
    for (size_t i = 0; i < carried; ++i) frame.bind(body.inputs()[interface.carried[i]], state[i]);
    for (size_t i = carried; i < state.size(); ++i)
      memory_.set(*interface.written[i - carried], state[i]);
    const std::vector<Tensor> outputs = frame.run();

    for (size_t i = 0; !is_step && i < outputs.size(); ++i)
      pure.add_output(GraphScope::value_of(outputs[i]), body.outputs()[i].name, body.outputs()[i]);
    for (size_t i = 0; is_step && i < carried; ++i) {
      const size_t result = interface.carried[i];
      pure.add_update(state[i].value(), GraphScope::value_of(outputs[result]),
                      {body.outputs()[result].origin});
    }
    for (size_t i = carried; i < state.size(); ++i) {
      const Place& root = *interface.written[i - carried];
      pure.add_update(state[i].value(), GraphScope::value_of(root.contents), root.last_write);
    }
    return scope.finish();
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
    for (auto& [name, value] : attributes) {
      const bool is_step = is_loop && &value == &attributes.back().second;
      Subgraph pure = make_pure(*std::get<Body>(value), interface, is_step);
      value = std::move(pure.body);
      captures = std::move(pure.captures);
    }
    inputs.insert(inputs.end(), interface.state.begin(), interface.state.end());
    inputs.insert(inputs.end(), captures.begin(), captures.end());
    const std::vector<Tensor> results = record(*node.op, inputs, std::move(attributes));

    auto written = results.end() - std::ssize(interface.written);
    for (Place* root : interface.written) memory_.set(*root, *written++);
    auto next = results.begin();
    for (size_t i = 0; i < node.outputs.size(); ++i) {
      const bool computed = !is_loop || std::ranges::binary_search(interface.carried, i);
      define(node.outputs[i], computed ? *next++ : memory_.read(*interface.arguments[i]));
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
