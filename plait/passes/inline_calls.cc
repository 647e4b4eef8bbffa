// A loop means `arguments[:k] = body(arguments...)`, so an argument that the body replaces is the
// caller's tensor in the first turn and a value of the loop's own after that. Where a write could
// tell the two apart, the first turn is peeled off, and later passes meet only the second kind.
#include <algorithm>
#include <functional>
#include <unordered_map>
#include <unordered_set>
#include <utility>

#include "plait/graph/data_sizes.h"
#include "plait/graph/inlining.h"
#include "plait/graph/op.h"
#include "plait/graph/rewriter.h"
#include "plait/graph/subgraph.h"
#include "plait/ops/ops.h"
#include "plait/passes/passes.h"
#include "plait/passes/places.h"

namespace plait::passes {
namespace {

using Tensors = std::vector<Tensor>;

Tensors prepended(const Tensor& first, Tensors rest) {
  rest.insert(rest.begin(), first);
  return rest;
}

struct Loop {
  explicit Loop(const Attributes& attributes)
      : body(*attributes.get<Body>("body")),
        condition(attributes.find("condition") ? attributes.get<Body>("condition") : nullptr),
        returned(returned_arguments(body)) {
    for (size_t i = 0; i < std::min(returned.size(), body.inputs().size()); ++i) {
      if (!returned[i]) replaced.push_back(i);
    }
  }

  bool writes(size_t argument) const {
    return body.inputs()[argument]->written ||
           (condition != nullptr && condition->inputs()[argument]->written);
  }

  const Graph& body;
  Body condition;  // Null for a `Repeat`.
  std::vector<bool> returned;
  std::vector<size_t> replaced;  // The carried arguments that are not returned as they are.
};

class CallInliner {
 public:
  explicit CallInliner(const Graph& graph) {
    for (const Dim& size : sizes_found_within(graph)) sizes_.insert(size);
    for (const Value* input : graph.inputs())
      sizes_.insert(input->shape().begin(), input->shape().end());
  }

  Tensors add(const OpDef& op, const Tensors& operands, const Attributes& attributes) {
    if (op.control() == Control::kNone) return record(op, operands, attributes);
    const Tensors arguments(operands.begin() + static_cast<ptrdiff_t>(op.first_argument()),
                            operands.end());
    if (op.control() == Control::kCall) return expand(*attributes.get<Body>("body"), arguments);
    std::vector<size_t> replaced;
    if (op.control() != Control::kConditional) {
      const Loop loop(attributes);
      if (first_turn_differs(loop, arguments)) {
        return loop.condition != nullptr ? peel_while(op, loop, arguments)
                                         : peel_repeat(op, loop, operands.front(), arguments);
      }
      replaced = loop.replaced;
    }
    Attributes bodies;
    for (const auto& [name, value] : attributes) {
      const Graph& body = *std::get<Body>(value);
      const auto trace = [&](const Tensors& parameters) { return expand_as_is(body, parameters); };
      bodies.emplace_back(name, make_body(body, input_types(body), arguments, replaced, trace));
    }
    return record(op, operands, std::move(bodies));
  }

 private:
  using Memory = std::vector<const Value*>;

  // The roots that `tensor` may show, looking out through the bodies that are being made.
  Memory memory_of(const Tensor& tensor) const {
    Memory memory;
    for (const Value* root : roots_of(*tensor.value())) {
      if (const auto outer = outer_memory_.find(root); outer != outer_memory_.end()) {
        memory.insert(memory.end(), outer->second.begin(), outer->second.end());
      } else {
        memory.push_back(root);
      }
    }
    std::ranges::sort(memory);
    memory.erase(std::ranges::unique(memory).begin(), memory.end());
    return memory;
  }

  bool first_turn_differs(const Loop& loop, const Tensors& arguments) const {
    std::unordered_set<const Value*> written;
    for (size_t i = 0; i < arguments.size(); ++i) {
      if (!loop.writes(i)) continue;
      for (const Value* root : memory_of(arguments[i])) written.insert(root);
    }
    return std::ranges::any_of(loop.replaced, [&](size_t i) {
      return std::ranges::any_of(memory_of(arguments[i]),
                                 [&](const Value* root) { return written.contains(root); });
    });
  }

  // A body named as `like` for `arguments`, of which those at `values` share memory with no other.
  Body make_body(const Graph& like, const std::vector<TensorType>& types, const Tensors& arguments,
                 const std::vector<size_t>& values, const BodyFunction& function) {
    const auto trace = [&](const Tensors& parameters) {
      for (size_t i = 0; i < parameters.size(); ++i)
        outer_memory_[parameters[i].value()] = memory_of(arguments[i]);
      for (const size_t i : values) outer_memory_.erase(parameters[i].value());
      Tensors results = function(parameters);
      for (const Tensor& parameter : parameters) outer_memory_.erase(parameter.value());
      return results;
    };
    return trace_subgraph(like.name(), types, trace).body;
  }

  Body make_body(const Graph& like, const Tensors& arguments, const std::vector<size_t>& values,
                 const BodyFunction& function) {
    std::vector<TensorType> types;
    for (const Tensor& argument : arguments) types.push_back(argument.type());
    return make_body(like, types, arguments, values, function);
  }

  Tensors expand(const Graph& body, Tensors arguments, std::vector<bool> aliasing_results = {}) {
    // The two shapes are equal whenever the graph runs, but may be written differently.
    for (size_t i = 0; i < arguments.size(); ++i) {
      const Shape& shape = body.inputs()[i]->shape();
      if (arguments[i].shape() != shape) arguments[i] = ops::reshape_(arguments[i], shape);
    }
    return inline_graph(
        body, arguments,
        {std::move(aliasing_results), nullptr, std::bind_front(&CallInliner::add, this)});
  }

  Tensors expand_as_is(const Graph& body, const Tensors& arguments) {
    return expand(body, arguments, std::vector(body.outputs().size(), true));
  }

  // Runs the body once, and gives the arguments of the next turn.
  Tensors turn(const Loop& loop, Tensors arguments) {
    const Tensors results = expand(loop.body, arguments, loop.returned);
    for (const size_t i : loop.replaced)
      arguments[i] = with_shape(results[i], arguments[i].shape());
    return arguments;
  }

  // A turn after the first, which may not write the values that it is given.
  Tensors later_turn(const Loop& loop, Tensors arguments) {
    for (const size_t i : loop.replaced) {
      if (loop.body.inputs()[i]->written) arguments[i] = ops::clone(arguments[i]);
    }
    return turn(loop, std::move(arguments));
  }

  // Makes the first turn if `go`. A `While` asks its condition again, and `go` becomes the answer.
  // Even a turn that is certain stays one node, so that data flow orders all of it before the rest.
  Tensors first_turn_if(Tensor& go, const Loop& loop, Tensors arguments) {
    const auto branch = [&](bool taken) {
      return make_body(loop.body, arguments, {}, [&](const Tensors& parameters) {
        const Tensors next = taken ? turn(loop, parameters) : parameters;
        Tensors results;
        for (const size_t i : loop.replaced) results.push_back(next[i]);
        if (loop.condition != nullptr)
          results.push_back(taken ? expand(*loop.condition, next).front()
                                  : Operand(false).to_tensor());
        return results;
      });
    };
    const Tensors results = record(op_named("Conditional"), prepended(go, arguments),
                                   {{"then_branch", branch(true)}, {"else_branch", branch(false)}});
    for (size_t i = 0; i < loop.replaced.size(); ++i) arguments[loop.replaced[i]] = results[i];
    if (loop.condition != nullptr) go = results.back();
    return arguments;
  }

  Tensors peel_repeat(const OpDef& op, const Loop& loop, const Tensor& count, Tensors arguments) {
    const Tensor rest = ops::sub(ops::maximum(count, 1), 1);
    Tensor go = ops::greater(count, 0);
    arguments = first_turn_if(go, loop, std::move(arguments));
    const Body body =
        make_body(loop.body, arguments, loop.replaced, [&](const Tensors& parameters) {
          Tensors next = later_turn(loop, parameters);
          next.resize(loop.returned.size());
          return next;
        });
    return record(op, prepended(rest, arguments), {{"body", body}});
  }

  // The condition moves to the end of the body, where it may write the body's results, and the loop
  // carries its answer as a first argument.
  Tensors peel_while(const OpDef& op, const Loop& loop, Tensors arguments) {
    // This copy of the condition stands around the others, so its sizes need other names.
    const Body first = with_renamed_sizes(loop.condition, sizes_);
    Tensor go = expand(*first, arguments).front();
    arguments = first_turn_if(go, loop, std::move(arguments));
    arguments = prepended(go, std::move(arguments));
    std::vector<size_t> values = {0};
    for (const size_t i : loop.replaced) values.push_back(i + 1);
    const Body condition =
        make_body(*loop.condition, arguments, values,
                  [](const Tensors& parameters) { return Tensors{parameters.front()}; });
    const Body body = make_body(loop.body, arguments, values, [&](const Tensors& parameters) {
      Tensors next = later_turn(loop, {parameters.begin() + 1, parameters.end()});
      const Tensor again = expand(*loop.condition, next).front();
      next.resize(loop.returned.size());
      return prepended(again, std::move(next));
    });
    Tensors results = record(op, arguments, {{"condition", condition}, {"body", body}});
    results.erase(results.begin());
    return results;
  }

  // For each input of a body that is being made, the memory of its argument.
  std::unordered_map<const Value*, Memory> outer_memory_;
  std::unordered_set<Dim> sizes_;  // Every name that the program has for one.
};

}  // namespace

GraphPtr inline_calls(const Graph& graph) {
  // No pass changes the graph that it is given, so this one can serve as its own result.
  if (std::ranges::none_of(graph.nodes(),
                           [](const Node& node) { return node.op->control() != Control::kNone; }))
    return std::const_pointer_cast<Graph>(graph.shared_from_this());
  Rewriter rewriter(graph);
  CallInliner inliner(graph);
  return rewriter.run([&](const Node& node) {
    const Tensors results = inliner.add(*node.op, rewriter.operands(node), node.attributes);
    for (size_t i = 0; i < results.size(); ++i) rewriter.map(node.outputs[i], results[i]);
  });
}

}  // namespace plait::passes
