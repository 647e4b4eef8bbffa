// What PopXL and the Array API standard call functions that have a name already. ops.h has the same
// list for C++.
#include "plait/ops/definition.h"

namespace plait::ops {

static const std::string kOtherNames[] = {
    expose_as("astype", "cast"),
    expose_as("bitwise_invert", "bitwise_not"),
    expose_as("bitwise_left_shift", "shift_left"),
    expose_as("bitwise_right_shift", "shift_right"),
    expose_as("clamp", "clip"),
    expose_as("conj", "positive"),
    expose_as("divide", "true_divide"),
    expose_as("empty", "zeros"),
    expose_as("empty_like", "zeros_like"),
    expose_as("geluerf", "gelu"),
    expose_as("multiply", "mul"),
    expose_as("negate", "neg"),
    expose_as("negative", "neg"),
    expose_as("permute_dims", "transpose"),
    expose_as("real", "positive"),
    expose_as("rename", "identity"),
    expose_as("subtract", "sub"),
    expose_as("swish", "silu"),
};

Tensor empty(const Shape& shape, DType dtype) { return zeros(shape, dtype); }
Tensor empty_like(const Operand& x, std::optional<DType> dtype) { return zeros_like(x, dtype); }

}  // namespace plait::ops
