// The builder functions. With a graph open each adds to it; with none, each runs at once.
//
// Only a name that ends in an underscore aliases or writes. Operands are promoted to one dtype and
// broadcast as in NumPy, and a negative axis counts from the end. docs/ops.md describes each.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "plait/ops/arguments.h"
#include "plait/ops/ids.h"
#include "plait/ops/ordering.h"
#include "plait/ops/quantization.h"
#include "plait/ops/random.h"
#include "plait/ops/segments.h"
#include "plait/ops/training.h"
#include "plait/ops/writes.h"

namespace plait {
namespace ops {

// Creation.

Tensor full(const Shape& shape, const Operand& value, std::optional<DType> dtype = {});
Tensor zeros(const Shape& shape, DType dtype = DType::kFloat32);
Tensor ones(const Shape& shape, DType dtype = DType::kFloat32);
Tensor full_like(const Operand& x, const Operand& value, std::optional<DType> dtype = {});
Tensor zeros_like(const Operand& x, std::optional<DType> dtype = {});
Tensor ones_like(const Operand& x, std::optional<DType> dtype = {});
// The bounds are numbers or `Dim`s. Without `stop`, runs from 0 up to `start`.
Tensor arange(const Operand& start, const OptionalOperand& stop = {},
              std::optional<DType> dtype = {}, const Operand& step = 1);
// `num` evenly spaced numbers.
Tensor linspace(const Operand& start, const Operand& stop, const Operand& num,
                std::optional<DType> dtype = {}, bool endpoint = true);
// Ones on the diagonal `k` places above the main one.
Tensor eye(const Operand& n_rows, const OptionalOperand& n_cols = {}, int64_t k = 0,
           DType dtype = DType::kFloat32);
// Zeros. `init_type` is "zero" or "undef".
Tensor init(const Shape& shape, DType dtype, const std::optional<std::string>& name = {},
            const std::string& init_type = "zero");
// Each of the vectors, repeated along the others' axes. `indexing` is "xy" or "ij".
std::vector<Tensor> meshgrid(const std::vector<Tensor>& tensors,
                             const std::string& indexing = "xy");
Tensor clone(const Operand& x);
// A clone that a graph shows under `output_name`.
Tensor identity(const Operand& x, const std::optional<std::string>& output_name = {});
Tensor cast(const Operand& x, DType dtype);

// Elementwise ops, each with a twin that writes its result into `x` and returns an alias of it.

#define PLAIT_UNARY(name)        \
  Tensor name(const Operand& x); \
  Tensor name##_(const Operand& x)
#define PLAIT_BINARY(name)                         \
  Tensor name(const Operand& x, const Operand& y); \
  Tensor name##_(const Operand& x, const Operand& y)

PLAIT_BINARY(add);
PLAIT_BINARY(sub);
PLAIT_BINARY(mul);
PLAIT_BINARY(div);          // Integers truncate.
PLAIT_BINARY(fmod);         // Has the sign of `x`.
PLAIT_BINARY(true_divide);  // Python's `/`: integers give `float32`.
PLAIT_BINARY(floor_divide);
PLAIT_BINARY(remainder);  // Python's `%`: has the sign of `y`.
PLAIT_BINARY(pow);
PLAIT_BINARY(atan2);
PLAIT_BINARY(maximum);
PLAIT_BINARY(minimum);
PLAIT_BINARY(copysign);
PLAIT_BINARY(nextafter);
PLAIT_BINARY(hypot);
PLAIT_BINARY(logaddexp);
PLAIT_UNARY(positive);
PLAIT_UNARY(imag);  // Zeros, as every dtype is real.
PLAIT_UNARY(neg);
PLAIT_UNARY(abs);
PLAIT_UNARY(sign);
PLAIT_UNARY(square);
PLAIT_UNARY(reciprocal);
PLAIT_UNARY(floor);
PLAIT_UNARY(ceil);
PLAIT_UNARY(trunc);
PLAIT_UNARY(round);

PLAIT_BINARY(equal);
PLAIT_BINARY(not_equal);
PLAIT_BINARY(less);
PLAIT_BINARY(less_equal);
PLAIT_BINARY(greater);
PLAIT_BINARY(greater_equal);
PLAIT_UNARY(isnan);
PLAIT_UNARY(isinf);
PLAIT_UNARY(isfinite);
PLAIT_UNARY(signbit);

PLAIT_BINARY(bitwise_and);
PLAIT_BINARY(bitwise_or);
PLAIT_BINARY(bitwise_xor);
PLAIT_UNARY(bitwise_not);
PLAIT_BINARY(shift_left);
PLAIT_BINARY(shift_right);
PLAIT_BINARY(logical_and);
PLAIT_BINARY(logical_or);
PLAIT_BINARY(logical_xor);
PLAIT_UNARY(logical_not);

PLAIT_UNARY(sqrt);
PLAIT_UNARY(rsqrt);
PLAIT_UNARY(exp);
PLAIT_UNARY(expm1);
PLAIT_UNARY(log);
PLAIT_UNARY(log1p);
PLAIT_UNARY(log2);
PLAIT_UNARY(log10);
PLAIT_UNARY(sin);
PLAIT_UNARY(cos);
PLAIT_UNARY(tan);
PLAIT_UNARY(asin);
PLAIT_UNARY(acos);
PLAIT_UNARY(atan);
PLAIT_UNARY(sinh);
PLAIT_UNARY(cosh);
PLAIT_UNARY(tanh);
PLAIT_UNARY(asinh);
PLAIT_UNARY(acosh);
PLAIT_UNARY(atanh);
PLAIT_UNARY(erf);

PLAIT_UNARY(relu);
PLAIT_UNARY(sigmoid);
PLAIT_UNARY(silu);
PLAIT_UNARY(softplus);
PLAIT_UNARY(gelu);       // The exact form, with `erf`.
PLAIT_UNARY(gelu_tanh);  // The approximation with `tanh`.

#undef PLAIT_UNARY
#undef PLAIT_BINARY

Tensor leaky_relu(const Operand& x, double slope = 0.01);
Tensor leaky_relu_(const Operand& x, double slope = 0.01);
Tensor clip(const Operand& x, const OptionalOperand& min = {}, const OptionalOperand& max = {});
Tensor clip_(const Operand& x, const OptionalOperand& min = {}, const OptionalOperand& max = {});
Tensor where(const Operand& condition, const Operand& x, const Operand& y);
Tensor where_(const Operand& condition, const Operand& x, const Operand& y);
// These cast to the dtype of `x`, and broadcast to its shape.
Tensor copy_(const Operand& x, const Operand& source);
Tensor fill_(const Operand& x, const Operand& value);

// Rearrangements, each with a twin that gives an alias of `x`.

Tensor reshape(const Operand& x, const Shape& shape);
Tensor reshape_(const Operand& x, const Shape& shape);
Tensor flatten(const Operand& x);
Tensor flatten_(const Operand& x);
// Without `permutation`, reverses the axes.
Tensor transpose(const Operand& x, const Axes& permutation = {});
Tensor transpose_(const Operand& x, const Axes& permutation = {});
Tensor matrix_transpose(const Operand& x);
Tensor matrix_transpose_(const Operand& x);
Tensor moveaxis(const Operand& x, const Ints& source, const Ints& destination);
Tensor moveaxis_(const Operand& x, const Ints& source, const Ints& destination);
// Without `axis`, drops every axis whose extent is statically 1.
Tensor squeeze(const Operand& x, const Axes& axis = {});
Tensor squeeze_(const Operand& x, const Axes& axis = {});
Tensor unsqueeze(const Operand& x, const Ints& axis);
Tensor unsqueeze_(const Operand& x, const Ints& axis);
Tensor broadcast_to(const Operand& x, const Shape& shape);
Tensor broadcast_to_(const Operand& x, const Shape& shape);
// Python's slices, on each of `axis`, which defaults to the leading axes.
Tensor slice(const Operand& x, const Bounds& start = {}, const Bounds& stop = {},
             const Ints& step = {}, const Axes& axis = {});
Tensor slice_(const Operand& x, const Bounds& start = {}, const Bounds& stop = {},
              const Ints& step = {}, const Axes& axis = {});
// Python's integer subscripts: one position on each of `axis`, which the result lacks.
Tensor select(const Operand& x, const Shape& index, const Axes& axis = {});
Tensor select_(const Operand& x, const Shape& index, const Axes& axis = {});
Tensor flip(const Operand& x, const Axes& axis = {});
Tensor flip_(const Operand& x, const Axes& axis = {});
// `split(x, 2)` gives two equal parts, and `split(x, {2, 4})` parts of those sizes.
std::vector<Tensor> split(const Operand& x, const Splits& splits, int64_t axis = 0);
std::vector<Tensor> split_(const Operand& x, const Splits& splits, int64_t axis = 0);
// The slices along `axis`, whose extent must be static.
std::vector<Tensor> unstack(const Operand& x, int64_t axis = 0);
std::vector<Tensor> unstack_(const Operand& x, int64_t axis = 0);
// Every `strides[k]`th element of each axis k.
Tensor subsample(const Operand& x, const Ints& strides);
Tensor subsample_(const Operand& x, const Ints& strides);

// Joining, padding and indexing.

Tensor concat(const std::vector<Tensor>& tensors, int64_t axis = 0);
Tensor stack(const std::vector<Tensor>& tensors, int64_t axis = 0);
Tensor tile(const Operand& x, const Shape& repeats);
std::vector<Tensor> broadcast_arrays(const std::vector<Tensor>& tensors);
// Without `axis`, rolls the elements in row-major order.
Tensor roll(const Operand& x, const Shape& shift, const Axes& axis = {});
// `before` and `after` have an entry for each axis, none negative.
Tensor pad(const Operand& x, const Shape& before, const Shape& after, const Operand& value = 0);
Tensor tril(const Operand& x, int64_t diagonal = 0);
Tensor triu(const Operand& x, int64_t diagonal = 0);
// Replaces `axis` with the axes of `indices`, which may be one integer.
Tensor index_select(const Operand& x, const Operand& indices, int64_t axis = 0);
// The same, but that with `zero_out_of_range` such an index gives zeros.
Tensor gather(const Operand& x, const Operand& indices, int64_t axis = 0,
              bool zero_out_of_range = false);
// The same, but without `axis` it picks from the flattened tensor.
Tensor take(const Operand& x, const Operand& indices, std::optional<int64_t> axis = {});
// `indices` has the rank of `x`, and on the other axes its extents or 1.
Tensor take_along_axis(const Operand& x, const Operand& indices, int64_t axis = -1);

// Reductions.

Tensor sum(const Operand& x, const Axes& axis = {}, bool keepdims = false);
Tensor prod(const Operand& x, const Axes& axis = {}, bool keepdims = false);
Tensor max(const Operand& x, const Axes& axis = {}, bool keepdims = false);
Tensor min(const Operand& x, const Axes& axis = {}, bool keepdims = false);
Tensor any(const Operand& x, const Axes& axis = {}, bool keepdims = false);
Tensor all(const Operand& x, const Axes& axis = {}, bool keepdims = false);
Tensor mean(const Operand& x, const Axes& axis = {}, bool keepdims = false);
Tensor logsumexp(const Operand& x, const Axes& axis = {}, bool keepdims = false);
Tensor var(const Operand& x, const Axes& axis = {}, bool keepdims = false, double correction = 0);
Tensor std(const Operand& x, const Axes& axis = {}, bool keepdims = false, double correction = 0);
// Of an even number of elements, the lower of the middle two.
Tensor median(const Operand& x, const Axes& axis = {}, bool keepdims = false);
Tensor count_nonzero(const Operand& x, const Axes& axis = {}, bool keepdims = false);
Tensor l1(const Operand& x, const Axes& axis = {}, bool keepdims = false);
Tensor l2(const Operand& x, const Axes& axis = {}, bool keepdims = false);
Tensor logsum(const Operand& x, const Axes& axis = {}, bool keepdims = false);
Tensor sumsquare(const Operand& x, const Axes& axis = {}, bool keepdims = false);
// The first position, as `int64`. With `std::nullopt` for `axis`, within the flattened tensor.
Tensor argmax(const Operand& x, std::optional<int64_t> axis = 0, bool keepdims = false);
Tensor argmin(const Operand& x, std::optional<int64_t> axis = 0, bool keepdims = false);
// Each element less the one before it, `n` times over.
Tensor diff(const Operand& x, int64_t axis = -1, int64_t n = 1, const OptionalOperand& prepend = {},
            const OptionalOperand& append = {});

// Products.

Tensor matmul(const Operand& x, const Operand& w);
// Sums over the last `count` axes of `x` and the first of `y`, or over the pairs of axes listed.
Tensor tensordot(const Operand& x, const Operand& y, int64_t count = 2);
Tensor tensordot(const Operand& x, const Operand& y, const Ints& x_axes, const Ints& y_axes);
Tensor vecdot(const Operand& x, const Operand& y, int64_t axis = -1);

// Neural networks. Images are [batch, channels, spatial...]. A window's parameters have one entry,
// or one for each spatial axis; `padding` may also give all the starts and then all the ends. A
// `pad_type` other than "not_set" decides the padding: "valid", "same_upper" or "same_lower".

// `weight` is [out channels, in channels / groups, window...].
Tensor conv(const Operand& x, const Operand& weight, const Ints& stride = 1,
            const Ints& padding = 0, const Ints& dilation = 1, int64_t groups = 1,
            const OptionalOperand& bias = {}, const std::string& pad_type = "not_set");
// The gradient of `conv` by its input. `weight` is [in channels, out channels / groups, window...].
Tensor conv_transpose(const Operand& x, const Operand& weight, const Ints& stride = 1,
                      const Ints& padding = 0, const Ints& dilation = 1, int64_t groups = 1,
                      const std::string& pad_type = "not_set", const Ints& output_padding = {},
                      const Shape& output_shape = {}, const OptionalOperand& bias = {});
Tensor max_pool(const Operand& x, const Ints& kernel_size, const Ints& stride = 1,
                const Ints& padding = 0, const Ints& dilation = 1, bool ceil_mode = false,
                const std::string& pad_type = "not_set");
Tensor average_pool(const Operand& x, const Ints& kernel_size, const Ints& stride = 1,
                    const Ints& padding = 0, const Ints& dilation = 1, bool ceil_mode = false,
                    bool count_include_pad = false, const std::string& pad_type = "not_set");
// `scale_factor` has an entry for each axis, or one for all the spatial ones.
Tensor interpolate(const Operand& x, const Floats& scale_factor = 1.0,
                   const std::string& mode = "nearest",
                   const std::string& nearest_mode = "round_prefer_floor",
                   const std::string& coordinate_transformation_mode = "half_pixel");
// `rois` is [regions, 4], each x1, y1, x2, y2. The result is [regions, channels, output_size...].
Tensor roi_align(const Operand& x, const Operand& rois, const Operand& batch_index,
                 const Ints& output_size, double spatial_scale = 1, int64_t sampling_ratio = 0);
Tensor softmax(const Operand& x, int64_t axis = -1);
Tensor log_softmax(const Operand& x, int64_t axis = -1);
// These normalise over `axis` and all later axes.
Tensor layer_norm(const Operand& x, const OptionalOperand& weight = {},
                  const OptionalOperand& bias = {}, double eps = 1e-5, int64_t axis = -1);
Tensor rms_norm(const Operand& x, const OptionalOperand& weight = {}, double eps = 1e-5,
                int64_t axis = -1);
// With given statistics, as for inference. All but `x` are [channels].
Tensor batch_norm(const Operand& x, const Operand& weight, const Operand& bias, const Operand& mean,
                  const Operand& variance, double eps = 1e-5);
// The same. `momentum` has no effect.
Tensor batch_norm_inference(const Operand& x, const Operand& scale, const Operand& bias,
                            const Operand& mean, const Operand& variance, double epsilon = 1e-5,
                            double momentum = 0.9);
Tensor group_norm(const Operand& x, const Operand& weight, const Operand& bias, int64_t num_groups,
                  double eps = 1e-5);
// softmax(query @ keyᵀ * scale + mask) @ value, on [..., length, features]. A `bool` mask is true
// where attention is allowed. `scale` defaults to 1 / sqrt(features). Key and value may have
// fewer heads, along axis -3, than the query: each then serves a run of its heads.
Tensor attention(const Operand& query, const Operand& key, const Operand& value,
                 const OptionalOperand& mask = {}, std::optional<double> scale = {},
                 bool causal = false);

// Other names, from PopXL and the Array API standard.

#define PLAIT_NAME(other, name) inline constexpr auto& other = name
#define PLAIT_TWIN_NAMES(other, name) \
  PLAIT_NAME(other, name);            \
  PLAIT_NAME(other##_, name##_)

PLAIT_TWIN_NAMES(subtract, sub);
PLAIT_TWIN_NAMES(multiply, mul);
PLAIT_TWIN_NAMES(divide, true_divide);
PLAIT_TWIN_NAMES(negate, neg);
PLAIT_TWIN_NAMES(negative, neg);
PLAIT_TWIN_NAMES(real, positive);
PLAIT_TWIN_NAMES(conj, positive);
PLAIT_TWIN_NAMES(bitwise_invert, bitwise_not);
PLAIT_TWIN_NAMES(bitwise_left_shift, shift_left);
PLAIT_TWIN_NAMES(bitwise_right_shift, shift_right);
PLAIT_TWIN_NAMES(swish, silu);
PLAIT_TWIN_NAMES(geluerf, gelu);
PLAIT_TWIN_NAMES(clamp, clip);
PLAIT_TWIN_NAMES(permute_dims, transpose);
PLAIT_NAME(astype, cast);
PLAIT_NAME(rename, identity);

#undef PLAIT_TWIN_NAMES
#undef PLAIT_NAME

// A reference would lose these functions' defaults.
Tensor expand_dims(const Operand& x, const Ints& axis = 0);
Tensor expand_dims_(const Operand& x, const Ints& axis = 0);
Tensor empty(const Shape& shape, DType dtype = DType::kFloat32);
Tensor empty_like(const Operand& x, std::optional<DType> dtype = {});
Tensor tied_gather(const Operand& x, const Operand& indices, int64_t axis = 0,
                   bool zero_out_of_range = false);

}  // namespace ops

// `/` and `%` truncate, as they do on C++ integers. Comparisons are elementwise.
#define PLAIT_OPERATOR(op, function) \
  inline Tensor operator op(const Operand& x, const Operand& y) { return ops::function(x, y); }
#define PLAIT_ASSIGNING_OPERATOR(op, function)                        \
  PLAIT_OPERATOR(op, function)                                        \
  inline Tensor operator op## = (const Tensor& x, const Operand& y) { \
    ops::function##_(Operand(x, y.location()), y);                    \
    return x;                                                         \
  }
PLAIT_ASSIGNING_OPERATOR(+, add)
PLAIT_ASSIGNING_OPERATOR(-, sub)
PLAIT_ASSIGNING_OPERATOR(*, mul)
PLAIT_ASSIGNING_OPERATOR(/, div)
PLAIT_ASSIGNING_OPERATOR(%, fmod)
PLAIT_ASSIGNING_OPERATOR(&, bitwise_and)
PLAIT_ASSIGNING_OPERATOR(|, bitwise_or)
PLAIT_ASSIGNING_OPERATOR(^, bitwise_xor)
PLAIT_OPERATOR(==, equal)
PLAIT_OPERATOR(!=, not_equal)
PLAIT_OPERATOR(<, less)
PLAIT_OPERATOR(<=, less_equal)
PLAIT_OPERATOR(>, greater)
PLAIT_OPERATOR(>=, greater_equal)
#undef PLAIT_OPERATOR
#undef PLAIT_ASSIGNING_OPERATOR
inline Tensor operator-(const Operand& x) { return ops::neg(x); }
inline Tensor operator~(const Operand& x) { return ops::bitwise_not(x); }

}  // namespace plait
