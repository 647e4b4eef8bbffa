// Matrix products, convolution, pooling, norms and softmax.
#include <algorithm>
#include <utility>

#include "plait/formats/onnx_importer.h"

namespace plait::onnx {
namespace {

constexpr double kDefaultEpsilon = 1e-5;
constexpr int64_t kFloat32Code = 1;

Results matmul(Context& c) { return ops::matmul(c.input(0), c.input(1)); }

Tensor swap_last_axes(const Tensor& x) {
  if (x.rank() < 2) return x;
  Ints permutation = Ints::range(0, x.rank());
  std::swap(permutation[x.rank() - 1], permutation[x.rank() - 2]);
  return ops::transpose(x, permutation);
}

Results gemm(Context& c) {
  const Tensor &a = c.input(0), &b = c.input(1);
  if (b.rank() != 2 || (c.opset() < 29 && a.rank() != 2)) {
    fail(ErrorKind::kValue, "expected two matrices, got ", a.type(), " and ", b.type());
  }
  const auto transposed = [&](const Tensor& x, std::string_view name) {
    return c.get<int64_t>(name, 0) != 0 ? swap_last_axes(x) : x;
  };
  const auto scaled = [](const Tensor& x, double factor) {
    if (factor == 1) return x;
    return (x.dtype().is_float() ? x : ops::cast(x, DType::kFloat64)) * factor;
  };
  const Tensor left = transposed(a, "transA"), right = transposed(b, "transB");
  Tensor y = scaled(ops::matmul(left, right), c.get("alpha", 1.0));
  const double beta = c.get("beta", 1.0);
  if (c.optional_input(2) && beta != 0) y = y + scaled(c.input(2), beta);
  return as_dtype(y, a.dtype());
}

// The attributes that convolution and pooling share.
struct Window {
  Ints strides, dilations;
  Shape padding;  // The starts, then the ends. It is dynamic if "SAME" meets a stride and a name.
  bool ceil_mode = false;
};

Ints window_attribute(Context& c, std::string_view name, size_t count, int64_t least) {
  const Ints values = c.get(name, Ints::filled(count, least));
  if (values.size() != count || std::ranges::min(values) < least) {
    fail(ErrorKind::kValue, "expected ", count, " integers of at least ", least, " for attribute ",
         quote(name), ", got ", values);
  }
  return values;
}

Window read_window(Context& c, const Shape& kernel) {
  const Tensor& x = c.input(0);
  const size_t count = kernel.size();
  if (count == 0 || x.shape().size() != count + 2) {
    fail(ErrorKind::kValue, "expected [batch, channels] and an axis for each of the window's ",
         kernel, ", got ", x.type());
  }
  Window window{.strides = window_attribute(c, "strides", count, 1),
                .dilations = window_attribute(c, "dilations", count, 1),
                .padding = window_attribute(c, "pads", 2 * count, 0)};
  const std::string mode = c.choice("auto_pad", {"NOTSET", "VALID", "SAME_UPPER", "SAME_LOWER"});
  if (mode != "NOTSET" && window.padding != Shape::filled(2 * count, 0)) {
    fail(ErrorKind::kValue, R"(attributes "auto_pad" and "pads" exclude each other)");
  }
  if (mode.starts_with("SAME")) {
    for (size_t axis = 0; axis < count; ++axis) {
      const Dim& extent = x.shape()[axis + 2];
      const Dim last_start = (ceil_div(extent, window.strides[axis]) - 1) * window.strides[axis];
      const Dim total =
          max(last_start + (kernel[axis] - 1) * window.dilations[axis] + 1 - extent, 0);
      window.padding[axis] = mode == "SAME_UPPER" ? total / 2 : total - total / 2;
      window.padding[axis + count] = total - window.padding[axis];
    }
  }
  return window;
}

Window read_pooling_window(Context& c, const Shape& kernel) {
  Window window = read_window(c, kernel);
  // Automatic padding gives the same extents in both modes.
  window.ceil_mode = c.flag("ceil_mode") && c.get<std::string>("auto_pad", "NOTSET") == "NOTSET";
  return window;
}

// Builders take static padding, so any other becomes a node of its own, which fills with `value`.
std::pair<Tensor, Ints> split_padding(const Tensor& x, const Shape& padding, const Scalar& value) {
  if (padding.is_static()) return {x, padding.sizes()};
  const Shape leading = {0, 0};
  const int count = padding.rank() / 2;
  return {ops::pad(x, leading.append(padding.slice(0, count)),
                   leading.append(padding.slice(count, padding.rank())), value),
          Ints(0)};
}

Shape kernel_of(Context& c) {
  const Tensor& weight = c.input(1);
  Shape kernel = weight.shape().slice(std::min(2, weight.rank()), weight.rank());
  const std::optional<Ints> declared = c.find<Ints>("kernel_shape");
  if (declared && kernel.is_static() && Shape(*declared) != kernel) {
    fail(ErrorKind::kValue, R"(attribute "kernel_shape" is )", *declared, ", but the weight is ",
         weight.type());
  }
  return kernel;
}

Results conv(Context& c) {
  const Window window = read_window(c, kernel_of(c));
  const auto [x, padding] = split_padding(c.input(0), window.padding, 0);
  return ops::conv(x, c.input(1), window.strides, padding, window.dilations,
                   c.get<int64_t>("group", 1), c.optional_input(2));
}

Results conv_transpose(Context& c) {
  const Shape kernel = kernel_of(c);
  const Window window = read_window(c, kernel);
  const std::string mode = c.get<std::string>("auto_pad", "NOTSET");
  const char* pad_type = mode == "SAME_UPPER"   ? "same_upper"
                         : mode == "SAME_LOWER" ? "same_lower"
                                                : "not_set";
  const Ints shape = c.get("output_shape", Ints());
  // Otherwise the builder finds the padding.
  const bool is_padded = shape.empty() && !mode.starts_with("SAME");
  return ops::conv_transpose(
      c.input(0), c.input(1), window.strides, is_padded ? window.padding.sizes() : Ints(0),
      window.dilations, c.get<int64_t>("group", 1), pad_type,
      window_attribute(c, "output_padding", kernel.size(), 0), shape, c.optional_input(2));
}

Results max_pool(Context& c) {
  c.ignore("storage_order");  // It concerns the indices, which are refused.
  const auto kernel = c.get<Ints>("kernel_shape");
  const Window window = read_pooling_window(c, kernel);
  const auto [x, padding] =
      split_padding(c.input(0), window.padding, Scalar::lowest(c.input(0).dtype()));
  return ops::max_pool(x, kernel, window.strides, padding, window.dilations, window.ceil_mode);
}

Results average_pool(Context& c) {
  const auto kernel = c.get<Ints>("kernel_shape");
  const Window window = read_pooling_window(c, kernel);
  const bool counts_padding = c.flag("count_include_pad");
  const auto pool = [&](const Tensor& image) {
    const auto [x, padding] = split_padding(image, window.padding, 0);
    return ops::average_pool(x, kernel, window.strides, padding, window.dilations, window.ceil_mode,
                             counts_padding);
  };
  const Tensor& x = c.input(0);
  if (counts_padding || window.padding.is_static()) return pool(x);
  // Padding by a node of its own is always counted, so divide by the share that is not padding.
  return pool(x) / pool(ops::ones(x.shape().with(0, 1).with(1, 1), x.dtype()));
}

Results batch_norm(Context& c) {
  c.require("training_mode", 0);
  c.require("spatial", 1);
  c.ignore("momentum");
  const Tensor& x = c.input(0);
  return as_dtype(ops::batch_norm(x, c.input(1), c.input(2), c.input(3), c.input(4),
                                  c.get("epsilon", kDefaultEpsilon)),
                  x.dtype());
}

Results instance_norm(Context& c) {
  const Tensor& scale = c.input(1);
  return ops::group_norm(c.input(0), scale, c.input(2), scale.numel(),
                         c.get("epsilon", kDefaultEpsilon));
}

Results group_norm(Context& c) {
  c.require("stash_type", kFloat32Code);
  return ops::group_norm(c.input(0), c.input(1), c.input(2), c.get<int64_t>("num_groups"),
                         c.get("epsilon", kDefaultEpsilon));
}

Results layer_norm(Context& c) {
  c.require("stash_type", kFloat32Code);
  const Tensor& x = c.input(0);
  const int64_t axis = c.axis(-1);
  const double epsilon = c.get("epsilon", kDefaultEpsilon);
  const Tensor y = ops::layer_norm(x, c.input(1), c.optional_input(2), epsilon, axis);
  if (c.output_count() == 1) return y;
  const Tensor stashed = as_dtype(x, DType::kFloat32);
  const Ints axes = Ints::range(axis, x.rank());
  return {y, ops::mean(stashed, axes, true), ops::rsqrt(ops::var(stashed, axes, true) + epsilon)};
}

Results rms_norm(Context& c) {
  c.require("stash_type", kFloat32Code);
  const Tensor& scale = c.input(1);
  return as_dtype(ops::rms_norm(c.input(0), scale, c.get("epsilon", kDefaultEpsilon), c.axis(-1)),
                  scale.dtype());
}

// Before opset 13, it spans `axis` and all later axes together.
template <Tensor (*kBuilder)(const Operand&, int64_t axis)>
Results softmax(Context& c) {
  const Tensor& x = c.input(0);
  const int64_t axis = c.axis(c.opset() < 13 ? 1 : -1);
  if (c.opset() >= 13 || axis == x.rank() - 1) return kBuilder(x, axis);
  const Shape& shape = x.shape();
  const Shape rows = shape.slice(0, axis).append({shape.slice(axis, x.rank()).numel()});
  return ops::reshape(kBuilder(ops::reshape(x, rows), axis), shape);
}

Results dropout(Context& c) {
  c.ignore("ratio");
  c.ignore("seed");
  c.optional_input(1);
  if (c.has_input(2) && c.try_elements(2) != Elements{0}) {
    fail(ErrorKind::kUnsupported, R"(input "training_mode" must be the constant false)");
  }
  const Tensor& x = c.input(0);
  return {x, ops::ones_like(x, c.opset() < 10 ? x.dtype() : DType::kBool)};
}

}  // namespace

std::vector<Importer> network_importers() {
  return {
      {"AveragePool", 1, average_pool},
      {"BatchNormalization", 7, batch_norm},
      {"Conv", 1, conv},
      {"ConvTranspose", 1, conv_transpose},
      {"Dropout", 7, dropout},
      {"Gemm", 7, gemm},
      {"GroupNormalization", 21, group_norm},
      {"InstanceNormalization", 6, instance_norm},
      {"LayerNormalization", 17, layer_norm},
      {"LogSoftmax", 1, softmax<ops::log_softmax>},
      {"MatMul", 1, matmul},
      {"MaxPool", 1, max_pool},
      {"RMSNormalization", 23, rms_norm},
      {"Softmax", 1, softmax<ops::softmax>},
  };
}

}  // namespace plait::onnx
