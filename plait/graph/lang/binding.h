// Where a kernel's arrays lie in the operands of a node that passes made. Arguments that overlap
// are views of one operand, and no two operands overlap if either is written.
#pragma once

#include <cstddef>
#include <optional>
#include <span>
#include <vector>

#include "plait/graph/attributes.h"
#include "plait/graph/lang/code.h"

namespace plait {
struct Node;
}

namespace plait::lang {

// Element `i` of the array is the operand's at the row-major position `offset + i . strides`, which
// lies within the operand whenever `i` lies within `shape`. An array that is written shows no
// element twice. The operand's dtype has the array's width, and the bits pass unchanged.
struct Binding {
  // All of an operand of this shape.
  static Binding whole(int operand, const Shape& shape);

  // The result of the first of `views`, each of which is a view of the next one's result, within
  // the operand of the last. Null unless strides can say that.
  static std::optional<Binding> through(int operand, std::span<const Node* const> views);

  Dim position(const Index& index) const;
  friend bool operator==(const Binding&, const Binding&) = default;

  int operand = -1;  // For a local, and for an array that the code does not mention.
  Shape shape{}, strides{};
  Dim offset{};
};

// Code, with a binding for each of its arrays. What was a result is by now an operand. An array of
// which the code only asks extents may have a shape and no operand.
struct BoundCode {
  // As a node holds it: `code`, `operands`, `layout` and `written`.
  static BoundCode from(const Attributes& attributes);
  Attributes attributes() const;

  // The operands that it writes, in ascending order. A pure node has a result for each, which takes
  // over that operand's memory.
  std::vector<size_t> written() const;

  CodePtr code;
  std::vector<Binding> bindings;
};

}  // namespace plait::lang
