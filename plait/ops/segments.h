// Ops on runs of consecutive slices. Segment `i` is the slices from `indptr[i]` up to
// `indptr[i + 1]` along axis 0. `indptr` is a vector of integers that starts at 0, never falls and
// ends at the number of slices; a run raises if it does not.
#pragma once

#include <functional>
#include <string>

#include "plait/ops/arguments.h"

namespace plait::ops {

// `reduction` is "sum", "mean", "prod", "max" or "min". An empty segment gives 0, or 1 for "prod".
// Integers and `bool` give 64 bits for a sum or a product, and `float32` for a mean.
Tensor segment_reduce(const Operand& x, const Operand& indptr,
                      const std::string& reduction = "sum");
Tensor segment_sum(const Operand& x, const Operand& indptr);
Tensor segment_mean(const Operand& x, const Operand& indptr);
Tensor segment_max(const Operand& x, const Operand& indptr);
Tensor segment_min(const Operand& x, const Operand& indptr);
// In the shape of `x`, a softmax along axis 0 within each segment. Where all are -inf, it gives 0.
Tensor segment_softmax(const Operand& x, const Operand& indptr);
// These give the dtype of `indptr`, for segments that cover `size` slices.
// How many slices each segment has.
Tensor segment_lengths(const Operand& indptr, const Operand& size);
// For each slice, the segment that it is in.
Tensor segment_ids(const Operand& indptr, const Operand& size);

// For decompositions: a softmax along axis 0 among the slices that share one of `groups`. `reduce`
// gives a slice for each group, by the "max" or the "sum" of its argument's.
using GroupReduction = std::function<Tensor(const Tensor&, const std::string& reduction)>;
Tensor grouped_softmax(const Tensor& x, const Tensor& groups, const GroupReduction& reduce);

}  // namespace plait::ops
