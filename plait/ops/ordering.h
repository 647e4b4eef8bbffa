// Scans, sorting and searching, and the ops that are built on them.
//
// In the order that these use, NaN is greater than every number, and the two zeros are equal. Every
// sort is stable. Positions and counts are `int64`. A size is an integer or a `Dim`.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "plait/ops/arguments.h"

namespace plait::ops {

// Integers and `bool` give 64 bits.
Tensor cumsum(const Operand& x, int64_t dim = 0);
Tensor cumprod(const Operand& x, int64_t dim = 0);
// Only a vector may go without `axis`.
Tensor cumulative_sum(const Operand& x, std::optional<int64_t> axis = {},
                      std::optional<DType> dtype = {}, bool include_initial = false);
Tensor cumulative_prod(const Operand& x, std::optional<int64_t> axis = {},
                       std::optional<DType> dtype = {}, bool include_initial = false);

Tensor sort(const Operand& x, int64_t axis = -1, bool descending = false, bool stable = true);
Tensor argsort(const Operand& x, int64_t axis = -1, bool descending = false, bool stable = true);
// The values and their positions, always in order.
std::vector<Tensor> topk(const Operand& x, const Operand& k, int64_t axis = -1, bool largest = true,
                         bool sorted = true);
// Where each of `values` would go in the ascending vector `x`. `side` is "left" or "right".
Tensor searchsorted(const Operand& x, const Operand& values, const std::string& side = "left",
                    const OptionalOperand& sorter = {});
Tensor isin(const Operand& x, const Operand& candidates, bool invert = false);
// One count more than there are `levels`: count k is of `levels[k - 1] <= x < levels[k]`.
Tensor histogram(const Operand& x, const Floats& levels, bool absolute_of_input = false);

// `values` holds what an element is when off and when on; without it, `float32` 0 and 1.
Tensor onehot(const Operand& x, const Operand& num_classes, const OptionalOperand& values = {},
              int64_t axis = -1);
Tensor one_hot(const Operand& x, const Operand& num_classes, DType dtype = DType::kInt64,
               int64_t axis = -1);

// The lengths of these results depend on the data, and in a graph are new named dimensions. With
// `size` they are cut to that instead, or padded with `fill_value` (counts and positions with 0).

// `repeats` is one count, or one for each element.
Tensor repeat_interleave(const Operand& x, const Operand& repeats, std::optional<int64_t> axis = {},
                         const OptionalOperand& size = {}, const Operand& fill_value = 0);
// For each axis, the positions along it of the elements that are not zero, in row-major order.
std::vector<Tensor> nonzero(const Operand& x, const OptionalOperand& size = {},
                            const Operand& fill_value = 0);
// The same as one row for each such element.
Tensor argwhere(const Operand& x, const OptionalOperand& size = {}, const Operand& fill_value = 0);
// Their positions in the flattened `x`.
Tensor flatnonzero(const Operand& x, const OptionalOperand& size = {},
                   const Operand& fill_value = 0);
// The distinct elements in ascending order. Each NaN is distinct.
Tensor unique_values(const Operand& x, const OptionalOperand& size = {},
                     const Operand& fill_value = 0);
// Those, and how often each occurs.
std::vector<Tensor> unique_counts(const Operand& x, const OptionalOperand& size = {},
                                  const Operand& fill_value = 0);
// Those, and in the shape of `x`, which of them each element is.
std::vector<Tensor> unique_inverse(const Operand& x, const OptionalOperand& size = {},
                                   const Operand& fill_value = 0);
// The values, their first positions in the flattened `x`, the inverse and the counts.
std::vector<Tensor> unique_all(const Operand& x, const OptionalOperand& size = {},
                               const Operand& fill_value = 0);

// NumPy's spelling: `unique(x)` is `unique_values(x)`, and `unique(x, {.return_counts = true})`
// gives those and then what is asked for, in the order of `unique_all`.
struct UniqueExtras {
  bool return_index = false;
  bool return_inverse = false;
  bool return_counts = false;
};
Tensor unique(const Operand& x);
std::vector<Tensor> unique(const Operand& x, const UniqueExtras& extras);

}  // namespace plait::ops
