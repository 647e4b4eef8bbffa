// What decompositions share to lay out runs of known lengths one after another.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>

#include "plait/graph/op.h"
#include "plait/ops/arguments.h"

namespace plait::ops {

// Each position in the vector `counts`, as often as its count says, as `int64`: cut to `size`, or
// padded with the length of `counts`. Of a mask, that is where it is true.
Tensor repetitions(const Tensor& counts, const Dim& size);

// The sum of `counts`, as `int64`. The run raises if one is negative, or if no tensor could have so
// many elements.
Tensor total_of(const Tensor& counts);

// `repetitions` at their exact size, which `size` is the name for.
Tensor measured_repetitions(const Tensor& counts, const Dim& size);

// `counts` as `int64`, but the run raises for one outside [0, most], and sees 0 instead.
Tensor checked_counts(const Tensor& counts, const Dim& most);

// `x` with one axis. Run at once, a vector is not copied.
Tensor as_vector(const Operand& x);

// As `index_select`, but the index just past the end gives `fill_value`.
Tensor select_or_fill(const Tensor& x, const Tensor& indices, const Operand& fill_value,
                      int64_t axis = 0);

// Primitives that check, and whose definer words the fault. Each runs only if its result is used.
// Name(x) most=: as `checked_counts`.
OpDef range_check_op(std::string name);
// Name(count: i64[]) expected=: `expected`, but the run raises unless `count` is that too.
OpDef count_check_op(std::string name);

// What the doc of a function with `size` and `fill_value` ends with.
inline constexpr std::string_view kAboutSize =
    " With `size`, the result is cut to that length, or padded with `fill_value`.";

}  // namespace plait::ops
