#include "plait/runtime/eager.h"

#include <algorithm>
#include <utility>

#include "plait/graph/builder.h"
#include "plait/graph/inference.h"
#include "plait/graph/layout.h"
#include "plait/graph/region.h"
#include "plait/runtime/binding.h"
#include "plait/runtime/program.h"
#include "plait/runtime/replay.h"

namespace plait {
namespace {

constexpr size_t kProgramsKept = 1024;
constexpr size_t kCallsKept = 1024;
// Few, since each keeps its bodies' constants alive.
constexpr size_t kControlCallsKept = 16;

struct Signature {
  // Equal for equal signatures. A body is told by its address, so what is kept under the key must
  // keep the body alive.
  std::string key(const OpDef& op, const EagerContext& context) const {
    std::string key = op.name() + ' ' + std::to_string(context.threads);
    for (const std::string& device : context.devices) key += ' ' + device;
    for (const TensorType& type : operands) {
      key += ' ' + type.dtype.short_name();
      for (const Dim& dim : type.shape) key += ',' + dim.to_string();
    }
    for (const auto& [name, value] : attributes) {
      const Body* body = std::get_if<Body>(&value);
      key += ' ' + (body != nullptr ? cat(body->get()) : to_string(value));
    }
    return key;
  }

  GraphPtr graph(const OpDef& op) const {
    auto graph = std::make_shared<Graph>();
    std::vector<const Value*> inputs;
    inputs.reserve(operands.size());
    for (const TensorType& type : operands) inputs.push_back(graph->add_input(type, ""));
    const Node& node = graph->add_node(op, std::move(inputs), attributes);
    if (op.effect() == Effect::kWrite) return graph;
    for (const Value* result : node.outputs) graph->add_output(result, "");
    return graph;
  }

  // Gives a name to each distinct size above 1, so that one compilation serves other sizes too.
  // Returns the sizes.
  Ints generalize() {
    Ints values;
    const auto name = [&](Dim& dim) {
      if (dim.value() <= 1) return;
      if (!values.contains(dim.value())) values.push_back(dim.value());
      dim = size_symbol(std::ranges::find(values, dim.value()) - values.begin());
    };
    for (TensorType& type : operands) std::ranges::for_each(type.shape, name);
    for (auto& [attribute, value] : attributes) {
      if (auto* dim = std::get_if<Dim>(&value)) name(*dim);
      if (auto* shape = std::get_if<Shape>(&value)) std::ranges::for_each(*shape, name);
    }
    return values;
  }

  std::vector<TensorType> operands;
  Attributes attributes;
};

struct Compiled {
  std::shared_ptr<Program> program;
  std::shared_ptr<const Instance> instance;
};

class Cache {
 public:
  // Never destroyed: its kernels belong to plugins, whose own static objects may go first.
  static Cache& instance() {
    static Cache& cache = *new Cache();
    return cache;
  }

  std::shared_ptr<const Compiled> find_or_compile(const OpDef& op, const Signature& signature,
                                                  const EagerContext& context) {
    auto& calls = op.control() == Control::kNone ? calls_ : control_calls_;
    return calls.find_or_make(signature.key(op, context), [&] {
      return std::make_shared<const Compiled>(compile(op, signature, context));
    });
  }

 private:
  // A library has no code to compile, and does better when it knows the sizes.
  static bool goes_to_library(const OpDef& op, const Signature& signature,
                              const EagerContext& context) {
    const Device& device = open_device(context.devices.front());
    return op.effect() == Effect::kPure && !device.info().literal &&
           device.claim(*signature.graph(op)).kind == Claim::Kind::kLibrary;
  }

  Compiled compile(const OpDef& op, Signature signature, const EagerContext& context) {
    const bool has_bodies = op.control() != Control::kNone;
    const Ints values =
        has_bodies || goes_to_library(op, signature, context) ? Ints() : signature.generalize();
    const auto make = [&] {
      std::vector<std::string> symbols;
      for (size_t i = 0; i < values.size(); ++i) symbols.push_back(size_symbol(i).to_string());
      return std::make_shared<Program>(signature.graph(op), std::move(symbols), context.devices,
                                       SessionOptions{.threads = context.threads});
    };
    std::shared_ptr<Program> program =
        has_bodies ? make() : programs_.find_or_make(signature.key(op, context), make);
    return {program, program->instance(values)};
  }

  Recent<std::string, const Compiled> calls_{kCallsKept}, control_calls_{kControlCallsKept};
  Recent<std::string, Program> programs_{kProgramsKept};
};

void check_writable(const OpDef& op, const Tensor& target) {
  if (const char* obstacle = write_obstacle(target.held()))
    fail(ErrorKind::kValue, op.function_name(), ": cannot write to ", obstacle);
}

class EagerExecutor : public Executor {
 public:
  std::vector<Tensor> run(const OpDef& op, const std::vector<Tensor>& operands,
                          const Attributes& attributes, const std::string& device) override {
    EagerContext context{{device}};
    return run_eagerly(op, operands, attributes, context);
  }

  Tensor transfer(const Tensor& tensor, const std::string& device) override {
    if (!open_device(device).info().host_memory) {
      fail(ErrorKind::kUnsupported, "the device ", quote(device),
           " has memory of its own, and tensors live only in host memory");
    }
    return tensor;
  }
};

[[maybe_unused]] const bool installed = (Executor::install(*new EagerExecutor()), true);

}  // namespace

std::vector<Tensor> run_eagerly(const OpDef& op, const std::vector<Tensor>& operands,
                                const Attributes& attributes, EagerContext& context) {
  Signature signature{{}, attributes};
  for (const Tensor& operand : operands) signature.operands.push_back(operand.type());
  const auto compiled = Cache::instance().find_or_compile(op, signature, context);
  const Graph& graph = compiled->program->graph();
  for (const size_t written : graph.nodes().front().written) check_writable(op, operands[written]);

  if (op.effect() == Effect::kWrite) {
    // It reads all its operands before it writes. One that is packed is a copy already.
    std::vector<Tensor> inputs = operands;
    const Tensor& target = operands.front();
    for (Tensor& input : std::span(inputs).subspan(1)) {
      if (!target.is_contiguous() || !input.is_contiguous() || !target.may_overlap(input)) continue;
      input = input.copy();
      context.copied_bytes += input.nbytes().value();
    }
    run_bound(graph, *compiled->instance, inputs, {}, {});
    return {target};
  }
  if (is_entangled(graph, operands)) return replay(graph, {}, operands, {}, context);
  std::vector<Tensor> results(graph.outputs().size());
  run_bound(graph, *compiled->instance, operands, {}, results);
  return results;
}

}  // namespace plait
