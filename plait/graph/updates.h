// The ops in which passes express writes. All are pure, and none may stand in a user's graph.
//
// There is one partial write, `Put`. To write through a view, the same views are taken of the
// *positions* of the root's elements, so any chain of views, and any scatter after it, is one
// `Put`. Fusion folds the positions back into the address of the store.
#pragma once

#include <optional>
#include <string>

#include "plait/graph/op.h"

namespace plait {

// Positions() shape=: each element's row-major position, as `int64`.
Tensor positions_in(const Shape& shape);

// Put(x, positions, values) ordered_axes= combine=: `x` with a patch applied, in the memory of `x`.
// A position outside `x` is skipped. `combine` is "" or the name of a scalar op.
Tensor put(const Tensor& x, const Patch& patch);
std::optional<loops::ScalarOp> combining_op(const Attributes& put_attributes);

// Overwrite(x, value): `value`, in the memory of `x`.
Tensor overwrite(const Tensor& x, const Tensor& value);

// Snapshot(x) reason=: a copy that a write forces, and that is always stored.
Tensor snapshot(const Tensor& x, std::string reason);

// Blank() shape= dtype=: memory with no contents, for writes that will cover it.
Tensor blank(const TensorType& type);

// The position of the operand whose memory result `result` of a pure node takes over, or -1. In a
// pure graph a body has no writes, but may have updates, and each is such a result of its node.
int overwritten_operand(const Node& node, size_t result);

}  // namespace plait
