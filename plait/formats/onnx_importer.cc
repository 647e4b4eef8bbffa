#include "plait/formats/onnx_importer.h"

#include <algorithm>
#include <array>
#include <unordered_set>
#include <utility>

namespace plait::onnx {
namespace {

// In the order of `AttributeValue`.
constexpr std::array<std::string_view, std::variant_size_v<AttributeValue>> kKindNames = {
    "another kind of value", "an integer",       "a float",  "a string",
    "a list of integers",    "a list of floats", "a tensor",
};

Ints static_integers(const Shape& dims, std::string_view name) {
  if (!dims.is_static()) {
    fail(ErrorKind::kUnsupported, "input ", quote(name), " must be constant, but it is ", dims);
  }
  return dims.sizes();
}

// Whether `tensor` follows from constants and shapes alone, but by way of a float.
bool is_computed_through_floats(const Tensor& tensor) {
  bool floats = false;
  std::unordered_set<const Value*> seen;
  std::vector<const Value*> pending = {tensor.value()};
  while (!pending.empty()) {
    const Value* value = pending.back();
    pending.pop_back();
    if (!seen.insert(value).second) continue;
    if (value->kind == Value::Kind::kInput) return false;
    floats |= value->dtype().is_float();
    if (value->producer == nullptr) continue;
    pending.insert(pending.end(), value->producer->inputs.begin(), value->producer->inputs.end());
  }
  return floats;
}

}  // namespace

Context::Context(const Operation& operation, int64_t opset, std::vector<Tensor> inputs,
                 Folder& folder)
    : operation_(operation),
      opset_(opset),
      inputs_(std::move(inputs)),
      folder_(folder),
      read_inputs_(inputs_.size()) {}

bool Context::has_input(size_t position) const {
  return position < inputs_.size() && inputs_[position].defined();
}

const Tensor& Context::input(size_t position) {
  if (!has_input(position)) fail(ErrorKind::kValue, "input ", position, " is missing");
  read_inputs_[position] = true;
  return inputs_[position];
}

OptionalOperand Context::optional_input(size_t position) {
  return has_input(position) ? OptionalOperand(input(position)) : std::nullopt;
}

std::vector<Tensor> Context::inputs_of_one_dtype(size_t first) {
  std::vector<Tensor> tensors = {input(first)};
  for (size_t position = first + 1; position < inputs_.size(); ++position) {
    tensors.push_back(input(position));
    if (tensors.back().dtype() != tensors[0].dtype()) {
      fail(ErrorKind::kType, "expected inputs of one dtype, got ", tensors[0].type(), " and ",
           tensors.back().type());
    }
  }
  return tensors;
}

std::optional<Elements> Context::try_elements(size_t position) {
  return folder_.elements(input(position));
}

Shape Context::dims(size_t position, std::string_view name) {
  const Tensor& tensor = input(position);
  if (!tensor.dtype().is_integer() || tensor.rank() > 1) {
    fail(ErrorKind::kType, "expected a list of integers for input ", quote(name), ", got ",
         tensor.type());
  }
  std::optional<Elements> elements = folder_.elements(tensor);
  if (!elements) {
    fail(ErrorKind::kUnsupported, "input ", quote(name),
         " decides a shape, so it must follow from ",
         "constants and shapes by integer arithmetic, but ", quote(operation_.inputs[position]),
         is_computed_through_floats(tensor)
             ? " comes from a float, and shapes computed through floats are not supported"
             : " is known only when the model runs");
  }
  return std::move(*elements);
}

Ints Context::integers(size_t position, std::string_view name) {
  return static_integers(dims(position, name), name);
}

int64_t Context::integer(size_t position, std::string_view name) {
  const Ints values = integers(position, name);
  if (values.size() != 1) {
    fail(ErrorKind::kValue, "expected one integer for input ", quote(name), ", got ", values);
  }
  return values[0];
}

const AttributeValue* Context::find_attribute(std::string_view name, size_t kind) {
  const auto found = operation_.attributes.find(name);
  if (found == operation_.attributes.end()) return nullptr;
  if (found->second.index() != kind) {
    fail(ErrorKind::kType, "expected ", kKindNames[kind], " for attribute ", quote(name), ", got ",
         kKindNames[found->second.index()]);
  }
  ignore(name);
  return &found->second;
}

bool Context::flag(std::string_view name, bool default_value) {
  const auto value = get<int64_t>(name, default_value ? 1 : 0);
  if (value != 0 && value != 1) {
    fail(ErrorKind::kValue, "expected 0 or 1 for attribute ", quote(name), ", got ", value);
  }
  return value == 1;
}

std::string Context::choice(std::string_view name, const std::vector<std::string>& choices) {
  std::string value = get(name, choices.front());
  if (std::ranges::find(choices, value) == choices.end()) {
    fail(ErrorKind::kUnsupported, "expected one of ", join(choices, ", ", quote), " for attribute ",
         quote(name), ", got ", quote(value));
  }
  return value;
}

int64_t Context::axis(std::optional<int64_t> default_value) {
  return normalize_axis(default_value ? get("axis", *default_value) : get<int64_t>("axis"),
                        input(0).rank());
}

void Context::require(std::string_view name, int64_t supported) {
  if (const int64_t value = get(name, supported); value != supported) {
    fail(ErrorKind::kUnsupported, "attribute ", quote(name), " is ", value, ", but only ",
         supported, " is supported");
  }
}

void Context::ignore(std::string_view name) { read_attributes_.emplace(name); }

std::optional<Shape> Context::find_dims(std::string_view name, size_t position, int64_t moved) {
  if (opset_ >= moved) {
    return has_input(position) ? std::optional(dims(position, name)) : std::nullopt;
  }
  const std::optional<Ints> values = find<Ints>(name);
  return values ? std::optional(Shape(*values)) : std::nullopt;
}

std::optional<Ints> Context::find_integers(std::string_view name, size_t position, int64_t moved) {
  const std::optional<Shape> values = find_dims(name, position, moved);
  return values ? std::optional(static_integers(*values, name)) : std::nullopt;
}

void Context::check_all_read() const {
  for (const auto& [name, value] : operation_.attributes) {
    if (!read_attributes_.contains(name)) {
      fail(ErrorKind::kUnsupported, "attribute ", quote(name), " is not supported in opset ",
           opset_);
    }
  }
  for (size_t position = 0; position < inputs_.size(); ++position) {
    if (has_input(position) && !read_inputs_[position]) {
      fail(ErrorKind::kUnsupported, "input ", position, " (", quote(operation_.inputs[position]),
           ") is not supported in opset ", opset_);
    }
  }
}

int64_t normalize_axis(int64_t axis, int rank) {
  if (axis < -rank || axis >= rank) {
    fail(ErrorKind::kValue, "axis ", axis, " is out of range for a tensor of rank ", rank);
  }
  return axis < 0 ? axis + rank : axis;
}

Tensor as_dtype(const Tensor& x, DType dtype) {
  return x.dtype() == dtype ? x : ops::cast(x, dtype);
}

}  // namespace plait::onnx
