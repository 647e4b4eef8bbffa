// Lasting tensors, and the variable that stands for one in each graph.
#include <algorithm>
#include <utility>
#include <vector>

#include "plait/core/device_memory.h"
#include "plait/core/error.h"
#include "plait/graph/builder.h"
#include "plait/graph/inference.h"
#include "python/bindings/lang.h"

namespace plait::python {
namespace {

// It is the storage's deleter, so that a tensor leads to it. The GIL guards it.
struct Lasting {
  struct Variable {
    std::weak_ptr<const Graph> graph;
    const Value* value;
    std::string name;
  };

  void operator()(Storage* /*unused*/) { storage = nullptr; }

  const Variable* variable_in(const std::weak_ptr<const Graph>& graph) const {
    const auto found = std::ranges::find_if(variables, [&](const Variable& variable) {
      return !variable.graph.owner_before(graph) && !graph.owner_before(variable.graph);
    });
    return found == variables.end() ? nullptr : &*found;
  }

  std::shared_ptr<Storage> storage;
  TensorType type;
  std::string name;
  std::vector<Variable> variables{};
};

// Null for a view of one.
Lasting* if_lasting(const Tensor& data) {
  Lasting* lasting = data.has_data() ? std::get_deleter<Lasting>(data.storage()) : nullptr;
  return lasting != nullptr && data.type() == lasting->type && data.is_contiguous() ? lasting
                                                                                    : nullptr;
}

Tensor make_lasting(std::shared_ptr<Storage> storage, const TensorType& type, std::string name) {
  Storage* raw = storage.get();
  return Tensor::from_storage(
      std::shared_ptr<Storage>(raw, Lasting{std::move(storage), type, std::move(name)}), type);
}

}  // namespace

Tensor capture_data(const Tensor& data) {
  Lasting* lasting = if_lasting(data);
  if (lasting == nullptr) return constant(data);
  const std::shared_ptr<const Graph> graph = GraphScope::current()->shared_from_this();
  if (const Lasting::Variable* known = lasting->variable_in(graph)) return Tensor(known->value);

  std::string name = lasting->name;
  for (int count = 2; graph->has_source(name); ++count) name = cat(lasting->name, "_", count);
  Tensor made = variable(data, name);
  // A session may outlive its graph, and then needs only the names that are not the usual one.
  std::erase_if(lasting->variables, [&](const Lasting::Variable& variable) {
    return variable.graph.expired() && variable.name == lasting->name;
  });
  lasting->variables.push_back({graph, made.value(), std::move(name)});
  return made;
}

std::optional<std::string> variable_name(const Tensor& data,
                                         const std::weak_ptr<const Graph>& graph) {
  const Lasting* lasting = if_lasting(data);
  if (lasting == nullptr) return std::nullopt;
  const Lasting::Variable* variable = lasting->variable_in(graph);
  return variable != nullptr ? variable->name : lasting->name;
}

const std::shared_ptr<Storage>& underlying_storage(const Tensor& data) {
  const Lasting* lasting = std::get_deleter<Lasting>(data.storage());
  return lasting != nullptr ? lasting->storage : data.storage();
}

void bind_lasting(nb::module_& module) {
  const auto making = [](Tensor (*make)(TensorType, const std::string&)) {
    return [make](nb::handle shape, DType dtype, nb::handle name, nb::handle device) {
      const TensorType type{dtype, to_shape(shape, "shape")};
      check_type(type, "an array");
      return to_python(make_lasting(make(type, to_text(device, "device")).storage(), type,
                                    to_text(name, "name")));
    };
  };
  module.def("lasting_zeros", making(Tensor::zeros));
  module.def("lasting_empty", making(Tensor::empty));
  // Of a tensor on a device that is all of its storage.
  module.def("clear", [](const TensorHandle& data) {
    const ReleasedGil released;
    const DeviceMemory* memory = DeviceMemory::of(data.tensor.device());
    PLAIT_CHECK(memory != nullptr);
    memory->clear(data.tensor.address(), data.tensor.storage()->bytes());
    memory->wait();
  });
  // For a tensor that is all of its storage.
  module.def("make_lasting", [](const TensorHandle& data, nb::handle name) {
    return to_python(
        make_lasting(data.tensor.storage(), data.tensor.type(), to_text(name, "name")));
  });
  module.def("lasting_name", [](const TensorHandle& data) {
    const std::optional<std::string> name = variable_name(data.tensor);
    return name ? to_python(*name) : nb::none();
  });
  // What the open graph takes for a tensor with data.
  module.def("capture", [](const TensorHandle& data) {
    return to_python(Tensor(GraphScope::value_of(data.tensor)));
  });
}

}  // namespace plait::python
