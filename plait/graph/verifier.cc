#include "plait/graph/verifier.h"

#include <algorithm>
#include <unordered_set>

#include "plait/graph/data_sizes.h"
#include "plait/graph/inference.h"
#include "plait/graph/statements.h"

namespace plait {
namespace {

std::string describe(const Node& node) {
  return with_origin(node.origin, node.op->function_name());
}

void verify_node(const Graph& graph, const Node& node) {
  std::vector<TensorType> types;
  for (const Value* input : node.inputs) {
    if (input->graph != &graph || (input->producer != nullptr && input->producer->id >= node.id)) {
      fail(ErrorKind::kValue, describe(node), ": uses a value before it is defined");
    }
    types.push_back(input->type);
  }
  const Inferred inferred = infer(*node.op, types, node.attributes, node.origin);
  for (size_t i = 0; i < node.outputs.size(); ++i) {
    if (node.outputs[i]->type == inferred.results.at(i)) continue;
    fail(ErrorKind::kValue, describe(node), ": its result is ", node.outputs[i]->type,
         ", but should be ", inferred.results[i]);
  }
}

void verify_own_nodes(const Graph& graph) {
  for (const Node& node : graph.nodes()) verify_node(graph, node);
  for (const Output& output : graph.outputs()) {
    const Node* producer = output.value->producer;
    if (output.value->graph != &graph ||
        (producer != nullptr && std::cmp_greater_equal(producer->id, output.position))) {
      fail(ErrorKind::kValue, "output ", quote(output.name), " uses a value before it is defined");
    }
  }
}

// Whether a run can tell the size from the node's results, as it must when it goes op by op.
bool reveals(const Node& node, const Dim& size) {
  const auto shows = [&](const Dim& extent) {
    const std::vector<Dim> rest = (extent - size).symbols();
    return std::ranges::find_first_of(rest, sizes_found_by(node)) == rest.end();
  };
  return node.op->is_measuring() || std::ranges::any_of(node.outputs, [&](const Value* result) {
           return std::ranges::any_of(result->shape(), shows);
         });
}

// Each size is found before it is needed. `known` gains what the graph finds.
void verify_order_of_sizes(const Graph& graph, std::unordered_set<Dim>& known) {
  for (const Node& node : graph.nodes()) {
    for (const Dim& size : sizes_needed_by(node)) {
      if (known.contains(size)) continue;
      fail(ErrorKind::kValue, describe(node), ": uses the dimension ", size,
           ", which depends on data and has no value here: it is found later, or within a loop or "
           "a branch");
    }
    for (const Body& body : bodies_of(node.attributes)) {
      if (!body->finds_sizes()) continue;
      const FoundSizes found(*body);
      for (const Value* input : body->inputs()) {
        if (!found.occur_in(input->shape())) continue;
        fail(ErrorKind::kValue, describe(node), ": its argument ", quote(input->name), " is ",
             input->type, ", but that size is found only within ", quote(body->name()));
      }
      verify_order_of_sizes(*body, known);
      if (node.op->control() == Control::kCall) continue;
      for (const Dim& size : sizes_found_within(*body)) known.erase(size);
    }
    if (!node.op->finds_sizes()) continue;
    for (const Dim& size : sizes_found_by(node)) {
      if (reveals(node, size)) known.insert(size);
    }
  }
}

}  // namespace

void verify_dimensions(const Graph& graph) {
  std::unordered_set<Dim> known;
  for (const Value* input : graph.inputs()) {
    for (const Dim& dim : input->shape()) {
      if (dim.atom() != nullptr && dim.atom()->kind == Atom::Kind::kSize) known.insert(dim);
    }
  }
  std::unordered_set<Dim> given = known;
  for (const Dim& size : sizes_found_within(graph)) {
    if (known.insert(size).second) continue;
    fail(ErrorKind::kValue, "the dimension ", size,
         " depends on data, so one node must give it its value, but ",
         given.contains(size) ? "it is also an extent of an input" : "two do");
  }
  const FoundSizes found(graph);
  for (const Value* input : graph.inputs()) {
    if (!found.occur_in(input->shape())) continue;
    fail(ErrorKind::kValue, "input ", quote(input->name), " is ", input->type,
         ", but an input's extents cannot depend on data");
  }
  const auto check = [&](const Shape& dims, const auto& describe_user) {
    for (const Dim& dim : dims) {
      for (const Dim& symbol : dim.symbols()) {
        if (known.contains(symbol)) continue;
        fail(ErrorKind::kValue, describe_user(), ": uses the dimension ", symbol,
             ", but no input has that as an extent, so no run could give its size");
      }
    }
  };
  for (const Graph* part : with_subgraphs(graph)) {
    for (const Value* input : part->inputs()) {
      check(input->shape(), [&] {
        return cat("input ", quote(input->name),
                   part == &graph ? "" : cat(" of ", quote(part->name())));
      });
    }
    for (const Node& node : part->nodes()) {
      const auto describe_node = [&] { return describe(node); };
      for (const auto& [name, value] : node.attributes) {
        if (const auto* dim = std::get_if<Dim>(&value)) check({*dim}, describe_node);
        if (const auto* shape = std::get_if<Shape>(&value)) check(*shape, describe_node);
      }
    }
  }
  if (graph.finds_sizes()) verify_order_of_sizes(graph, given);
}

void verify_nodes(const Graph& graph) {
  for (const Graph* part : with_subgraphs(graph)) verify_own_nodes(*part);
}

void verify_written_by_user(const Graph& graph) {
  for (const Graph* part : with_subgraphs(graph)) {
    for (const Node& node : part->nodes()) {
      if (!node.op->is_internal()) continue;
      fail(ErrorKind::kValue, with_origin(node.origin, node.op->name()),
           " is for passes alone, and may not stand in a program");
    }
    for (const Output& output : part->outputs()) {
      if (output.target == nullptr) continue;
      fail(ErrorKind::kValue, with_origin(output.origin, "`update`"),
           " is for passes alone; write with an in-place op");
    }
  }
}

void verify(const Graph& graph) {
  verify_nodes(graph);
  verify_dimensions(graph);
}

}  // namespace plait
