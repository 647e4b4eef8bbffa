// Quantised tensors, and ONNX Runtime's product with them.
#include <bit>

#include "plait/formats/onnx_casts.h"
#include "plait/formats/onnx_importer.h"
#include "plait/graph/builder.h"

namespace plait::onnx {
namespace {

// Where scales and zero points apply: to the whole tensor, along one axis, or to blocks along one.
class Granularity {
 public:
  Granularity(Context& c, const Tensor& scales)
      : shape_(c.input(0).shape()), block_size_(c.get<int64_t>("block_size", 0)) {
    if (block_size_ < 0) fail(ErrorKind::kValue, "block_size is negative: ", block_size_);
    if (scales.numel() == 1 && scales.rank() <= 1) {
      c.ignore("axis");
      block_size_ = 0;
      return;
    }
    axis_ = c.axis(1);
    if (block_size_ == 0 && scales.rank() != 1) {
      fail(ErrorKind::kValue,
           "without a block_size, the scale must be a number or a vector, but is ", scales.type());
    }
  }

  // `codes` has at least one axis, along which the scales do not change unless they are blocked.
  ops::Quantized apply(Tensor codes, const Tensor& scales, const Tensor& zero_points) const {
    if (block_size_ != 0) return {codes, scales, zero_points, block_size_, axis_};
    Shape shape = shape_;
    if (shape.rank() < (axis_ ? 2 : 1)) codes = ops::reshape(codes, shape = shape.append({1}));
    Shape groups = Shape::filled(shape.size(), 1);
    if (axis_) groups[*axis_] = scales.shape()[0];
    return {codes, ops::reshape(scales, groups),
            zero_points.defined() ? ops::reshape(zero_points, groups) : Tensor(), 0,
            axis_ == 0 ? 1 : 0};
  }
  Tensor dequantize(const Tensor& codes, const Tensor& scales, const Tensor& zero_points) const {
    const Tensor values = ops::dequantize(apply(codes, scales, zero_points));
    return values.shape() == shape_ ? values : ops::reshape(values, shape_);
  }
  // One of `values` for each element. Dequantising ones gives just that.
  Tensor spread(const Tensor& values) const {
    return dequantize(ops::ones(shape_, DType::kInt8), values, {});
  }

 private:
  Shape shape_;
  int64_t block_size_;
  std::optional<int64_t> axis_;
};

std::optional<DType> dtype_attribute(Context& c, std::string_view name) {
  const auto type = c.get<int64_t>(name, 0);
  return type == 0 ? std::nullopt : std::optional(dtype_of(type, cat("attribute ", quote(name))));
}

Tensor zero_points_of(Context& c, size_t position) {
  return c.has_input(position) ? c.input(position) : Tensor();
}

Results dequantize_linear(Context& c) {
  const Tensor& scales = c.input(1);
  const DType dtype = dtype_attribute(c, "output_dtype").value_or(scales.dtype());
  const DType exact = scales.dtype() == dtype ? dtype : DType::kFloat32;
  return as_dtype(
      Granularity(c, scales).dequantize(c.input(0), as_dtype(scales, exact), zero_points_of(c, 2)),
      dtype);
}

Results quantize_linear(Context& c) {
  const Tensor &scales = c.input(1), zero_points = zero_points_of(c, 2);
  const DType dtype = dtype_attribute(c, "output_dtype")
                          .value_or(zero_points.defined() ? zero_points.dtype() : DType::kUInt8);
  if (zero_points.defined() && zero_points.dtype() != dtype)
    fail(ErrorKind::kType, "output_dtype is ", dtype, ", but the zero point is ",
         zero_points.type());
  const bool is_plain = scales.dtype().is_float() && !scales.dtype().is_packed();
  const DType precision =
      dtype_attribute(c, "precision").value_or(is_plain ? scales.dtype() : DType::kFloat32);
  const Granularity granularity(c, scales);
  // The cast rounds a 16-bit quotient, which would otherwise stay wider.
  Tensor y = as_dtype(c.input(0), precision) / granularity.spread(as_dtype(scales, precision));
  if (precision != precision.arithmetic()) y = ops::cast(ops::cast(y, precision), DType::kFloat32);
  if (dtype.is_integer()) y = ops::round(y);
  if (zero_points.defined()) y = y + granularity.spread(ops::cast(zero_points, y.dtype()));
  const bool saturates = c.flag("saturate", true);
  if (!dtype.is_integer()) return cast_saturating(y, dtype, saturates);
  return ops::cast(ops::clip(y, Scalar::lowest(dtype), Scalar::highest(dtype)), dtype);
}

// The codes in each row of `bytes`, low bits first. Those of a constant stay in its memory.
Tensor unpack_rows(const Tensor& bytes, int64_t rows, int64_t count, int64_t bits,
                   std::string_view name) {
  const int64_t in_byte = 8 / bits, length = (count + in_byte - 1) / in_byte;
  if (bytes.dtype() != DType::kUInt8 || bytes.numel() != Dim(rows) * length) {
    fail(ErrorKind::kValue, "expected ", rows, " rows of ", length, " bytes for ", name, ", got ",
         bytes.type());
  }
  const Shape shape = {rows, length * in_byte};
  const DType dtype = qint(bits, false);
  Tensor codes;
  if (const Value& value = *bytes.value(); value.is_constant()) {
    const TensorType type{dtype, shape};
    Tensor data = value.data;
    const auto address = reinterpret_cast<uintptr_t>(data.raw_data());
    if (type.nbytes() == data.nbytes() && address % dtype.word_bytes() == 0) {
      data = Tensor::from_storage(data.storage(), type, data.raw_data() - data.storage()->data());
    } else {
      std::vector<std::byte> words(data.raw_data(), data.raw_data() + rows * length);
      words.resize(type.nbytes().value());
      data = tensor_from_bytes(words, type);
    }
    codes = Tensor(GraphScope::current()->add_constant(data, value.name));
  } else {
    const Tensor shifts = ops::arange(0, 8, DType::kUInt8, bits);
    codes = ops::reshape(
        ops::cast(ops::shift_right(ops::reshape(bytes, {rows, length, 1}), shifts), dtype), shape);
  }
  return shape[1] == count ? codes : ops::slice(codes, 0, count, {}, 1);
}

// The weights are [N, K], in blocks along K. Activations keep their precision at every level.
Results matmul_n_bits(Context& c) {
  constexpr int64_t kLargest = INT32_MAX;
  const auto extent = [&](std::string_view name) {
    const auto value = c.get<int64_t>(name);
    if (value < 1 || value > kLargest)
      fail(ErrorKind::kValue, "attribute ", quote(name), " must be from 1 to ", kLargest,
           ", but is ", value);
    return value;
  };
  const int64_t depth = extent("K"), columns = extent("N"), block_size = extent("block_size");
  const auto bits = c.get<int64_t>("bits", 4);
  if (bits != 2 && bits != 4 && bits != 8)
    fail(ErrorKind::kUnsupported, "attribute \"bits\" must be 2, 4 or 8, but is ", bits);
  if (block_size < 16 || !std::has_single_bit(static_cast<uint64_t>(block_size)))
    fail(ErrorKind::kValue, "block_size must be a power of two from 16 up, but is ", block_size);
  c.ignore("accuracy_level");
  const int64_t blocks = (depth + block_size - 1) / block_size;

  ops::Quantized weights{.codes = unpack_rows(c.input(1), columns, blocks * block_size, bits, "B"),
                         .scales = ops::reshape(c.input(2), {columns, blocks}),
                         .group_size = block_size,
                         .axis = 1};
  if (depth != blocks * block_size) weights.codes = ops::slice(weights.codes, 0, depth, {}, 1);
  if (!c.has_input(3)) {
    weights.zero_points = ops::full({columns, blocks}, 1 << (bits - 1), weights.codes.dtype());
  } else if (c.input(3).dtype().is_float()) {
    weights.zero_points = ops::reshape(c.input(3), {columns, blocks});
  } else {
    weights.zero_points = unpack_rows(c.input(3), columns, blocks, bits, "zero_points");
  }
  if (c.has_input(4)) {  // Each term names its own block.
    weights.scales = ops::index_select(weights.scales, c.input(4), 1);
    weights.zero_points = ops::index_select(weights.zero_points, c.input(4), 1);
    weights.group_size = 1;
  }
  const Tensor y = ops::matmul(c.input(0), ops::transpose(ops::dequantize(weights)));
  return c.has_input(5) ? y + c.input(5) : y;
}

}  // namespace

std::vector<Importer> quantization_importers() {
  return {{"DequantizeLinear", 10, dequantize_linear},
          {"QuantizeLinear", 10, quantize_linear},
          {"com.microsoft.MatMulNBits", 0, matmul_n_bits}};
}

}  // namespace plait::onnx
