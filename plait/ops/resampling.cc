// Ops that give an image another size: interpolation and region pooling.
#include <algorithm>
#include <cmath>

#include "plait/ops/windows.h"

namespace plait::ops {
namespace {

bool all_within(const Ints& values, size_t count, int64_t least) {
  return values.size() == count && std::ranges::all_of(values, [&](int64_t value) {
           return value >= least && value <= kLargestParameter;
         });
}

// The simplest convergent that equals `scale` to `float32`'s precision. With a fraction, a named
// extent can be scaled, and ties between two neighbours are decided exactly.
std::pair<int64_t, int64_t> as_fraction(double scale) {
  std::pair<int64_t, int64_t> earlier = {0, 1}, latest = {1, 0};
  for (double rest = scale;; rest = 1 / (rest - std::floor(rest))) {
    const auto term = static_cast<int64_t>(rest);
    earlier = std::exchange(
        latest, {term * latest.first + earlier.first, term * latest.second + earlier.second});
    const double value = static_cast<double>(latest.first) / static_cast<double>(latest.second);
    if (std::abs(value - scale) <= scale * 0x1p-24) return latest;
  }
}

TensorType infer_interpolate(Call& call) {
  const auto option = [&](const char* name, std::initializer_list<std::string_view> choices) {
    return choose("interpolate", name, call.get<std::string>(name), choices);
  };
  if (option("mode", {"nearest", "linear", "cubic"}) != 0 && !call.dtype(0).is_float())
    call.fail(ErrorKind::kType, "this mode needs floats");
  option("nearest_mode", {"round_prefer_floor", "round_prefer_ceil", "floor", "ceil"});
  option("coordinate_transformation_mode",
         {"half_pixel", "pytorch_half_pixel", "align_corners", "asymmetric", "tf_crop_and_resize"});
  Shape shape = call.shape(0);
  const Ints& numerators = call.get<Ints>("numerators");
  const Ints& denominators = call.get<Ints>("denominators");
  call.check(all_within(numerators, shape.size(), 1) && all_within(denominators, shape.size(), 1),
             "there must be a positive scale for each axis");
  for (size_t axis = 0; axis < shape.size(); ++axis)
    shape[axis] = shape[axis] * numerators[axis] / denominators[axis];
  return {call.dtype(0), shape};
}

// Where each element along `axis` of the result lies in the operand, as a fraction.
std::pair<Tensor, Dim> source_positions(const Application& in, int64_t axis) {
  const auto& mode = in.get<std::string>("coordinate_transformation_mode");
  const int64_t up = in.get<Ints>("numerators")[axis];
  const int64_t down = in.get<Ints>("denominators")[axis];
  const Dim last = in[0].shape()[axis] - 1;
  const Dim gaps = in.result.shape[axis] - 1;
  const Dim several = plait::min(gaps, 1);
  const Tensor i = arange(0, gaps + 1, DType::kInt64);
  if (mode == "asymmetric") return {i * down, up};
  if (mode == "align_corners") return {i * last, plait::max(gaps, 1)};
  if (mode == "tf_crop_and_resize")
    return {(i * 2 + (1 - several)) * last, 2 * plait::max(gaps, 1)};
  const Tensor centres = i * (2 * down) + (down - up);
  return {mode == "half_pixel" ? centres : centres * several, 2 * up};
}

// Keys's cubic kernel, with the coefficient that ONNX and PyTorch use.
Tensor cubic_weight(const Tensor& distance, bool near) {
  constexpr double kA = -0.75;
  if (near) return (distance * (kA + 2) - (kA + 3)) * distance * distance + 1;
  return (((distance - 5) * distance + 8) * distance - 4) * kA;
}

Tensor interpolate_axis(const Tensor& x, const Application& in, int64_t axis) {
  const auto [numerator, denominator] = source_positions(in, axis);
  const Tensor below = floor_divide(numerator, denominator);
  const Tensor rest = numerator - below * denominator;
  const auto read = [&](const Tensor& position) {
    return index_select(x, clip(position, 0, x.shape()[axis] - 1), axis);
  };
  const auto& mode = in.get<std::string>("mode");
  if (mode == "nearest") {
    const auto& rounding = in.get<std::string>("nearest_mode");
    if (rounding == "floor") return read(below);
    if (rounding == "ceil") return read(below + (rest > 0));
    return read(below + (rounding == "round_prefer_floor" ? rest * 2 > denominator
                                                          : rest * 2 >= denominator));
  }
  const Tensor fraction = reshape(cast(rest, x.dtype()) / denominator,
                                  Shape::filled(x.rank() - axis, 1).with(0, rest.shape()[0]));
  const int radius = mode == "linear" ? 1 : 2;
  Tensor total;
  for (int tap = 1 - radius; tap <= radius; ++tap) {
    const Tensor distance = abs(fraction - tap);
    const Tensor weight = radius == 1 ? 1 - distance : cubic_weight(distance, tap == 0 || tap == 1);
    const Tensor term = read(below + tap) * weight;
    total = total.defined() ? total + term : term;
  }
  return total;
}

}  // namespace

static const OpDef& interpolate_op = define(
    OpDef(
        "Interpolate",
        "Resizes each axis to `floor(extent * scale_factor)`, as ONNX's `Resize` does. One factor "
        "applies to the spatial axes. `mode` is `nearest`, `linear` or `cubic`. `nearest_mode` is "
        "`round_prefer_floor`, `round_prefer_ceil`, `floor` or `ceil`. "
        "`coordinate_transformation_mode` is `half_pixel`, `pytorch_half_pixel`, `align_corners`, "
        "`asymmetric` or `tf_crop_and_resize`, which crops nothing.")
        .operand("x")
        .attribute("numerators", AttributeKind::kInts)
        .attribute("denominators", AttributeKind::kInts)
        .attribute("mode", std::string("nearest"))
        .attribute("nearest_mode", std::string("round_prefer_floor"))
        .attribute("coordinate_transformation_mode", std::string("half_pixel"))
        .infer(infer_interpolate)
        .decompose(widened([](const Application& in) {
          Tensor x = clone(in[0]);
          // The last axis needs a gather for each element, so it goes while there are fewest.
          for (int64_t axis = x.rank() - 1; axis >= 0; --axis) {
            if (in.get<Ints>("numerators")[axis] != in.get<Ints>("denominators")[axis])
              x = interpolate_axis(x, in, axis);
          }
          return x;
        })));

Tensor interpolate(const Operand& x, const Floats& scale_factor, const std::string& mode,
                   const std::string& nearest_mode,
                   const std::string& coordinate_transformation_mode) {
  const CallSite site(x);
  std::vector<double> scales = scale_factor;
  if (scales.size() == 1 && x.rank() > 2) {
    scales.resize(x.rank(), scale_factor[0]);
    scales[0] = scales[1] = 1;
  }
  const auto sensible = [](double scale) { return scale >= 0x1p-16 && scale <= 0x1p16; };
  if (std::ssize(scales) != x.rank() || !std::ranges::all_of(scales, sensible)) {
    refuse(ErrorKind::kValue, "interpolate",
           cat("scale_factor needs an entry from 1/65536 to 65536 for each axis, but is [",
               join(scale_factor), ']'),
           x);
  }
  Ints numerators, denominators;
  for (const double scale : scales) {
    const auto [numerator, denominator] = as_fraction(scale);
    numerators.push_back(numerator);
    denominators.push_back(denominator);
  }
  return apply_op(interpolate_op,
                  mode == "nearest" ? Operands{x} : promote("interpolate", {x}, Promotion::kFloat),
                  {{"numerators", numerators},
                   {"denominators", denominators},
                   {"mode", mode},
                   {"nearest_mode", nearest_mode},
                   {"coordinate_transformation_mode", coordinate_transformation_mode}});
}

static const Function& interpolate_function =
    expose("interpolate", interpolate, interpolate_op.doc(),
           {"x",
            {"scale_factor", Floats(1.0)},
            {"mode", std::string("nearest")},
            {"nearest_mode", std::string("round_prefer_floor")},
            {"coordinate_transformation_mode", std::string("half_pixel")}});

namespace {

TensorType infer_roi_align(Call& call) {
  const Ints& size = call.get<Ints>("output_size");
  const auto ratio = call.get<int64_t>("sampling_ratio");
  call.check(call.rank(0) == 4, "x needs a batch axis, a channel axis and two spatial axes");
  call.check(call.rank(1) == 2 && call.rank(2) == 1, "rois needs two axes, and batch_index one");
  call.check(all_within(size, 2, 1), cat("output_size needs two positive entries, but is ", size));
  call.check(all_within(ratio, 1, 0), cat("sampling_ratio cannot be ", ratio));
  call.require_equal(call.shape(1)[1], 4, "a region has four coordinates");
  call.require_equal(call.shape(1)[0], call.shape(2)[0], "each region needs a batch index");
  for (const int axis : {2, 3}) call.require_at_most(1, call.shape(0)[axis], "the image is empty");
  return {call.dtype(0), {call.shape(1)[0], call.shape(0)[1], size[0], size[1]}};
}

// Along one axis, the pixels that make up each bin, and their weights: [regions, bins, taps].
struct Taps {
  Tensor pixels, weights;
};

Taps region_taps(const Application& in, int axis) {
  const DType dtype = in[0].dtype();
  const Dim& extent = in[0].shape()[2 + axis];
  const Dim& regions = in.result.shape[0];
  const int64_t bins = in.get<Ints>("output_size")[axis];
  const auto ratio = in.get<int64_t>("sampling_ratio");
  const auto counting = [&](const Dim& count, size_t rank) {
    return reshape(arange(0, count, dtype), Shape::filled(rank, 1).with(0, count));
  };
  const auto corner = [&](int64_t column) {
    return cast(reshape(select(in[1], {column}, 1), {regions, 1, 1, 1}), dtype) *
           in.get<double>("spatial_scale");
  };
  const Tensor origin = corner(1 - axis);
  const Tensor width = maximum(corner(3 - axis) - origin, 1) / bins;
  const Tensor start = origin + width * counting(bins, 3);
  const Tensor count = ratio > 0 ? Operand(ratio).to_tensor(dtype) : ceil(width);
  const auto place = [&](const Tensor& sample) { return start + (sample + 0.5) * width / count; };
  const auto weight = [&](const Tensor& sample, const Tensor& pixel) {
    const Tensor at = place(sample);
    return where((sample < count) & (at >= -1) & (at <= extent),
                 relu(1 - abs(clip(at, 0, extent - 1) - pixel)) / count, 0);
  };
  if (ratio > 0) {
    const Tensor samples = counting(ratio, 2);
    const Tensor pixels = floor(clip(place(samples), 0, extent - 1)) + counting(2, 1);
    const Shape shape = {regions, bins, 2 * ratio};
    return {reshape(minimum(cast(pixels, DType::kInt64), extent - 1), shape),
            reshape(weight(samples, pixels), shape)};
  }
  // The number of samples depends on the data, so every pixel is a tap. Samples lie more than half
  // a pixel apart, so six cover those within one pixel of it.
  const Tensor pixels = counting(extent, 2);
  const Tensor first = relu(floor((pixels - 1 - start) * count / width - 0.5));
  return {Tensor(), sum(weight(first + counting(6, 1), pixels), -1)};
}

// What has no weight must not pass on a NaN.
Tensor weighted_sum(const Tensor& values, const Tensor& weights, const Axes& axes) {
  return sum(where(weights == 0, 0, values * weights), axes);
}

Tensor align_regions(const Application& in) {
  const Shape& shape = in[0].shape();
  const Taps rows = region_taps(in, 0);
  const Taps columns = region_taps(in, 1);
  if (!rows.pixels.defined()) {
    // With an image for each row of bins, each element is read once, so the gather is not stored.
    const Shape rows_of_bins = rows.weights.shape().slice(0, 2);
    const Tensor images = index_select(in[0], broadcast_to(unsqueeze(in[2], 1), rows_of_bins));
    const Tensor strips = weighted_sum(images, unsqueeze(rows.weights, {2, 4}), 3);
    const Tensor bins = weighted_sum(unsqueeze(strips, 3), unsqueeze(columns.weights, {1, 2}), 4);
    return moveaxis(bins, 2, 1);
  }
  // These are [regions, row bins, column bins, row taps, column taps].
  const auto down = [](const Tensor& taps) { return unsqueeze(taps, {2, 4}); };
  const auto across = [](const Tensor& taps) { return unsqueeze(taps, {1, 3}); };
  const Tensor items =
      unsqueeze(index_select(arange(0, shape[0], DType::kInt64), in[2]), {1, 2, 3, 4});
  const Tensor pixels = (items * shape[2] + down(rows.pixels)) * shape[3] + across(columns.pixels);
  const Tensor planes = reshape(moveaxis(in[0], 1, 0), {shape[1], shape.with(1, 1).numel()});
  const Tensor weights = down(rows.weights) * across(columns.weights);
  return moveaxis(weighted_sum(index_select(planes, pixels, 1), weights, {4, 5}), 0, 1);
}

}  // namespace

static const OpDef& roi_align_op = define(
    OpDef(
        "RoiAlign",
        "Pools each of `rois`, whose rows are x1, y1, x2, y2, from its image `batch_index` of `x` "
        "into `output_size` bins, as ONNX's `RoiAlign` of opset 10 does. A bin is the mean of "
        "`sampling_ratio` bilinear samples each way, or with 0, of about one for each pixel.")
        .operand("x", DTypes::kFloats)
        .operand("rois", DTypes::kNumbers)
        .operand("batch_index", DTypes::kIntegers)
        .attribute("output_size", AttributeKind::kInts)
        .attribute("spatial_scale", 1.0)
        .attribute("sampling_ratio", int64_t{0})
        .infer(infer_roi_align)
        .decompose(widened(align_regions)));

Tensor roi_align(const Operand& x, const Operand& rois, const Operand& batch_index,
                 const Ints& output_size, double spatial_scale, int64_t sampling_ratio) {
  return apply_op(roi_align_op, {x, rois, batch_index},
                  {{"output_size", spread(output_size, 2)},
                   {"spatial_scale", spatial_scale},
                   {"sampling_ratio", sampling_ratio}});
}

static const Function& roi_align_function = expose("roi_align", roi_align, roi_align_op.doc(),
                                                   {"x",
                                                    "rois",
                                                    "batch_index",
                                                    "output_size",
                                                    {"spatial_scale", 1.0},
                                                    {"sampling_ratio", int64_t{0}}});

}  // namespace plait::ops
