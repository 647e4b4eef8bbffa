// Control flow and ordering. python/plait/_control.py has sorted out the arguments by now.
#include "plait/ops/control.h"

#include <algorithm>
#include <memory>
#include <optional>
#include <ranges>
#include <utility>

#include "plait/graph/alias.h"
#include "plait/graph/op.h"
#include "python/bindings/arrays.h"
#include "python/bindings/graph.h"
#include "python/bindings/origin.h"

namespace plait::python {
namespace {

std::vector<Tensor> to_tensors(const nb::list& objects) {
  std::vector<Tensor> tensors;
  for (nb::handle object : objects)
    tensors.push_back(nb::cast<const TensorHandle&>(object).operand());
  return tensors;
}

Operand to_operand(nb::handle object, std::string_view what) {
  if (const Tensor* tensor = if_operand(object)) return *tensor;
  if (const std::optional<Dim> dim = if_dim(object)) return *dim;
  return from_literal(object,
                      PyFloat_Check(object.ptr()) ? DType::kFloat64 : std::optional<DType>(), what)
      .item();
}

ArgumentList to_arguments(const nb::list& objects) {
  ArgumentList arguments;
  for (nb::handle object : objects) arguments.push_back(to_operand(object, "an argument"));
  return arguments;
}

Subgraph to_subgraph(const GraphHandle& handle) {
  if (handle.main != nullptr) return Ir(handle.main);
  return {handle.graph, handle.captures};
}

// Records what `build` does at the caller's line, or with no graph open, runs it without the GIL.
template <typename Build>
auto record_or_run(const Build& build) {
  if (GraphScope::current() == nullptr) {
    const ReleasedGil released;
    return build();
  }
  const OriginScope origin(callers_line());
  return build();
}

// `parameters` holds a shape and a dtype for each. `ir` may be None.
GraphHandle trace_body(nb::handle ir, nb::handle name, const nb::list& parameters,
                       nb::handle function) {
  std::vector<TensorType> types;
  for (nb::handle parameter : parameters) {
    types.push_back({to_dtype(parameter[1], "dtype"), to_shape(parameter[0], "shape")});
  }
  const auto record = [function](const std::vector<Tensor>& tensors) {
    const ScopeFence fence;
    return to_tensors(nb::list(function(to_tuple(tensors))));
  };
  std::string text = to_text(name, "a graph's name");
  const OriginScope origin(callers_line());
  Subgraph subgraph = ir.is_none()
                          ? trace_subgraph(std::move(text), types, record)
                          : nb::cast<Ir&>(ir).trace_subgraph(std::move(text), types, record);
  return {.graph = std::move(subgraph.body), .captures = std::move(subgraph.captures)};
}

nb::object call(const GraphHandle& graph, const nb::list& given) {
  const ArgumentList arguments = to_arguments(given);
  if (graph.main == nullptr) {
    return to_tuple(record_or_run([&] { return ops::call(to_subgraph(graph), arguments); }));
  }
  const Ir model(graph.main);
  const TensorMap outputs = record_or_run([&] { return ops::call(model, arguments); });
  std::vector<Tensor> results;
  for (const auto& [name, unused] : model.outputs()) results.push_back(outputs.at(name));
  return to_tuple(results);
}

nb::object repeat(const GraphHandle& graph, nb::handle turns, const nb::list& given) {
  const Operand count = to_operand(turns, "repeat: repeat_count");
  const ArgumentList arguments = to_arguments(given);
  return to_tuple(record_or_run([&] { return ops::repeat(to_subgraph(graph), count, arguments); }));
}

nb::object while_loop(const GraphHandle& condition, const GraphHandle& body,
                      const nb::list& given) {
  const ArgumentList arguments = to_arguments(given);
  return to_tuple(record_or_run(
      [&] { return ops::while_loop(to_subgraph(condition), to_subgraph(body), arguments); }));
}

nb::object conditional(nb::handle answer, const GraphHandle& then_branch,
                       const GraphHandle& else_branch, const nb::list& then_given,
                       const nb::list& else_given) {
  const Operand condition = to_operand(answer, "conditional: cond");
  const ArgumentList then_inputs = to_arguments(then_given);
  const ArgumentList else_inputs = to_arguments(else_given);
  return to_tuple(record_or_run([&] {
    return ops::conditional(condition, to_subgraph(then_branch), to_subgraph(else_branch),
                            then_inputs, else_inputs);
  }));
}

// An inner `in_sequence` continues the outer one, so a thread needs only a count of them.
thread_local std::optional<InSequence> sequence;
thread_local int sequence_depth = 0;

// Whether a node from `position` on may have written `tensor`. Two inputs may prove to be the same
// memory when the graph runs.
bool written_since(const TensorHandle& handle, size_t position) {
  const Value* value = GraphScope::value_of(handle.operand());
  const auto shows_input = [](const Value* view) {
    return std::ranges::count(roots_of(*view), Value::Kind::kInput, &Value::kind) > 0;
  };
  for (const Node& node : GraphScope::current()->nodes() | std::views::drop(position)) {
    for (const size_t operand : node.written) {
      const Value* target = node.inputs[operand];
      if (shows_input(target) && shows_input(value)) return true;
      if (aliases(Tensor(target), Tensor(value))) return true;
    }
  }
  return false;
}

}  // namespace

void bind_control(nb::module_& module) {
  module.def("trace_body", trace_body, nb::arg().none(), nb::arg(), nb::arg(), nb::arg());
  module.def("note_argument", [](const TensorHandle& parameter, const TensorHandle& argument) {
    SubgraphScope::note_argument(parameter.tensor, argument.tensor);
  });
  module.def("call", call);
  module.def("repeat", repeat);
  module.def("while_loop", while_loop);
  module.def("conditional", conditional);

  module.def("begin_sequence", [] {
    if (sequence_depth++ == 0) sequence.emplace();
  });
  module.def("end_sequence", [] {
    if (sequence_depth > 0 && --sequence_depth == 0) sequence.reset();
  });

  module.def("aliases", [](const TensorHandle& a, const TensorHandle& b) {
    return aliases(a.tensor, b.tensor);
  });
  // The open graph, and how many nodes it has.
  module.def("recording_position", [] {
    const Graph* graph = GraphScope::current();
    return nb::make_tuple(reinterpret_cast<uintptr_t>(graph), graph ? graph->nodes().size() : 0);
  });
  module.def("written_since", written_since);
  module.def("elementwise_functions", [] {
    nb::set names;
    for (const OpDef* op : all_ops()) {
      if (op->pure().is_elementwise()) names.add(to_python(op->function_name()));
    }
    return names;
  });
}

}  // namespace plait::python
