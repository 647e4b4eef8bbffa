// Control flow and ordering. python/plait/_control.py has sorted out the arguments by now.
#include "plait/ops/control.h"

#include <algorithm>
#include <forward_list>
#include <memory>
#include <optional>
#include <utility>

#include "plait/graph/alias.h"
#include "plait/graph/data_sizes.h"
#include "plait/graph/statements.h"
#include "plait/ops/ids.h"
#include "python/bindings/arrays.h"
#include "python/bindings/graph.h"
#include "python/bindings/lang.h"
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
  std::optional<GraphScope> scope;
  if (!ir.is_none()) {
    Graph& main = nb::cast<Ir&>(ir).main_graph();
    if (GraphScope::outermost() != &main) scope.emplace(main, capture_data);
  }
  Subgraph subgraph = trace_subgraph(std::move(text), types, record);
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
thread_local std::forward_list<OnDevice> pins;  // The innermost comes first.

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

  module.def("begin_pin",
             [](nb::handle device) { pins.emplace_front(to_text(device, "on_device: device")); });
  module.def("pins_of", [](const Ir& ir) {
    std::vector<std::string> devices;
    add_pinned_devices(ir.main_graph(), devices);
    nb::list names;
    for (const std::string& device : devices) names.append(to_python(device));
    return names;
  });
  module.def("end_pin", [] {
    if (!pins.empty()) pins.pop_front();
  });

  module.def("aliases", [](const TensorHandle& a, const TensorHandle& b) {
    return aliases(a.tensor, b.tensor);
  });

  module.def(
      "measure",
      [](nb::handle object) {
        const Operand count = read_operand(object, "measure: count");
        return to_python(record_or_run([&] { return ops::measure(count); }));
      },
      nb::arg().none());
  // Whether a node of the open graph, or of the outermost, gives a part of `size` its value.
  module.def("depends_on_data", [](const Dim& size) {
    for (const Graph* graph : {GraphScope::current(), GraphScope::outermost()}) {
      if (graph == nullptr) continue;
      const std::vector<Dim> found = sizes_found_within(*graph);
      for (const Dim& name : size.symbols()) {
        if (std::ranges::count(found, name) > 0) return true;
      }
    }
    return false;
  });
}

}  // namespace plait::python
