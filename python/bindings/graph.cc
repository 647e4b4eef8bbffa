// Building, inspecting, saving and loading graphs.
#include "python/bindings/graph.h"

#include <memory>
#include <ranges>
#include <utility>

#include "plait/formats/file.h"
#include "plait/formats/io.h"
#include "plait/formats/onnx.h"
#include "plait/graph/builder.h"
#include "plait/graph/op.h"
#include "plait/graph/text.h"
#include "python/bindings/conversions.h"
#include "python/bindings/drawing.h"
#include "python/bindings/lang.h"
#include "python/bindings/signatures.h"

namespace plait::python {
namespace {

struct OpHandle {
  Body graph;
  const Node* node;
};

// The scopes that `with` statements have opened on this thread.
class OpenScopes {
 public:
  ~OpenScopes() { close_down_to(0); }

  size_t depth() const { return scopes_.size(); }
  void open(Graph& graph) { scopes_.push_back(std::make_unique<GraphScope>(graph, capture_data)); }
  void close_down_to(size_t depth) {
    while (scopes_.size() > depth) scopes_.pop_back();
  }

  // Python code may close only the scopes above this depth, as others lie beneath a C++ scope.
  size_t floor = 0;

 private:
  std::vector<std::unique_ptr<GraphScope>> scopes_;
};

thread_local OpenScopes open_scopes;

nb::object open_graph(nb::pointer_and_handle<GraphHandle> self) {
  if (self.p->main == nullptr) {
    fail(ErrorKind::kValue, "the subgraph ", quote(self.p->graph->name()),
         " is finished, and cannot be opened: its function makes all of its ops");
  }
  open_scopes.open(*self.p->main);
  return nb::borrow(self.h);
}

void close_graph(const GraphHandle& self, const nb::args& /*exception*/) {
  if (open_scopes.depth() == open_scopes.floor || GraphScope::current() != self.graph.get()) {
    fail(ErrorKind::kValue, "only the graph that this thread opened last can be closed");
  }
  open_scopes.close_down_to(open_scopes.depth() - 1);
}

// Calls `body` with `ir` open. `capture` gives the graph's tensor for each tensor with data.
nb::object trace(Ir& ir, nb::handle capture, nb::handle body) {
  const GraphScope scope(ir.main_graph(), [capture](const Tensor& data) {
    return nb::cast<const TensorHandle&>(capture(to_python(data))).tensor;
  });
  const ScopeFence fence;
  return body();
}

// A copy of `ir` that holds data for the inputs that `data` names, and shares that data. Those that
// `variables` names become variables. Any other that is written starts afresh in each run.
Ir bind_inputs(const Ir& ir, const nb::dict& data, const nb::set& variables) {
  const Graph& source = ir.main_graph();
  Ir result;
  Graph& graph = result.main_graph();
  std::vector<const Value*> copies(source.values().size());

  for (const Value* value : source.inputs()) {
    const Value*& copy = copies[value->id];
    const nb::object key = to_python(value->name);
    if (!data.contains(key)) {
      copy = graph.add_input(value->type, value->name);
      continue;
    }
    const Tensor tensor = nb::cast<const TensorHandle&>(data[key]).tensor.contiguous();
    if (variables.contains(key)) {
      copy = graph.add_variable(tensor, value->name);
    } else if (!value->written) {
      copy = graph.add_constant(tensor, value->name);
    } else {
      copy = graph.add_node(op_named("Clone"), {graph.add_constant(tensor)}, {}).output();
    }
  }
  for (const Value* value : source.constants()) {
    copies[value->id] = graph.add_constant(value->data, value->name);
  }
  for (const Value* value : source.variables()) {
    copies[value->id] = graph.add_variable(value->data, value->name);
  }
  auto next_output = source.outputs().begin();
  const auto add_outputs_at = [&](size_t position) {
    for (; next_output != source.outputs().end() && next_output->position == position;
         ++next_output) {
      graph.add_output(copies[next_output->value->id], next_output->name, *next_output);
    }
  };
  for (const Node& node : source.nodes()) {
    add_outputs_at(node.id);
    std::vector<const Value*> inputs;
    for (const Value* input : node.inputs) inputs.push_back(copies[input->id]);
    const Node& copy = graph.add_node(*node.op, std::move(inputs), node.attributes, node);
    for (size_t i = 0; i < node.outputs.size(); ++i) copies[node.outputs[i]->id] = copy.outputs[i];
  }
  add_outputs_at(source.nodes().size());
  return result;
}

nb::list to_list(const std::vector<const Value*>& values) {
  nb::list tensors;
  for (const Value* value : values) tensors.append(to_python(Tensor(value)));
  return tensors;
}

nb::dict to_dict(const NamedTensors& tensors) {
  nb::dict result;
  for (const auto& [name, tensor] : tensors) result[to_python(name)] = to_python(tensor);
  return result;
}

struct AttributeToPython {
  nb::object operator()(bool value) const { return nb::bool_(value); }
  nb::object operator()(double value) const { return nb::float_(value); }
  nb::object operator()(const Ints& ints) const { return to_tuple(ints); }
  nb::object operator()(const Shape& shape) const { return to_tuple(shape); }
  nb::object operator()(const Body& body) const { return nb::cast(GraphHandle{body}); }
  nb::object operator()(const lang::CodePtr& code) const { return nb::cast(CodeHandle{code}); }
  nb::object operator()(const auto& value) const { return to_python(value); }
};

void bind_op(nb::module_& module) {
  using Self = const OpHandle&;
  nb::class_<OpHandle>(module, "Op", "One node of a graph.")
      .def_prop_ro(
          "type", [](Self self) { return to_python(self.node->op->name()); },
          "Such as \"Reshape\" or \"ReshapeInplace\".")
      .def_prop_ro("inputs", [](Self self) { return to_list(self.node->inputs); })
      .def_prop_ro("outputs", [](Self self) { return to_list(self.node->outputs); })
      .def_prop_ro("attrs",
                   [](Self self) {
                     nb::dict attributes;
                     for (const auto& [name, value] : self.node->attributes) {
                       attributes[to_python(name)] = std::visit(AttributeToPython(), value);
                     }
                     return attributes;
                   })
      .def_prop_ro(
          "origin", [](Self self) { return to_python(self.node->origin); },
          "The line of source, or the ONNX node, that made it.")
      .def(
          "__eq__", [](Self a, Self b) { return a.node == b.node; }, nb::is_operator())
      .def("__hash__", [](Self self) { return reinterpret_cast<intptr_t>(self.node) / 8; })
      .def("__repr__", [](Self self) {
        const Node& node = *self.node;
        return to_python(
            cat("<Op ", node.op->name(), node.origin.empty() ? "" : " at ", node.origin, ">"));
      });
}

void bind_graph_class(nb::module_& module) {
  using Self = const GraphHandle&;
  nb::class_<GraphHandle>(module, "Graph", nb::dynamic_attr(),
                          "Ops in program order. `with ir.main_graph:` records into a main graph.")
      .def("__enter__", open_graph)
      .def("__exit__", close_graph)
      .def_prop_ro("name", [](Self self) { return to_python(self.graph->name()); })
      .def_prop_ro(
          "tensors",
          [](Self self) {
            nb::list tensors;
            for (const Value& value : self.graph->values())
              tensors.append(to_python(Tensor(&value)));
            return tensors;
          },
          "Every input, constant, variable and result, in the order made.")
      .def_prop_ro(
          "inputs",
          [](Self self) {
            const std::vector<const Value*>& inputs = self.graph->inputs();
            return to_list({inputs.begin(), inputs.end() - std::ssize(self.captures)});
          },
          "One for each argument that a caller gives.")
      .def_prop_ro("outputs",
                   [](Self self) {
                     nb::list tensors;
                     for (const Output& output : self.graph->outputs())
                       tensors.append(to_python(Tensor(output.value)));
                     return tensors;
                   })
      .def_prop_ro(
          "captures", [](Self self) { return nb::list(to_tuple(self.captures)); },
          "The tensors from around a subgraph that it uses. In an op's `attrs`, they are inputs.")
      // For each input and then each capture, whether the graph writes it.
      .def("_written",
           [](Self self) {
             nb::list flags;
             for (const Value* input : self.graph->inputs()) flags.append(input->written);
             return flags;
           })
      .def("_replace_capture",
           [](GraphHandle& self, size_t position, const TensorHandle& same) {
             self.captures.at(position) = same.tensor;
           })
      .def_prop_ro("variables", [](Self self) { return to_list(self.graph->variables()); })
      .def_prop_ro("constants", [](Self self) { return to_list(self.graph->constants()); })
      .def_prop_ro("ops",
                   [](Self self) {
                     nb::list ops;
                     for (const Node& node : self.graph->nodes()) {
                       ops.append(OpHandle{self.graph, &node});
                     }
                     return ops;
                   })
      .def(
          "__eq__", [](Self a, Self b) { return a.graph == b.graph; }, nb::is_operator())
      .def("__hash__", [](Self self) { return reinterpret_cast<intptr_t>(self.graph.get()) / 8; })
      .def("__str__", [](Self self) { return to_python(plait::to_text(*self.graph)); })
      .def("__repr__", [](Self self) {
        const Graph& graph = *self.graph;
        const auto inputs =
            graph.inputs() | std::views::take(graph.inputs().size() - self.captures.size());
        return to_python(cat(
            "<Graph ", graph.name(), " (",
            join(inputs, ", ", [](const Value* input) { return input->type; }), ") -> (",
            join(graph.outputs(), ", ", [](const Output& output) { return output.value->type; }),
            "), ", graph.nodes().size(), " ops>"));
      });
}

void bind_ir(nb::module_& module) {
  nb::class_<Ir>(module, "Ir", "A whole program: what is built, saved, loaded and compiled.")
      .def(nb::init<>())
      .def_prop_ro("main_graph",
                   [](Ir& self) {
                     const GraphPtr graph = self.main_graph().shared_from_this();
                     return GraphHandle{graph, graph};
                   })
      .def_prop_ro(
          "inputs", [](const Ir& self) { return to_dict(self.inputs()); },
          "By name, in the order declared.")
      .def_prop_ro(
          "outputs", [](const Ir& self) { return to_dict(self.outputs()); },
          "By name, in the order declared.")
      .def(
          "save",
          [](const Ir& self, nb::handle path) {
            const std::string file = to_path(path);
            const ReleasedGil released;
            save(self, file);
          },
          nb::arg("path").none(),
          "Writes atomically: the text form if `path` ends in \".txt\", else a .plait file.")
      .def("save", mismatch("save", {"path"}))
      .def(
          "_draw",
          [](const Ir& self, nb::handle format, nb::handle title, nb::handle max_boxes) {
            // The GIL is kept, since another thread may be adding to the graph.
            return to_python(draw(self, to_drawing_options(format, title, max_boxes)));
          },
          nb::arg().none(), nb::arg().none(), nb::arg().none())
      .def("__str__", [](const Ir& self) { return to_python(plait::to_text(self)); })
      .def("__repr__", [](const Ir& self) {
        const auto describe = [](const auto& entry) {
          return cat(entry.first, ": ", entry.second.type());
        };
        return to_python(cat("<Ir (", join(self.inputs(), ", ", describe), ") -> (",
                             join(self.outputs(), ", ", describe), "), ",
                             self.main_graph().nodes().size(), " ops>"));
      });

  module.def(
      "load",
      [](nb::handle path, bool mmap) {
        const std::string file = to_path(path);
        const ReleasedGil released;
        return load(file, {.mmap = mmap});
      },
      nb::arg().none(), nb::arg());
  module.def(
      "parse",
      [](nb::handle object) {
        const std::string text = to_text(object, "parse: text");
        const ReleasedGil released;
        return parse(text);
      },
      nb::arg().none());
  module.def("from_onnx", [](const nb::bytes& model) {
    const std::string_view bytes(model.c_str(), model.size());
    const ReleasedGil released;
    return from_onnx(bytes);
  });
  module.def("from_onnx_file", [](nb::handle path) {
    const std::string file = to_path(path);
    const ReleasedGil released;
    return from_onnx(InputFile(file));
  });
}

void bind_drawing(nb::module_& module) {
  module.def("drawing_format_of_path", [](nb::handle path) {
    const DrawingFormat format = drawing_format_of_path(to_path(path));
    return format == DrawingFormat::kDot ? "dot" : format == DrawingFormat::kSvg ? "svg" : "html";
  });
  module.def("write_drawing", [](nb::handle path, nb::handle drawing) {
    const std::string file = to_path(path), text = to_text(drawing, "draw: the drawing");
    const ReleasedGil released;
    write_file(file, text);
  });
}

std::string to_name(nb::handle name) { return name.is_none() ? "" : to_text(name, "name"); }

}  // namespace

ScopeFence::ScopeFence()
    : depth_(open_scopes.depth()), outer_floor_(std::exchange(open_scopes.floor, depth_)) {}

ScopeFence::~ScopeFence() {
  open_scopes.close_down_to(depth_);
  open_scopes.floor = outer_floor_;
}

void bind_graph(nb::module_& module) {
  bind_op(module);
  bind_graph_class(module);
  bind_ir(module);
  bind_drawing(module);

  const auto nullable = nb::arg().none();
  module.def(
      "input",
      [](nb::handle shape, nb::handle dtype, nb::handle name) {
        return to_python(
            input(to_shape(shape, "input: shape"), to_dtype(dtype, "input: dtype"), to_name(name)));
      },
      nullable, nullable, nullable);
  module.def(
      "constant",
      [](const TensorHandle& data, nb::handle name) {
        return to_python(constant(data.tensor, to_name(name)));
      },
      nb::arg(), nullable);
  module.def(
      "variable",
      [](const TensorHandle& data, nb::handle name) {
        return to_python(variable(data.tensor, to_name(name)));
      },
      nb::arg(), nullable);
  module.def(
      "as_shape", [](nb::handle shape) { return to_tuple(to_shape(shape, "shape")); }, nullable);
  module.def("is_recording", [] { return GraphScope::current() != nullptr; });
  module.def("trace", trace);
  module.def("bind_inputs", bind_inputs);
  module.def("written_inputs", [](const Ir& ir) {
    nb::set names;
    for (const Value* input : ir.main_graph().inputs()) {
      if (input->written) names.add(to_python(input->name));
    }
    return names;
  });
}

}  // namespace plait::python
