#include "plait/graph/builder.h"

#include <utility>

#include "plait/graph/inference.h"
#include "plait/graph/op.h"

namespace plait {
namespace {

thread_local GraphScope* open_scope = nullptr;
thread_local const std::string* open_origin = nullptr;
Executor* installed_executor = nullptr;

Graph& open_graph(const char* user) {
  if (Graph* graph = GraphScope::current()) return *graph;
  fail(ErrorKind::kValue, user, ": no graph is open; use `with ir.main_graph:` or a GraphScope");
}

std::vector<Tensor> run_at_once(const OpDef& op, const std::vector<Tensor>& operands,
                                Attributes attributes) {
  std::vector<TensorType> types;
  for (const Tensor& operand : operands) {
    if (operand.value() != nullptr) {
      fail(ErrorKind::kValue, op.function_name(), ": was given a graph's tensor (", operand.type(),
           "), but no graph is open");
    }
    types.push_back(operand.type());
  }
  const Inferred inferred = infer(op, types, std::move(attributes));
  if (op.effect() == Effect::kView) {
    const Tensor& source = operands.front();
    const Shape& shape = inferred.results.front().shape;
    if (!shape.is_static())
      fail(ErrorKind::kValue, op.function_name(), ": named dimensions exist only in graphs");
    const Index index =
        op.pure().view_map()({index_over(shape, "i"), source.shape(), shape, inferred.attributes});
    return {source.view(shape, index, !op.pure().write_back())};
  }
  const std::string device = operands.empty() ? "cpu" : operands.front().device();
  std::vector<Tensor> results =
      Executor::installed().run(op.pure(), operands, inferred.attributes, device);
  if (op.effect() == Effect::kPure) return results;
  operands.front().assign(results.front());
  return {operands.front()};
}

}  // namespace

GraphScope::GraphScope(Graph& graph, Capture capture)
    : graph_(graph.shared_from_this()),
      capture_(std::move(capture)),
      outer_(std::exchange(open_scope, this)) {}

GraphScope::GraphScope(std::nullptr_t) : outer_(std::exchange(open_scope, this)) {}

GraphScope::~GraphScope() { open_scope = outer_; }

Graph* GraphScope::current() { return open_scope == nullptr ? nullptr : open_scope->graph_.get(); }

const Value* GraphScope::value_of(const Tensor& tensor) {
  if (tensor.value() != nullptr) return tensor.value();
  open_graph("capture");
  return (open_scope->capture_ ? open_scope->capture_(tensor) : constant(tensor)).value();
}

OriginScope::OriginScope(std::string origin)
    : origin_(std::move(origin)), outer_(std::exchange(open_origin, &origin_)) {}

OriginScope::~OriginScope() { open_origin = outer_; }

const std::string* OriginScope::current() { return open_origin; }

Tensor input(Shape shape, DType dtype, std::string name) {
  return Tensor(open_graph("input").add_input({dtype, std::move(shape)}, std::move(name)));
}

Tensor constant(const Tensor& data, std::string name) {
  return Tensor(open_graph("constant").add_constant(data.copy(), std::move(name)));
}

Tensor variable(const Tensor& data, std::string name) {
  return Tensor(open_graph("variable").add_variable(data.copy(), std::move(name)));
}

void output(const Tensor& tensor, std::string name) {
  open_graph("output").add_output(GraphScope::value_of(tensor), std::move(name));
}

std::vector<Tensor> record(const OpDef& op, const std::vector<Tensor>& operands,
                           Attributes attributes) {
  Graph* graph = GraphScope::current();
  if (graph == nullptr) return run_at_once(op, operands, std::move(attributes));
  std::vector<const Value*> inputs;
  inputs.reserve(operands.size());
  for (const Tensor& operand : operands) inputs.push_back(GraphScope::value_of(operand));
  const Node& node = graph->add_node(op, std::move(inputs), std::move(attributes),
                                     open_origin == nullptr ? "" : *open_origin);
  return {node.outputs.begin(), node.outputs.end()};
}

Executor& Executor::installed() {
  PLAIT_CHECK(installed_executor != nullptr, "the runtime is not linked");
  return *installed_executor;
}

void Executor::install(Executor& executor) { installed_executor = &executor; }

}  // namespace plait
