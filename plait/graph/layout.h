// Where each element of a tensor with data lies: an offset, in elements, from its first.
#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <utility>

#include "plait/core/shape.h"

namespace plait {

// Row-major, strided, or any expression in the index, so that every chain of views is a view. The
// tensor keeps the shape, and passes it in.
class Layout {
 public:
  // Row-major.
  Layout() = default;
  static Layout strided(const Shape& shape, Ints strides);

  bool is_row_major() const { return !strides_ && !expression_; }
  std::optional<Ints> strides(const Shape& shape) const;
  // Of the element at a row-major position.
  int64_t offset(const Shape& shape, int64_t position) const;
  // Every offset lies in [first, second), which is empty only if the tensor is.
  std::pair<int64_t, int64_t> span(const Shape& shape) const;
  // Whether strides may give two elements one offset.
  bool may_repeat(const Shape& shape) const;

  // The layout of a view whose element at `index_over(view_shape, "i")` is this one's at `source`,
  // and the offset of its first element.
  std::pair<Layout, int64_t> compose(const Shape& shape, const Shape& view_shape,
                                     const Index& source) const;

 private:
  struct Expression {
    Dim offset;  // Over `index_over(shape, "i")`.
    std::pair<int64_t, int64_t> span;
  };

  std::optional<Ints> strides_;
  std::optional<Expression> expression_;
};

// The two must not overlap.
void copy_elements(const TensorType& type, const std::byte* from, const Layout& from_layout,
                   std::byte* to, const Layout& to_layout);

}  // namespace plait
