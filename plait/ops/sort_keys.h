// Every element has a *key*, an unsigned integer that orders as the element does. So one comparison
// serves all dtypes, NaN and both directions, and a long line can be sorted by the keys' bytes, in
// linear time whatever the data.
#pragma once

#include "plait/graph/loops/emitter.h"
#include "plait/graph/tensor.h"

namespace plait::ops {

DType key_dtype(DType dtype);
// The keys of an integer dtype's elements differ by as much as those do.
loops::Register key_of(loops::Emitter& out, loops::Register value);

// For decompositions: where in the vector `ids` each of its elements first appears.
Tensor first_positions(const Tensor& ids);

}  // namespace plait::ops
