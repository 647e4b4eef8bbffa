// An importer gives one ONNX op the meaning that it has in the model's opset, by calling builders.
// To add an op, write such a function and list it in its family's table.
//
// Importers need not look for what they do not know: an attribute or input that one leaves unread,
// or an output that it does not give, refuses the model.
#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <set>
#include <string>
#include <string_view>
#include <vector>

#include "plait/core/error.h"
#include "plait/formats/onnx_folding.h"
#include "plait/formats/onnx_model.h"
#include "plait/ops/ops.h"

namespace plait::onnx {

// What an importer is given. Errors need not name the node, which the caller adds.
class Context {
 public:
  // `inputs` has an undefined tensor for each one that is left out.
  Context(const Operation& operation, int64_t opset, std::vector<Tensor> inputs, Folder& folder);

  int64_t opset() const { return opset_; }
  size_t output_count() const { return operation_.outputs.size(); }

  bool has_input(size_t position) const;
  const Tensor& input(size_t position);
  OptionalOperand optional_input(size_t position);
  // Every input from `first` on: at least one, and all of one dtype.
  std::vector<Tensor> inputs_of_one_dtype(size_t first = 0);
  // An input's elements, if they are known now.
  std::optional<Elements> try_elements(size_t position);
  // An integer input that decides a shape, so must be known now. `name` is for messages.
  Shape dims(size_t position, std::string_view name);
  // The same, where a named dimension will not do.
  Ints integers(size_t position, std::string_view name);
  int64_t integer(size_t position, std::string_view name);

  // `T` is an alternative of `AttributeValue`.
  template <typename T>
  std::optional<T> find(std::string_view name) {
    const AttributeValue* value = find_attribute(name, AttributeValue(T{}).index());
    return value != nullptr ? std::optional(std::get<T>(*value)) : std::nullopt;
  }
  template <typename T>
  T get(std::string_view name, T default_value) {
    return find<T>(name).value_or(std::move(default_value));
  }
  template <typename T>
  T get(std::string_view name) {
    std::optional<T> value = find<T>(name);
    if (!value) fail(ErrorKind::kValue, "attribute ", quote(name), " is missing");
    return std::move(*value);
  }
  // An attribute that is 0 or 1.
  bool flag(std::string_view name, bool default_value = false);
  // A string attribute that is one of `choices`, the first being its default.
  std::string choice(std::string_view name, const std::vector<std::string>& choices);
  // The attribute "axis", as an axis of the first input from 0 up.
  int64_t axis(std::optional<int64_t> default_value = std::nullopt);
  // Refuses an integer attribute that has any value but this, its default.
  void require(std::string_view name, int64_t supported);
  // Accepts an attribute that cannot change the result.
  void ignore(std::string_view name);

  // A list that was the attribute `name` until it became an input in opset `moved`.
  std::optional<Shape> find_dims(std::string_view name, size_t position, int64_t moved);
  std::optional<Ints> find_integers(std::string_view name, size_t position, int64_t moved);

  // Throws if the importer has left an attribute or an input unread.
  void check_all_read() const;

 private:
  const AttributeValue* find_attribute(std::string_view name, size_t kind);

  const Operation& operation_;
  int64_t opset_;
  std::vector<Tensor> inputs_;
  Folder& folder_;
  std::vector<bool> read_inputs_;
  std::set<std::string, std::less<>> read_attributes_;
};

// `axis`, checked, from 0 up.
int64_t normalize_axis(int64_t axis, int rank);
// Casts only if the dtype differs.
Tensor as_dtype(const Tensor& x, DType dtype);

// A node's outputs. One tensor converts to a list of one.
struct Results : std::vector<Tensor> {
  using vector::vector;
  // NOLINTBEGIN(google-explicit-constructor)
  Results(Tensor tensor) : vector{std::move(tensor)} {}
  Results(std::vector<Tensor> tensors) : vector(std::move(tensors)) {}
  // NOLINTEND(google-explicit-constructor)
};

struct Importer {
  std::string_view type;
  int64_t since;  // The oldest opset whose form of the op the function takes.
  Results (*function)(Context&);
};

std::vector<Importer> attention_importers();
std::vector<Importer> elementwise_importers();
std::vector<Importer> network_importers();
std::vector<Importer> quantization_importers();
std::vector<Importer> reduction_importers();
std::vector<Importer> shape_importers();

}  // namespace plait::onnx
