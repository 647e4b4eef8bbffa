// What convolution and pooling share: their parameters, and the view of a tensor's sliding windows.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>

#include "plait/ops/definition.h"

namespace plait::ops {

inline constexpr int64_t kLargestParameter = INT32_MAX;

// An op of `x` with `strides` and `dilations`.
OpDef windowed(std::string name, std::string doc, DTypes dtypes);
// Those two and `padding`, each spread over the spatial axes of `x`.
Attributes window_attributes(const Operand& x, const Ints& stride, const Ints& padding,
                             const Ints& dilation);
// Sets the padding that `pad_type` asks for. An attribute is static, so padding that depends on a
// named dimension is returned instead, for the caller to add.
Shape apply_pad_type(std::string_view function, const Operand& x, const Shape& window,
                     const std::string& pad_type, Attributes& attributes);

// Fails unless the attribute has `count` entries from `least` up.
void check_parameter(const Call& call, const char* name, size_t count, int64_t least);
Shape padded_extents(const Call& call, Shape extents);
// How many places `window` takes along each of `extents`.
Shape count_windows(Call& call, const Shape& extents, const Shape& window);

// Pads the last axes of `x`. `amounts` has their starts, then their ends.
Tensor pad_spatial(const Tensor& x, const Shape& amounts, const Scalar& value);
// [..., extents...] as [..., places..., window...], with the strides and dilations of `in`.
Tensor windows(const Tensor& x, const Shape& window, const Application& in);

}  // namespace plait::ops
