#include "python/bindings/port_keys.h"

#include <vector>

#include "plait/core/error.h"
#include "plait/graph/op.h"
#include "python/bindings/arrays.h"

namespace plait::python {
namespace {

// Whether `value` is `target`, or an alias of it that writes alone made.
bool is_write_of(const Value* value, const Value* target) {
  while (value != target && value->producer != nullptr &&
         value->producer->op->effect() == Effect::kWrite) {
    value = value->producer->inputs.front();
  }
  return value == target;
}

}  // namespace

std::string name_of_source(nb::handle key, Value::Kind kind, std::string_view role) {
  const Tensor* tensor = if_tensor(key);
  if (tensor == nullptr) {
    if (!PyUnicode_Check(key.ptr())) fail_type(cat("the key of ", role), "a name or a tensor", key);
    return to_text(key, "a key");
  }
  if (tensor->has_data() || tensor->value()->kind != kind) {
    fail(ErrorKind::kValue, "a tensor of type ", tensor->type(), " was given as the key of ", role,
         ", but is not one");
  }
  return tensor->name();
}

std::string name_of_output(nb::handle key) {
  const Tensor* tensor = if_tensor(key);
  if (tensor == nullptr) return name_of_source(key, Value::Kind::kResult, "an output");
  std::vector<std::string> names;
  if (const Value* value = tensor->value()) {
    for (const Output& output : value->graph->outputs()) {
      if (is_write_of(output.value, value)) names.push_back(output.name);
    }
  }
  if (names.size() != 1) {
    fail(ErrorKind::kValue, "a tensor of type ", tensor->type(),
         " was given as the key of an output, but is ",
         names.empty() ? "not one" : cat("several (", join(names), "): use a name"));
  }
  return names.front();
}

}  // namespace plait::python
