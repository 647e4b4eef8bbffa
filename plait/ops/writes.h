// Views and writes whose place comes from data. Each write has a pure form, which gives a changed
// copy of `x`, and a twin that changes those elements alone, through any view.
//
// Indices may have any integer dtype. A negative one counts from the end, and one out of range
// raises. Where indices repeat, the last write wins, and accumulations take effect in order. Values
// are cast to the dtype of `x` and broadcast; an accumulation refuses floats for an integer `x`.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "plait/ops/arguments.h"

namespace plait::ops {

// An alias of all of `tensors`, which share one dtype.
Tensor concat_(const std::vector<Tensor>& tensors, int64_t axis = 0);
Tensor detach(const Operand& x);
Tensor detach_(const Operand& x);

// `sizes[k]` elements from `index[k]` on, along each `axes[k]`. For one axis, `index` may have rank
// 0. `no_overlap` changes nothing.
Tensor dynamic_slice(const Operand& x, const Operand& index, const Ints& axes, const Shape& sizes,
                     bool no_overlap = false);
Tensor dynamic_slice_(const Operand& x, const Operand& index, const Ints& axes, const Shape& sizes,
                      bool no_overlap = false);
// Writes that slice. Without `sizes`, `t_update` has the rank of `x`, and gives them.
Tensor dynamic_update(const Operand& x, const Operand& index, const Operand& t_update,
                      const Ints& axes, const Shape& sizes = {}, bool no_overlap = false);
Tensor dynamic_update_(const Operand& x, const Operand& index, const Operand& t_update,
                       const Ints& axes, const Shape& sizes = {}, bool no_overlap = false);

// For axis 0, `x[indices[i, j], j] = values[i, j]`. `indices` has the rank of `x`, and on the other
// axes at most its extents. `reduction` is "none", "sum", "prod", "max" or "min".
Tensor scatter(const Operand& x, const Operand& indices, const Operand& values, int64_t axis = 0,
               const std::string& reduction = "none");
Tensor scatter_(const Operand& x, const Operand& indices, const Operand& values, int64_t axis = 0,
                const std::string& reduction = "none");
// Scatters `data` into `initial_values`, or else into `axis_size` places that start empty and give
// 0 (1 for "prod") if they stay so. `indices` has the shape of `data`, or is a vector along `axis`.
Tensor scatter_reduce(const Operand& data, const Operand& indices, const std::string& reduction,
                      const OptionalOperand& initial_values = {}, int64_t axis = 0,
                      const OptionalOperand& axis_size = {});

// These add to, or overwrite, what `index_select(x, indices, axis)` reads.
Tensor index_add(const Operand& x, const Operand& indices, const Operand& values, int64_t axis = 0);
Tensor index_add_(const Operand& x, const Operand& indices, const Operand& values,
                  int64_t axis = 0);
Tensor index_copy(const Operand& x, const Operand& indices, const Operand& values,
                  int64_t axis = 0);
Tensor index_copy_(const Operand& x, const Operand& indices, const Operand& values,
                   int64_t axis = 0);
// NumPy's `x[i, j...] = values`, or `add.at`, for integer arrays on the leading axes. They
// broadcast together, and `values` to that shape followed by the other axes of `x`.
Tensor index_put(const Operand& x, const std::vector<Tensor>& indices, const Operand& values,
                 bool accumulate = false);
Tensor index_put_(const Operand& x, const std::vector<Tensor>& indices, const Operand& values,
                  bool accumulate = false);

// `value` where `mask` is true. Both broadcast to `x` as usual, so from the last axis.
Tensor masked_fill(const Operand& x, const Operand& mask, const Operand& value);
Tensor masked_fill_(const Operand& x, const Operand& mask, const Operand& value);
// The elements of `values`, of any shape, go in row-major order to where `mask` is true once it is
// broadcast to `x`. There must be exactly as many.
Tensor masked_scatter(const Operand& x, const Operand& mask, const Operand& values);
Tensor masked_scatter_(const Operand& x, const Operand& mask, const Operand& values);

// `a * x + b * y`.
Tensor scaled_add(const Operand& x, const Operand& y, const Operand& a = 1, const Operand& b = 1);
Tensor scaled_add_(const Operand& x, const Operand& y, const Operand& a = 1, const Operand& b = 1);
// `remainder(x + increment, modulus)`.
Tensor increment_mod(const Operand& x, const Operand& increment, const Operand& modulus);
Tensor increment_mod_(const Operand& x, const Operand& increment, const Operand& modulus);

}  // namespace plait::ops
