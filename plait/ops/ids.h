// Ops on arrays of ids. Where a result's length depends on the data, a graph gets a new named
// dimension for it.
#pragma once

#include <cstdint>
#include <utility>
#include <vector>

#include "plait/ops/arguments.h"

namespace plait::ops {

// One integer from data as a dimension. Outside a graph it is a number.
Dim measure(const Operand& count);

// Rewrites the arrays, which share an integer dtype, to 0, 1, 2... in order of first appearance,
// through the arrays in turn. Gives the old id of each new one.
Tensor relabel_(const std::vector<Tensor>& arrays);
// Leaves the arrays alone. Gives what `relabel_` would write to each, and last the old ids.
std::vector<Tensor> relabel(const std::vector<Tensor>& arrays);

// The positions from `start` up to `stop`. A negative bound counts from the end.
struct IndexRange {
  // Explicit, since `{2, 5}` would read as a list of two indices.
  explicit IndexRange(Dim start, Dim stop) : start(std::move(start)), stop(std::move(stop)) {}

  Dim start, stop;
};
// Unlike `slice` it does not clamp: a bound beyond the axis raises.
Tensor index_select(const Operand& x, const IndexRange& range, int64_t axis = 0);

// The elements of `x` where `mask` is true, in row-major order. The two broadcast.
Tensor masked_select(const Operand& x, const Operand& mask);
// The slices along `axis` for which the vector `mask` is true.
Tensor compress(const Operand& x, const Operand& mask, int64_t axis = 0);

// For each id from 0 up to the greatest, and for at least `minlength`, how often the vector `x`
// holds it, or the sum of its `weights`. With `length` there are that many, and a greater id
// raises, as a negative one always does.
Tensor bincount(const Operand& x, const OptionalOperand& weights = {}, const Operand& minlength = 0,
                const OptionalOperand& length = {});

// Ragged rows lie one after another along axis 0. Padded, they lie along axis 1, each from its
// start.

// Each row is cut to `width`, by default the longest row's, or filled up with `fill_value`.
Tensor pad_rows(const Operand& x, const Operand& lengths, const OptionalOperand& width = {},
                const Operand& fill_value = 0);
// The same for the rows that `indptr` bounds (ops/segments.h).
Tensor pad_segments(const Operand& x, const Operand& indptr, const OptionalOperand& width = {},
                    const Operand& fill_value = 0);
// The first `lengths[i]` slices of each padded row, and their `indptr` in `int64`.
std::vector<Tensor> pack_rows(const Operand& x, const Operand& lengths);
// The same for a matrix whose rows end at their first `pad_value`: the values, the lengths and the
// `indptr`.
std::vector<Tensor> pack_padded(const Operand& x, const Operand& pad_value);

}  // namespace plait::ops
