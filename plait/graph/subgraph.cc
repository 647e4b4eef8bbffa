#include "plait/graph/subgraph.h"

#include <algorithm>
#include <unordered_map>
#include <utility>

#include "plait/graph/inlining.h"
#include "plait/graph/ir.h"
#include "plait/graph/rewriter.h"

namespace plait {
namespace {

// Beyond what a graph may hold, and well within the stack.
constexpr int kMostOpen = 64;

// What stands for each variable of `model` in the outermost graph. A variable is known again by its
// first value, which it shares with its copies and with no other.
std::vector<Tensor> adopt_variables(const Graph& model, Graph& host) {
  std::unordered_map<const void*, std::vector<const Value*>> adopted;
  for (auto held = host.variables().rbegin(); held != host.variables().rend(); ++held)
    adopted[(*held)->data.identity()].push_back(*held);
  std::vector<Tensor> variables;
  for (const Value* variable : model.variables()) {
    if (std::vector<const Value*>& held = adopted[variable->data.identity()]; !held.empty()) {
      variables.emplace_back(held.back());
      held.pop_back();
      continue;
    }
    std::string name = variable->name;
    for (int number = 1; host.has_source(name); ++number) name = cat(variable->name, '_', number);
    variables.emplace_back(host.add_variable(variable->data, std::move(name)));
  }
  return variables;
}

// With no graph to hold them, variables can only be read.
std::vector<Tensor> first_values(const Graph& model) {
  std::vector<Tensor> values;
  for (const Value* variable : model.variables()) {
    if (variable->written) {
      fail(ErrorKind::kValue, "the program writes its variable ", quote(variable->name),
           ", so cannot run at once; run it in a Session, or call it in a graph");
    }
    values.push_back(variable->data);
  }
  return values;
}

}  // namespace

struct SubgraphScope::State {
  explicit State(std::string name)
      : graph(std::make_shared<Graph>(std::move(name))), outer(std::exchange(innermost, this)) {}
  State(const State&) = delete;
  State& operator=(const State&) = delete;
  ~State() { innermost = outer; }

  static inline thread_local State* innermost = nullptr;

  GraphPtr graph;
  std::optional<GraphScope> scope{std::in_place, *graph};
  std::vector<Tensor> parameters;
  std::unordered_map<const Value*, Tensor> arguments;
  State* outer;
};

SubgraphScope::SubgraphScope(std::string name, const std::vector<TensorType>& parameters)
    : state_(std::make_unique<State>(std::move(name))) {
  GraphScope& scope = *state_->scope;
  scope.depth_ = scope.outer_ == nullptr ? 1 : scope.outer_->depth_ + 1;
  if (scope.depth_ > kMostOpen) {
    fail(ErrorKind::kValue, "create_graph: ", kMostOpen,
         " subgraphs are open within each other; a subgraph cannot call itself, so use a loop");
  }
  for (const TensorType& type : parameters)
    state_->parameters.emplace_back(state_->graph->add_input(type, ""));
}

SubgraphScope::~SubgraphScope() = default;

Graph& SubgraphScope::graph() { return *state_->graph; }

std::vector<Tensor> SubgraphScope::parameters() const { return state_->parameters; }

Subgraph SubgraphScope::finish() {
  PLAIT_CHECK(state_->scope && GraphScope::current() == state_->graph.get());
  Subgraph subgraph{state_->graph, std::move(state_->scope->captures_)};
  state_->scope.reset();
  // A body's inputs are its first values, and a capture may have come later.
  const std::vector<const Value*>& inputs = subgraph.body->inputs();
  if (!inputs.empty() && std::cmp_not_equal(inputs.back()->id + 1, inputs.size()))
    subgraph.body = copy_graph(*subgraph.body);
  return subgraph;
}

void SubgraphScope::note_argument(const Tensor& parameter, const Tensor& argument) {
  PLAIT_CHECK(State::innermost != nullptr);
  State::innermost->arguments[parameter.value()] = argument;
}

const Value* SubgraphScope::outer_value(const Value& input) {
  const State* state = State::innermost;
  while (state != nullptr && state->graph.get() != input.graph) state = state->outer;
  if (state == nullptr || !state->scope) return nullptr;
  if (const auto found = state->arguments.find(&input); found != state->arguments.end())
    return found->second.value();
  const std::vector<const Value*>& inputs = state->graph->inputs();
  const std::vector<Tensor>& captures = state->scope->captures_;
  const auto from_end = static_cast<size_t>(inputs.end() - std::ranges::find(inputs, &input));
  return from_end > 0 && from_end <= captures.size() ? captures[captures.size() - from_end].value()
                                                     : nullptr;
}

Subgraph trace_subgraph(std::string name, const std::vector<TensorType>& parameters,
                        const BodyFunction& function) {
  SubgraphScope scope(std::move(name), parameters);
  for (const Tensor& result : function(scope.parameters())) {
    const Value* value = GraphScope::value_of(result);
    check_within_reach(*value, "create_graph");
    scope.graph().add_output(value, "", OriginScope::provenance());
  }
  return scope.finish();
}

void Ir::open_unless_open(std::optional<GraphScope>& scope) {
  if (GraphScope::outermost() != main_.get()) scope.emplace(*main_);
}

Subgraph Ir::trace_subgraph(std::string name, const std::vector<TensorType>& parameters,
                            const BodyFunction& function) {
  std::optional<GraphScope> scope;
  open_unless_open(scope);
  return plait::trace_subgraph(std::move(name), parameters, function);
}

Ir::operator Subgraph() const {
  Graph* host = GraphScope::outermost();
  if (host == main_.get()) fail(ErrorKind::kValue, "call: a program cannot call itself");
  const std::vector<Tensor> variables =
      host ? adopt_variables(*main_, *host) : first_values(*main_);
  SubgraphScope scope(main_->name(), {});
  std::vector<Tensor> sources;
  for (const Value* input : main_->inputs())
    sources.emplace_back(scope.graph().add_input(input->type, input->name));
  for (const Tensor& variable : variables) sources.emplace_back(GraphScope::value_of(variable));
  const std::vector<Output>& outputs = main_->outputs();
  const std::vector<Tensor> results =
      inline_graph(*main_, sources, {.aliasing_results = std::vector(outputs.size(), true)});
  for (size_t i = 0; i < results.size(); ++i)
    scope.graph().add_output(results[i].value(), outputs[i].name, {outputs[i].origin});
  return scope.finish();
}

}  // namespace plait
