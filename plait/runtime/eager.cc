// Ops outside a graph: each is a graph of one node, compiled once and kept.
#include <algorithm>
#include <utility>

#include "plait/graph/builder.h"
#include "plait/graph/inference.h"
#include "plait/graph/region.h"
#include "plait/runtime/program.h"

namespace plait {
namespace {

constexpr size_t kProgramsKept = 1024;
constexpr size_t kCallsKept = 1024;

struct Signature {
  // Equal for equal signatures.
  std::string key(const OpDef& op, const std::string& device) const {
    std::string key = device + ' ' + op.name();
    for (const TensorType& type : operands) {
      key += ' ' + type.dtype.short_name();
      for (const Dim& dim : type.shape) key += ',' + dim.to_string();
    }
    for (const auto& [name, value] : attributes) key += ' ' + to_string(value);
    return key;
  }

  GraphPtr graph(const OpDef& op) const {
    auto graph = std::make_shared<Graph>();
    std::vector<const Value*> inputs;
    inputs.reserve(operands.size());
    for (const TensorType& type : operands) inputs.push_back(graph->add_input(type, ""));
    for (const Value* result : graph->add_node(op, std::move(inputs), attributes).outputs)
      graph->add_output(result, "");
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

class EagerExecutor : public Executor {
 public:
  std::vector<Tensor> run(const OpDef& op, const std::vector<Tensor>& operands,
                          const Attributes& attributes, const std::string& device) override {
    Signature signature{{}, attributes};
    std::vector<Tensor> inputs;
    for (const Tensor& operand : operands) {
      signature.operands.push_back(operand.type());
      inputs.push_back(operand.contiguous());
    }
    const auto instance = calls_.find_or_make(signature.key(op, device),
                                              [&] { return instantiate(op, signature, device); });
    std::vector<Tensor> results;
    for (const TensorType& type : instance->result_types()) results.push_back(Tensor::empty(type));
    instance->run(inputs, {}, results, false);
    return results;
  }

  Tensor transfer(const Tensor& tensor, const std::string& device) override {
    if (!open_device(device).info().host_memory) {
      fail(ErrorKind::kUnsupported, "the device ", quote(device),
           " has memory of its own, and tensors live only in host memory");
    }
    return tensor;
  }

 private:
  std::shared_ptr<const Instance> instantiate(const OpDef& op, Signature signature,
                                              const std::string& device) {
    // A library has no code to compile, and does better when it knows the sizes.
    const Device& opened = open_device(device);
    const bool exact =
        !opened.info().literal && opened.claim(*signature.graph(op)).kind == Claim::Kind::kLibrary;
    const Ints values = exact ? Ints() : signature.generalize();
    const auto make = [&] {
      std::vector<std::string> symbols;
      for (size_t i = 0; i < values.size(); ++i) symbols.push_back(size_symbol(i).to_string());
      return std::make_shared<Program>(signature.graph(op), std::move(symbols), std::vector{device},
                                       0);
    };
    return programs_.find_or_make(signature.key(op, device), make)->instance(values);
  }

  Recent<std::string, const Instance> calls_{kCallsKept};
  Recent<std::string, Program> programs_{kProgramsKept};
};

// Never destroyed: its kernels belong to plugins, whose own static objects may go first.
[[maybe_unused]] const bool installed = (Executor::install(*new EagerExecutor()), true);

}  // namespace
}  // namespace plait
