// Builder functions, described so that other languages can call them. The Python bindings, their
// stubs and the op reference are all derived from this table.
#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <variant>
#include <vector>

#include "plait/ops/arguments.h"

namespace plait::ops {

// `monostate` is Python's None, which an optional parameter takes.
using Argument = std::variant<std::monostate, Operand, std::vector<Tensor>, bool, int64_t, double,
                              DType, Ints, Shape, Bounds, Splits, std::string, Floats>;

// Names the alternatives of `Argument`, in the same order.
enum class ArgumentKind : uint8_t {
  kNone,
  kOperand,  // A tensor, a number or a `Dim`.
  kTensors,
  kBool,
  kInt,
  kFloat,
  kDType,
  kInts,    // One integer or several.
  kShape,   // One dimension or several.
  kBounds,  // One or several, each a dimension or none.
  kSplits,  // One integer, or a list of dimensions.
  kString,
  kFloats,  // One number or several.
};

struct Parameter {
  // NOLINTBEGIN(google-explicit-constructor): `{"x", {"axis", 0}}` is a list of parameters.
  Parameter(const char* name) : name(name) {}
  Parameter(const char* name, Argument default_value)
      : name(name), default_value(std::move(default_value)) {}
  // NOLINTEND(google-explicit-constructor)

  // Lets a keyword call it `other` too.
  Parameter also(std::string other) && {
    other_names.push_back(std::move(other));
    return std::move(*this);
  }
  // Lets it take None although its default is not None. The builder then gets an empty value.
  Parameter or_none() && {
    accepts_none = true;
    return std::move(*this);
  }
  bool is_called(std::string_view keyword) const;

  std::string name;
  std::vector<std::string> other_names;
  std::optional<Argument> default_value;
  ArgumentKind kind = ArgumentKind::kNone;
  bool accepts_none = false;
};

struct Function {
  std::string name;
  std::string doc;
  std::vector<Parameter> parameters;
  bool returns_list = false;  // Otherwise `call` gives exactly one tensor.
  // Takes one argument for each parameter, of that parameter's kind.
  std::function<std::vector<Tensor>(const std::vector<Argument>&)> call;
  std::string same_as{};  // The function for which this is another name, if it is one.
};

// Sorted by name. A name that ends in an underscore aliases or writes its first argument.
std::vector<const Function*> all_functions();

}  // namespace plait::ops
