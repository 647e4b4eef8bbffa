#include "plait/graph/builder.h"

#include <atomic>
#include <optional>
#include <utility>

#include "plait/graph/at_once.h"
#include "plait/graph/inference.h"
#include "plait/graph/op.h"

namespace plait {
namespace {

thread_local GraphScope* open_scope = nullptr;
thread_local const Provenance* open_origin = nullptr;
thread_local int open_sequence = 0;
thread_local const std::string* open_device = nullptr;
Executor* installed_executor = nullptr;

Graph& open_graph(const char* user) {
  if (Graph* graph = GraphScope::current()) return *graph;
  fail(ErrorKind::kValue, user, ": no graph is open; use `with ir.main_graph:` or a GraphScope");
}

}  // namespace

GraphScope::GraphScope(Graph& graph, Capture capture)
    : graph_(graph.shared_from_this()),
      capture_(std::move(capture)),
      outer_(std::exchange(open_scope, this)) {}

GraphScope::GraphScope(std::nullptr_t) : outer_(std::exchange(open_scope, this)) {}

GraphScope::~GraphScope() { open_scope = outer_; }

Graph* GraphScope::current() { return open_scope == nullptr ? nullptr : open_scope->graph_.get(); }

GraphScope* GraphScope::base() {
  GraphScope* scope = open_scope;
  while (scope != nullptr && scope->depth_ > 0) scope = scope->outer_;
  return scope;
}

Graph* GraphScope::outermost() {
  const GraphScope* scope = base();
  return scope == nullptr ? nullptr : scope->graph_.get();
}

Dim GraphScope::new_size(std::string_view stem) {
  open_graph("a size that depends on data");
  const GraphScope* scope = open_scope;
  while (scope->depth_ > 0 && scope->outer_ != nullptr && scope->outer_->graph_ != nullptr)
    scope = scope->outer_;
  return scope->graph_->new_size(stem);
}

bool GraphScope::is_within(const Graph* graph) const {
  for (const GraphScope* scope = this; scope->depth_ > 0 && scope->outer_ != nullptr;) {
    scope = scope->outer_;
    if (scope->graph_.get() == graph) return true;
  }
  return false;
}

// The subgraphs in between capture nothing yet: each does when a node in it comes to use this one.
const Value* GraphScope::capture(const Tensor& tensor) {
  if (const auto found = stand_ins_.find(tensor.identity()); found != stand_ins_.end())
    return found->second.second;
  const Value* value = tensor.value();
  const Value* stand_in = nullptr;
  if (value != nullptr && value->is_constant()) {
    stand_in = graph_->add_constant(value->data, value->name);
  } else {
    const std::string name = tensor.name();
    stand_in = graph_->add_input(tensor.type(), graph_->has_source(name) ? "" : name);
    captures_.push_back(tensor);
  }
  stand_ins_.emplace(tensor.identity(), std::pair(tensor, stand_in));
  return stand_in;
}

const Value* GraphScope::value_of(const Tensor& tensor) {
  if (const Value* value = tensor.value()) {
    const bool captured = open_scope != nullptr && open_scope->is_within(value->graph);
    return captured ? open_scope->capture(tensor) : value;
  }
  open_graph("capture");
  GraphScope* around = base();
  if (around == nullptr || around->graph_ == nullptr) return open_scope->capture(tensor);
  if (!around->capture_) return constant(tensor).value();
  Tensor stand_in;
  {
    std::optional<GraphScope> reopened;
    if (around != open_scope) reopened.emplace(*around->graph_, around->capture_);
    stand_in = around->capture_(tensor);
  }
  PLAIT_CHECK(stand_in.value() != nullptr);
  return value_of(stand_in);
}

void check_within_reach(const Value& value, std::string_view user) {
  if (value.graph == GraphScope::current()) return;
  fail(ErrorKind::kValue, with_origin(OriginScope::provenance().origin, user),
       ": was given a tensor (", value.type, ") of another graph, ", quote(value.graph->name()),
       "; a tensor leaves a subgraph or a program only as a result of calling it");
}

OriginScope::OriginScope(std::string origin) : OriginScope(Provenance{std::move(origin)}) {}

OriginScope::OriginScope(Provenance provenance)
    : provenance_(std::move(provenance)), outer_(std::exchange(open_origin, &provenance_)) {}

OriginScope::~OriginScope() { open_origin = outer_; }

const std::string* OriginScope::current() {
  return open_origin == nullptr ? nullptr : &open_origin->origin;
}

Provenance OriginScope::provenance() {
  Provenance provenance = open_origin == nullptr ? Provenance() : *open_origin;
  // What is made of an older node keeps that node's sequence.
  if (open_sequence != 0 && provenance.source == nullptr) provenance.sequence = open_sequence;
  if (open_device != nullptr && provenance.source == nullptr && provenance.device.empty())
    provenance.device = *open_device;
  return provenance;
}

std::string origin_at(const std::source_location& location) {
  const std::string_view file = location.file_name();
  return cat(file.substr(file.find_last_of('/') + 1), ':', location.line());
}

int new_sequence() {
  static std::atomic<int> sequences = 0;
  return ++sequences;
}

InSequence::InSequence() : outer_(open_sequence) {
  if (open_sequence == 0) open_sequence = new_sequence();
}

InSequence::~InSequence() { open_sequence = outer_; }

OnDevice::OnDevice(std::string device) : device_(std::move(device)), outer_(open_device) {
  if (device_.empty()) fail(ErrorKind::kValue, "on_device: the device's name is empty");
  open_device = &device_;
}

OnDevice::OnDevice(std::nullptr_t) : outer_(std::exchange(open_device, nullptr)) {}

OnDevice::~OnDevice() { open_device = outer_; }

const std::string* OnDevice::current() { return open_device; }

Tensor input(Shape shape, DType dtype, std::string name) {
  Graph& graph = open_graph("input");
  if (&graph != GraphScope::outermost()) {
    fail(ErrorKind::kValue, "input: a subgraph declares no inputs; give its function a parameter, ",
         "or declare the input outside and use it within");
  }
  return Tensor(graph.add_input({dtype, std::move(shape)}, std::move(name)));
}

Tensor constant(const Tensor& data, std::string name) {
  return Tensor(open_graph("constant").add_constant(data.copy_to("cpu"), std::move(name)));
}

Tensor variable(const Tensor& data, std::string name) {
  open_graph("variable");
  // A subgraph that is traced to run at once captures the data, and so keeps it between calls.
  Graph* graph = GraphScope::outermost();
  if (graph == nullptr) return data.copy();
  return Tensor(graph->add_variable(data.copy_to("cpu"), std::move(name)));
}

void output(const Tensor& tensor, std::string name, std::source_location location) {
  std::optional<OriginScope> site;
  if (open_origin == nullptr) site.emplace(origin_at(location));
  Graph& graph = open_graph("output");
  if (&graph != GraphScope::outermost()) {
    fail(ErrorKind::kValue,
         "output: a subgraph declares no outputs; return the tensor from its function");
  }
  const Value* value = GraphScope::value_of(tensor);
  check_within_reach(*value, "output");
  graph.add_output(value, std::move(name), OriginScope::provenance());
}

std::vector<Tensor> record(const OpDef& op, const std::vector<Tensor>& operands,
                           Attributes attributes) {
  Graph* graph = GraphScope::current();
  if (graph == nullptr) return run_at_once(op, operands, std::move(attributes));
  std::vector<const Value*> inputs;
  inputs.reserve(operands.size());
  for (const Tensor& operand : operands) {
    inputs.push_back(GraphScope::value_of(operand));
    if (inputs.back()->graph != graph) check_within_reach(*inputs.back(), op.function_name());
  }
  for (const AttributeDef& attribute : op.attributes()) {
    if (attribute.names_found_size && attributes.find(attribute.name) == nullptr)
      attributes.set(attribute.name, GraphScope::new_size(op.function_name()));
  }
  const Node& node =
      graph->add_node(op, std::move(inputs), std::move(attributes), OriginScope::provenance());
  return {node.outputs.begin(), node.outputs.end()};
}

Executor& Executor::installed() {
  PLAIT_CHECK(installed_executor != nullptr, "the runtime is not linked");
  return *installed_executor;
}

void Executor::install(Executor& executor) { installed_executor = &executor; }

}  // namespace plait
