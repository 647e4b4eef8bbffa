#include "plait/formats/onnx_casts.h"

#include "plait/core/codes.h"

namespace plait::onnx {
namespace {

// `x` as a power of two. Its sign does not count, and what is too small gives the least.
Tensor cast_to_power(const Tensor& x, bool saturate, std::string_view round_mode) {
  const DType dtype = DType::kFloat8E8M0Fnu;
  const auto least = Scalar::lowest(dtype).as<double>();
  const auto greatest = Scalar::highest(dtype).as<double>();
  // The least is subnormal in `float32`.
  Tensor size = ops::maximum(ops::abs(as_dtype(x, DType::kFloat64)), least);
  if (saturate) size = ops::minimum(size, greatest);
  if (round_mode == "nearest") return ops::cast(size, dtype);
  const bool up = round_mode == "up";
  const Tensor near = ops::cast(ops::cast(ops::minimum(size, greatest), dtype), DType::kFloat64);
  if (up) return ops::cast(ops::where(near < size, near * 2.0, near), dtype);
  return ops::cast(
      ops::where(size >= 2 * greatest, size, ops::where(near > size, near * 0.5, near)), dtype);
}

// ONNX leaves a float that is out of range undefined, but its node tests expect 0.
Tensor cast_to_small_integer(const Tensor& x, DType dtype) {
  const Tensor whole = ops::cast(x, DType::kInt32), wrapped = ops::cast(whole, dtype);
  return ops::where(ops::equal(wrapped, whole), wrapped, 0);
}

}  // namespace

Tensor cast_saturating(const Tensor& x, DType dtype, bool saturate) {
  if (!saturate || !dtype.is_packed() || !dtype.is_float()) return as_dtype(x, dtype);
  const double greatest = decode_number(dtype.format().highest(), dtype);
  const DType wide = x.dtype().is_float() ? x.dtype().arithmetic() : DType::kFloat64;
  return ops::cast(ops::clip(as_dtype(x, wide), -greatest, greatest), dtype);
}

Tensor import_cast(Context& context, DType dtype) {
  const bool saturate = context.flag("saturate", true);
  const std::string round_mode = context.choice("round_mode", {"up", "down", "nearest"});
  const Tensor& x = context.input(0);
  if (dtype == DType::kFloat8E8M0Fnu) return cast_to_power(x, saturate, round_mode);
  if (dtype.is_packed() && dtype.is_integer() && x.dtype().is_float())
    return cast_to_small_integer(x, dtype);
  Tensor result = cast_saturating(x, dtype, saturate);
  // Until then, an infinity did not saturate in a dtype with one zero.
  constexpr int64_t kAllSaturate = 24;
  const bool has_one_zero =
      dtype.is_packed() && dtype.format().specials == FloatFormat::Specials::kNanForMinusZero;
  if (!saturate || !has_one_zero || !x.dtype().is_float() || context.opset() >= kAllSaturate)
    return result;
  return ops::where(ops::isinf(x), as_dtype(x, dtype), result);
}

}  // namespace plait::onnx
