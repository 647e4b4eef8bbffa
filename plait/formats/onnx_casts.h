// ONNX's casts, which differ from Plait's where the result is a narrow float.
#pragma once

#include "plait/formats/onnx_importer.h"

namespace plait::onnx {

// `x` as `dtype`. With `saturate`, what is too large for an 8-bit float gives its greatest number.
Tensor cast_saturating(const Tensor& x, DType dtype, bool saturate);

// The first input as `dtype`, by the attributes of `Cast` and `CastLike`.
Tensor import_cast(Context& context, DType dtype);

}  // namespace plait::onnx
