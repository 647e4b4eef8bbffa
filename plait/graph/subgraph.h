// Building the graphs that control flow runs.
#pragma once

#include <functional>
#include <memory>
#include <string>
#include <tuple>
#include <type_traits>
#include <utility>
#include <vector>

#include "plait/graph/builder.h"
#include "plait/graph/graph.h"

namespace plait {

// A body, and the tensors from around it that it uses. The body's inputs are its parameters, and
// then one for each capture. Captures are held here, since a body that held them would keep alive
// the graph that holds it.
struct Subgraph {
  size_t parameter_count() const { return body->inputs().size() - captures.size(); }

  Body body;
  std::vector<Tensor> captures;
};

// Opens a new graph within the open one, with an input for each of `parameters`. A tensor of a
// graph around it that an op is given becomes a capture, once; a constant is carried in as a
// constant. With no graph around it, tensors with data are captured by reference.
class SubgraphScope {
 public:
  SubgraphScope(std::string name, const std::vector<TensorType>& parameters);
  SubgraphScope(const SubgraphScope&) = delete;
  SubgraphScope& operator=(const SubgraphScope&) = delete;
  ~SubgraphScope();

  Graph& graph();
  std::vector<Tensor> parameters() const;
  // The graph as it stands, with the outputs that were added. Nothing may be added after this.
  Subgraph finish();

  // Notes the argument that a parameter of the innermost open subgraph is being traced with.
  static void note_argument(const Tensor& parameter, const Tensor& argument);
  // That argument, or the tensor that a capture is, while the input's graph is open. Else null.
  static const Value* outer_value(const Value& input);

 private:
  struct State;
  std::unique_ptr<State> state_;
};

// Records a body's ops on its parameters, and gives its results.
using BodyFunction = std::function<std::vector<Tensor>(const std::vector<Tensor>& parameters)>;

// Runs `function` once in a `SubgraphScope`.
Subgraph trace_subgraph(std::string name, const std::vector<TensorType>& parameters,
                        const BodyFunction& function);

namespace internal {

template <typename Example>
constexpr bool kIsList = std::is_same_v<Example, std::vector<Tensor>> ||
                         std::is_same_v<Example, std::vector<TensorType>>;

// `arguments` gets an entry for each type, which is undefined unless a tensor gave it.
template <typename Example>
void append_types(std::vector<TensorType>& types, std::vector<Tensor>& arguments,
                  const Example& example) {
  if constexpr (kIsList<Example>) {
    for (const auto& one : example) append_types(types, arguments, one);
  } else if constexpr (std::is_arithmetic_v<Example>) {
    types.push_back(
        {std::is_floating_point_v<Example> ? DType::kFloat32 : DType::of<Example>(), {}});
  } else if constexpr (std::is_same_v<Example, Tensor>) {
    types.push_back(example.type());
    arguments.push_back(example);
  } else {
    types.push_back(example);
  }
  arguments.resize(types.size());
}

template <typename Function, typename... Parameters>
std::vector<Tensor> results_of(Function& function, Parameters&... parameters) {
  using Result = std::decay_t<std::invoke_result_t<Function&, Parameters&...>>;
  if constexpr (std::is_void_v<Result>) {
    function(parameters...);
    return {};
  } else if constexpr (std::is_same_v<Result, Tensor>) {
    return {function(parameters...)};
  } else if constexpr (std::is_same_v<Result, std::vector<Tensor>>) {
    return function(parameters...);
  } else {
    return std::apply([](const auto&... results) { return std::vector<Tensor>{results...}; },
                      function(parameters...));
  }
}

template <typename Function, typename... Examples>
constexpr bool takes_tensors_singly() {
  if constexpr ((kIsList<Examples> || ...)) {
    return false;
  } else {
    return std::is_invocable_v<Function&, std::conditional_t<true, Tensor&, Examples>...>;
  }
}

}  // namespace internal

// Traces `function` within the open graph, if there is one. Each of `examples` gives the type of a
// parameter, and is a tensor, a `TensorType`, a number, or a vector of tensors or types. `function`
// takes the tensors singly or as one vector, and gives nothing, a tensor, or a vector or tuple.
template <typename Function, typename... Examples>
Subgraph create_graph(Function&& function, const Examples&... examples) {
  std::vector<TensorType> types;
  std::vector<Tensor> arguments;
  (internal::append_types(types, arguments, examples), ...);
  return trace_subgraph("subgraph", types, [&](std::vector<Tensor> parameters) {
    for (size_t i = 0; i < arguments.size(); ++i)
      SubgraphScope::note_argument(parameters[i], arguments[i]);
    if constexpr (internal::takes_tensors_singly<Function, Examples...>()) {
      return [&]<size_t... kPositions>(std::index_sequence<kPositions...>) {
        return internal::results_of(function, parameters[kPositions]...);
      }(std::index_sequence_for<Examples...>());
    } else {
      return internal::results_of(function, parameters);
    }
  });
}

}  // namespace plait
