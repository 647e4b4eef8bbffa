// Sizes that a builder takes as operands, so that a number, a `Dim` and a constant all serve.
#pragma once

#include <string_view>

#include "plait/ops/arguments.h"

namespace plait::ops {

// Throws unless `size` is a `Dim`, or one integer that is known now and is not negative.
Dim size_from(std::string_view function, std::string_view parameter, const Operand& size);

// The first `count` slices of `x` along axis 0. Unlike `slice` it does not clamp, so the extent is
// exactly `count`, and each run checks that there are as many.
Tensor first_slices(const Tensor& x, const Dim& count);
// The same from `first` on, along any axis.
Tensor window(const Tensor& x, const Dim& first, const Dim& count, int64_t axis = 0);

// A slice's bound on an axis of `extent`, counted from the start but not yet clamped.
Dim resolve_bound(const Dim& bound, const Dim& extent);

}  // namespace plait::ops
