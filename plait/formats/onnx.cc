// Walks a model: checks that every op is supported, orders the nodes, and calls their importers.
#include "plait/formats/onnx.h"

#include <algorithm>
#include <functional>
#include <map>
#include <queue>
#include <set>
#include <unordered_map>
#include <utility>

#include "plait/formats/onnx_importer.h"
#include "plait/formats/spill.h"
#include "plait/graph/builder.h"

namespace plait {
namespace onnx {
namespace {

constexpr int64_t kNewestOpset = 29;

const Importer* find_importer(const Operation& operation) {
  static const auto importers = [] {
    std::map<std::string_view, Importer> all;
    for (const auto& family : {attention_importers, elementwise_importers, network_importers,
                               quantization_importers, reduction_importers, shape_importers}) {
      for (const Importer& importer : family()) all.emplace(importer.type, importer);
    }
    return all;
  }();
  const auto found = importers.find(operation.qualified_type());
  return found == importers.end() ? nullptr : &found->second;
}

// An op's type for a message: in quotes only if it has characters that need them.
std::string printable_type(const Operation& operation) {
  const std::string type = operation.qualified_type(), quoted = quote(type);
  return !type.empty() && quoted.size() == type.size() + 2 ? type : quoted;
}

std::string origin_of(const Operation& operation) {
  return cat(printable_type(operation), " node ", operation.label);
}

void check_supported(const Model& model) {
  if (model.opset > kNewestOpset) {
    fail(ErrorKind::kUnsupported, "the model has ONNX opset ", model.opset,
         ", but the newest that Plait reads is ", kNewestOpset);
  }
  std::map<std::string, std::vector<std::string_view>> unsupported;
  for (const Operation& operation : model.operations) {
    const Importer* importer = find_importer(operation);
    if (importer != nullptr && model.opset >= importer->since) continue;
    std::string type = printable_type(operation);
    if (importer != nullptr) {
      type += cat(" in opset ", model.opset, " (supported from ", importer->since, ")");
    }
    unsupported[type].push_back(operation.label);
  }
  if (unsupported.empty()) return;

  constexpr size_t kNodesShown = 3;
  std::string list;
  for (const auto& [type, labels] : unsupported) {
    list += cat("\n  ", type, labels.size() == 1 ? ": node " : ": nodes ",
                join(labels | std::views::take(kNodesShown)));
    if (labels.size() > kNodesShown) list += cat(" and ", labels.size() - kNodesShown, " more");
  }
  fail(ErrorKind::kUnsupported, "the model uses ", unsupported.size(), " unsupported ONNX op",
       unsupported.size() == 1 ? ":" : "s:", list);
}

// For each node, the nodes whose outputs it reads.
std::vector<std::vector<size_t>> find_dependencies(const Model& model) {
  std::unordered_map<std::string_view, std::optional<size_t>> producers;
  for (const auto& [name, reader] : model.initializers) producers[name];
  for (const Declaration& input : model.inputs) producers[input.name];
  for (size_t position = 0; position < model.operations.size(); ++position) {
    for (const std::string& name : model.operations[position].outputs) {
      if (!name.empty() && !producers.emplace(name, position).second) {
        fail(ErrorKind::kValue, origin_of(model.operations[position]), " defines ", quote(name),
             ", which is already defined");
      }
    }
  }
  const auto producer_of = [&](const std::string& name, const auto& describe_reader) {
    const auto found = producers.find(name);
    if (found == producers.end()) {
      fail(ErrorKind::kValue, describe_reader(), " reads ", quote(name),
           ", which no input, initializer or node defines");
    }
    return found->second;
  };

  std::vector<std::vector<size_t>> dependencies;
  for (const Operation& operation : model.operations) {
    std::vector<size_t>& own = dependencies.emplace_back();
    for (const std::string& name : operation.inputs) {
      if (name.empty()) continue;
      if (const auto producer = producer_of(name, [&] { return origin_of(operation); })) {
        own.push_back(*producer);
      }
    }
  }
  for (const Declaration& output : model.outputs) {
    producer_of(output.name, [] { return "an output of the model"; });
  }
  return dependencies;
}

// The model's own order, except that a node waits for its inputs: not every exporter sorts.
std::vector<const Operation*> sort_operations(const Model& model) {
  const std::vector<std::vector<size_t>> dependencies = find_dependencies(model);
  const size_t count = dependencies.size();
  std::vector<std::vector<size_t>> readers(count);
  std::vector<size_t> waiting(count);
  std::priority_queue<size_t, std::vector<size_t>, std::greater<>> ready;
  for (size_t node = 0; node < count; ++node) {
    waiting[node] = dependencies[node].size();
    if (waiting[node] == 0) ready.push(node);
    for (const size_t producer : dependencies[node]) readers[producer].push_back(node);
  }
  std::vector<const Operation*> order;
  while (!ready.empty()) {
    const size_t node = ready.top();
    ready.pop();
    order.push_back(&model.operations[node]);
    for (const size_t reader : readers[node]) {
      if (--waiting[reader] == 0) ready.push(reader);
    }
  }
  if (order.size() == count) return order;

  // Each node that is left waits for another, so a walk among them comes round to a cycle.
  const auto is_left = [&](size_t node) { return waiting[node] != 0; };
  size_t node = 0;
  while (!is_left(node)) ++node;
  for (std::set<size_t> seen; seen.insert(node).second;) {
    node = *std::ranges::find_if(dependencies[node], is_left);
  }
  fail(ErrorKind::kValue, "the graph has a cycle: ", origin_of(model.operations[node]),
       " depends on its own output");
}

class GraphImporter {
 public:
  explicit GraphImporter(const Model& model) : model_(model) {}

  GraphPtr run() {
    check_supported(model_);
    const std::vector<const Operation*> order = sort_operations(model_);
    const GraphScope scope(*graph_);
    add_inputs();
    for (const Operation* operation : order) {
      const std::string origin = origin_of(*operation);
      const OriginScope origin_scope(origin);
      try {
        add_operation(*operation);
      } catch (const Error& error) {
        if (std::string_view(error.what()).starts_with(origin)) throw;
        fail(error.kind(), origin, ": ", error.what());
      }
    }
    for (const Declaration& declaration : model_.outputs) add_output(declaration);
    return folder_.finish();
  }

 private:
  const Tensor& value_named(const std::string& name) {
    Tensor& value = values_[name];
    if (value.defined()) return value;
    const Tensor data = model_.initializers.at(name)();
    const Tensor kept = Tensor::from_storage(spill_.keep(data.storage()), data.type(),
                                             data.raw_data() - data.storage()->data());
    return value = Tensor(graph_->add_constant(kept, name));
  }

  void add_inputs() {
    std::set<std::string> dimension_names;
    for (const Declaration& input : model_.inputs) {
      if (!input.shape) continue;
      for (const std::optional<Dim>& extent : *input.shape) {
        if (extent && !extent->is_static()) dimension_names.insert(extent->atom()->name);
      }
    }
    for (const Declaration& input : model_.inputs) {
      // Older models list their weights as inputs too.
      if (model_.initializers.contains(input.name)) continue;
      const std::string what = cat("input ", quote(input.name));
      if (input.name.empty()) fail(ErrorKind::kValue, "an input of the model has no name");
      if (input.element_type == 0) fail(ErrorKind::kUnsupported, what, " is not a tensor");
      if (!input.shape) fail(ErrorKind::kUnsupported, what, " does not declare its rank");
      Shape shape;
      for (const std::optional<Dim>& extent : *input.shape) {
        std::string fresh = cat(input.name, "_", shape.size());
        while (!extent && !dimension_names.insert(fresh).second) fresh += '_';
        shape.push_back(extent ? *extent : Dim(fresh));
      }
      values_[input.name] = plait::input(shape, dtype_of(input.element_type, what), input.name);
    }
  }

  void add_operation(const Operation& operation) {
    std::vector<Tensor> inputs;
    for (const std::string& name : operation.inputs) {
      inputs.push_back(name.empty() ? Tensor() : value_named(name));
    }
    Context context(operation, model_.opset, std::move(inputs), folder_);
    const Results results = find_importer(operation)->function(context);
    context.check_all_read();
    for (size_t position = 0; position < operation.outputs.size(); ++position) {
      const std::string& name = operation.outputs[position];
      if (name.empty()) continue;
      if (position >= results.size()) {
        fail(ErrorKind::kUnsupported, "output ", position, " (", quote(name), ") is not supported");
      }
      values_[name] = results[position];
    }
  }

  // The declared shape is only a hint, which exporters often get wrong.
  void add_output(const Declaration& declaration) {
    const Tensor& value = value_named(declaration.name);
    const std::string what = cat("output ", quote(declaration.name));
    if (declaration.element_type != 0) {
      if (const DType dtype = dtype_of(declaration.element_type, what); dtype != value.dtype()) {
        fail(ErrorKind::kType, what, " is declared as ", dtype, ", but the graph gives ",
             value.dtype());
      }
    }
    graph_->add_output(GraphScope::value_of(value), declaration.name);
  }

  const Model& model_;
  Spill spill_;
  GraphPtr graph_ = std::make_shared<Graph>();
  Folder folder_{*graph_};
  std::unordered_map<std::string, Tensor> values_;
};

Ir import_model(const std::function<Model()>& read, const std::string& path) {
  try {
    const Model model = read();
    return Ir(GraphImporter(model).run());
  } catch (const Error& error) {
    if (path.empty() || std::string_view(error.what()).starts_with(path + ": ")) throw;
    fail(error.kind(), path, ": ", error.what());
  }
}

}  // namespace
}  // namespace onnx

Ir from_onnx(std::string_view bytes, const std::string& path) {
  return onnx::import_model([&] { return onnx::read_model(bytes, path); }, path);
}

Ir from_onnx(const InputFile& file) {
  return onnx::import_model([&] { return onnx::read_model(file); }, file.path());
}

}  // namespace plait
