#include "plait/passes/folding.h"

#include <algorithm>

#include "plait/graph/builder.h"
#include "plait/graph/op.h"

namespace plait::passes {
namespace {

// Up to this many elements, the reference device answers sooner than a kernel compiles.
constexpr int64_t kSmall = 4096;
constexpr int64_t kFewUnpacked = 16;
constexpr int64_t kMostPadding = 4;  // As a factor.

bool has_named_dimension(const Attribute& attribute) {
  const auto* dim = std::get_if<Dim>(&attribute);
  const auto* shape = std::get_if<Shape>(&attribute);
  return (dim != nullptr && !dim->is_static()) || (shape != nullptr && !shape->is_static());
}

}  // namespace

std::optional<Tensor> fold(const Node& node) {
  const TensorType& type = node.output()->type;
  // A composite waits until it has expanded, since its parts may be far larger than it is.
  if (!node.op->element_rule() || node.op->decomposition() || node.op->is_internal() ||
      node.outputs.size() != 1 || !type.shape.is_static() ||
      !std::ranges::all_of(node.inputs, &Value::is_constant) ||
      std::ranges::any_of(node.attributes,
                          [](const auto& entry) { return has_named_dimension(entry.second); })) {
    return std::nullopt;
  }
  std::vector<Tensor> operands;
  int64_t read = 0;
  for (const Value* input : node.inputs) {
    operands.push_back(input->data);
    read += input->shape().numel().value();
  }
  if (node.op->is_keeping_bytes()) {
    const Tensor& data = operands.front();
    return Tensor::from_storage(data.storage(), type, data.raw_data() - data.storage()->data());
  }
  const int64_t written = type.shape.numel().value();
  // What is packed stays so, and is unpacked where it is used.
  const auto unpacks = [&](const Value* input) {
    return (input->dtype().is_packed() || node.is("Dequantize")) &&
           input->dtype().bits() < type.dtype.bits();
  };
  if (written > kFewUnpacked && std::ranges::any_of(node.inputs, unpacks)) return std::nullopt;
  // Weights that are padded a little can then take part in more folding.
  const int64_t most = node.is("Pad") ? kMostPadding * read : read;
  if (written > std::max(most, node.op->cost() == Cost::kFree ? 1 : kSmall)) return std::nullopt;
  try {
    const char* device = std::max(read, written) <= 2 * kSmall ? "reference" : "cpu";
    Tensor result = Executor::installed().run(*node.op, operands, node.attributes, device).front();
    for (const Tensor& operand : operands) operand.storage()->release_pages();
    return result;
  } catch (const Error& error) {
    if (error.kind() != ErrorKind::kIndex) throw;
    return std::nullopt;  // It is for the run to raise, if the result is used.
  }
}

}  // namespace plait::passes
