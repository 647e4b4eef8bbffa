// The compile-time arguments of a node.
#pragma once

#include <cstdint>
#include <memory>
#include <string>
#include <string_view>
#include <utility>
#include <variant>
#include <vector>

#include "plait/core/error.h"
#include "plait/core/shape.h"

namespace plait {

class Graph;
namespace lang {
struct Code;
using CodePtr = std::shared_ptr<const Code>;
}  // namespace lang

// A graph that a node runs. It no longer changes, uses no value of another graph, and has no
// variables. Its named dimensions are those of the graph around it.
using Body = std::shared_ptr<const Graph>;

using Attribute =
    std::variant<bool, int64_t, double, std::string, DType, Dim, Ints, Shape, Body, lang::CodePtr>;

// Names the alternatives of `Attribute`, in the same order.
enum class AttributeKind : uint8_t {
  kBool,
  kInt,
  kFloat,
  kString,
  kDType,
  kDim,
  kInts,
  kShape,
  kBody,
  kCode
};

inline AttributeKind kind_of(const Attribute& value) {
  return static_cast<AttributeKind>(value.index());
}

// As the text form writes it: true, -3, 1e-05, "text", f32, 2*n, [1, 2], [n, -1], @step.
std::string to_string(const Attribute& value);

// On a node, holds every attribute of its op, in the op's order and of the declared kind.
class Attributes : public std::vector<std::pair<std::string, Attribute>> {
 public:
  using vector::vector;

  const Attribute* find(std::string_view name) const;
  void set(std::string_view name, Attribute value);

  template <typename T>
  const T& get(std::string_view name) const {
    const T* value = std::get_if<T>(find(name));
    PLAIT_CHECK(value != nullptr, name);
    return *value;
  }

  // Applies `replacement` to every `Dim` and `Shape`, those within a `Body` too.
  Attributes substitute(const Dim::Replacement& replacement) const;
};

}  // namespace plait
