#include "plait/devices/cuda/forms.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <numeric>
#include <ranges>

#include "plait/core/error.h"

namespace plait::cuda {
namespace {

using Numbers = std::vector<int64_t>;

void require(bool condition, const char* otherwise) {
  if (!condition) throw Declined{otherwise};
}

// With leading axes of extent 1, up to that rank.
Strided raised(Strided array, size_t rank) {
  array.strides.insert(array.strides.begin(), rank - array.shape.size(), 0);
  array.shape.insert(array.shape.begin(), rank - array.shape.size(), 1);
  return array;
}

// One axis of several arrays at once.
template <size_t kArrays>
struct Axis {
  // Whether it can take in the axis outside it, which it then does.
  bool absorb(const Axis& outer) {
    if (extent == 1) strides = outer.strides;
    for (size_t i = 0; i < kArrays; ++i) {
      if (outer.extent > 1 && outer.strides[i] != strides[i] * extent) return false;
    }
    extent *= outer.extent;
    return true;
  }

  int64_t extent = 1;
  std::array<int64_t, kArrays> strides{};
};

Product::Matrix matrix_of(int64_t rows, int64_t down, int64_t columns, int64_t across,
                          int64_t batch_stride) {
  if ((columns == 1 || across == 1) && (rows == 1 || down >= columns))
    return {true, rows == 1 ? columns : down, batch_stride};
  require((rows == 1 || down == 1) && (columns == 1 || across >= rows),
          "a matrix lies by neither rows nor columns");
  return {false, columns == 1 ? rows : across, batch_stride};
}

Product product_of(const common::Problem& problem, const Sizes& sizes) {
  const Strided y = at_sizes(problem.y, sizes);
  const size_t rank = y.shape.size(), down = rank - 2, across = rank - 1;
  const Strided x = raised(at_sizes(problem.x, sizes), rank),
                w = raised(at_sizes(problem.w, sizes), rank);
  // Leading axes along which the weights stay the same only make more rows.
  Axis<3> rows{y.shape[down], {x.strides[down], 0, y.strides[down]}}, batch;
  for (size_t i = down; i-- > 0;) {
    const Axis<3> axis{y.shape[i], {x.strides[i], w.strides[i], y.strides[i]}};
    if (axis.extent == 1 || (batch.extent == 1 && axis.strides[1] == 0 && rows.absorb(axis)))
      continue;
    require(batch.absorb(axis), "its batch has no single stride");
  }
  const int64_t depth = x.shape[across], columns = y.shape[across];
  const Product product{
      batch.extent,
      rows.extent,
      depth,
      columns,
      matrix_of(rows.extent, rows.strides[0], depth, x.strides[across], batch.strides[0]),
      matrix_of(depth, w.strides[down], columns, w.strides[across], batch.strides[1]),
      matrix_of(rows.extent, rows.strides[2], columns, y.strides[across], batch.strides[2])};
  require(product.y.by_rows, "the result does not lie by rows");
  require(std::max({product.batch, product.rows, depth, columns, product.x.line_stride,
                    product.w.line_stride, product.y.line_stride}) <= INT32_MAX,
          "an extent has more than 31 bits");
  return product;
}

Strided dense(Numbers shape, bool channels_last) {
  std::vector<size_t> order(shape.size());
  std::iota(order.begin(), order.end(), 0);
  if (channels_last) std::rotate(order.begin() + 1, order.begin() + 2, order.end());
  Numbers strides(shape.size());
  int64_t stride = 1;
  for (const size_t axis : std::views::reverse(order))
    strides[axis] = std::exchange(stride, stride * shape[axis]);
  require(stride <= INT32_MAX, "a tensor has 2^31 elements or more");
  return {std::move(shape), std::move(strides)};
}

Convolution convolution_of(const common::Problem& problem, const Sizes& sizes) {
  const common::Convolution& given = problem.convolution.value();
  const size_t axes = given.strides.size();
  require(axes <= 3, "it has more than three spatial axes");
  require(problem.x.is_dense() && problem.w.is_dense() && problem.y.is_dense(),
          "a convolution needs dense tensors");
  // cuDNN has no convolution along one axis.
  const auto widened = [&](Numbers numbers, size_t position, int64_t filler) {
    if (axes == 1) numbers.insert(numbers.begin() + static_cast<ptrdiff_t>(position), filler);
    return numbers;
  };
  const auto image = [&](const common::Layout& layout) {
    Numbers shape = at_sizes(layout, sizes).shape;
    if (given.channels_last) std::rotate(shape.begin() + 1, shape.end() - 1, shape.end());
    return dense(widened(shape, 2, 1), given.channels_last);
  };
  const auto part = [&](const Ints& values, size_t first, int64_t filler) {
    return widened({values.begin() + first, values.begin() + first + axes}, 0, filler);
  };
  return {image(problem.x),
          dense(widened(at_sizes(problem.w, sizes).shape, 2, 1), /*channels_last=*/true),
          image(problem.y),
          part(given.strides, 0, 1),
          part(given.dilations, 0, 1),
          part(given.padding, 0, 0),
          part(given.padding, axes, 0)};
}

// How an operand may repeat along the result's leading axes.
enum class Repeats : uint8_t { kNever, kForNeighbours, kThroughout };

// With the leading axes before `split` as the batch, and the others as the heads.
std::optional<Strided> in_four_axes(const Strided& array, const Numbers& extents, size_t split,
                                    Repeats repeats) {
  const size_t leading = extents.size() - 2;
  Strided result;
  for (auto [begin, end] : {std::pair<size_t, size_t>(0, split), {split, leading}}) {
    if (repeats == Repeats::kForNeighbours && !result.shape.empty()) {
      while (end > begin && array.strides[end - 1] == 0) --end;
    }
    Axis<1> axis;
    for (size_t i = end; i-- > begin;) {
      if (!axis.absorb({extents[i], {array.strides[i]}})) return std::nullopt;
    }
    if (axis.extent > 1 && axis.strides[0] == 0 && repeats != Repeats::kThroughout)
      return std::nullopt;
    result.shape.push_back(axis.strides[0] == 0 ? 1 : axis.extent);
    result.strides.push_back(axis.strides[0]);
  }
  for (const size_t i : {leading, leading + 1}) {
    if (array.shape[i] > 1 && array.strides[i] == 0 && repeats != Repeats::kThroughout)
      return std::nullopt;
    result.shape.push_back(array.strides[i] == 0 ? 1 : array.shape[i]);
    result.strides.push_back(array.strides[i]);
  }
  // cuDNN looks at the stride of an extent of 1 too.
  for (size_t i = 4; i-- > 0;) {
    if (result.shape[i] > 1) continue;
    result.strides[i] = 1;
    for (size_t j = i + 1; j < 4; ++j)
      result.strides[i] = std::max(result.strides[i], result.strides[j] * result.shape[j]);
  }
  return result;
}

void check_attention(const Attention& form) {
  // Its kernels take 64 queries or more at a time, and move 16 bytes.
  constexpr int64_t kFewestQueries = 16, kMostFeatures = 256, kInVector = 8;
  require(form.query.shape[2] >= kFewestQueries, "it has too few queries to fill a tile");
  require(form.key.shape[2] > 1, "it has only one key");
  for (const Strided* array : {&form.query, &form.key, &form.value, &form.y}) {
    require(array->shape[3] % kInVector == 0 && array->shape[3] <= kMostFeatures,
            "its features are not a multiple of 8 up to 256");
    const auto is_aligned = [](int64_t stride) { return stride % kInVector == 0; };
    require(array->strides[3] == 1 &&
                std::all_of(array->strides.begin(), array->strides.end() - 1, is_aligned),
            "its features do not lie in whole vectors");
  }
  require(!form.mask || (form.mask->shape[3] == form.key.shape[2] && form.mask->strides[3] == 1),
          "its mask does not lie along the keys");
}

Attention attention_of(const common::Problem& problem, const Sizes& sizes) {
  const common::Attention& given = problem.attention.value();
  // Between them, the two could hide every key from a query, which must then give NaN.
  require(!given.mask || !given.form.causal, "it is causal and has a mask");
  const Strided y = at_sizes(problem.y, sizes);
  const double features = static_cast<double>(problem.x.shape.back().evaluate(sizes));
  const auto scale = static_cast<float>(given.form.scale /
                                        (given.form.over_root_features ? std::sqrt(features) : 1));
  // Its kernels find the largest score before they scale it.
  require(std::isnormal(scale) && scale > 0, "its scale is not a positive number");
  const size_t leading = y.shape.size() - 2;
  for (size_t split = std::max<size_t>(leading, 1); split-- > 0;) {
    const auto fold = [&](const common::Layout& layout, Repeats repeats) {
      return in_four_axes(raised(at_sizes(layout, sizes), y.shape.size()), y.shape, split, repeats);
    };
    const auto query = fold(problem.x, Repeats::kNever), result = fold(problem.y, Repeats::kNever);
    const auto key = fold(problem.w, Repeats::kForNeighbours),
               value = fold(given.value, Repeats::kForNeighbours);
    std::optional<Strided> mask;
    if (given.mask) mask = fold(additive_mask(*given.mask), Repeats::kThroughout);
    if (!query || !result || !key || !value || mask.has_value() != given.mask.has_value()) continue;
    // Not every release of cuDNN broadcasts along the queries.
    if (mask && mask->shape[2] == 1) {
      mask->shape[2] = query->shape[2];
      mask->strides[2] = 0;
    }
    const Attention form{*query, *key, *value, *result, mask, scale, given.form.causal};
    check_attention(form);
    return form;
  }
  throw Declined{"its leading axes do not make a batch of heads"};
}

std::string text_of(const Strided& array) {
  return cat('[', join(array.shape), " by ", join(array.strides), ']');
}
std::string text_of(const Product::Matrix& matrix) {
  return cat('[', matrix.by_rows, ' ', matrix.line_stride, ' ', matrix.batch_stride, ']');
}
std::string text_of(const Product& form) {
  return cat("product ", join(Numbers{form.batch, form.rows, form.depth, form.columns}),
             text_of(form.x), text_of(form.w), text_of(form.y));
}
std::string text_of(const Convolution& form) {
  return cat("convolution ", text_of(form.x), text_of(form.w), text_of(form.y),
             text_of(Strided{form.strides, form.dilations}),
             text_of(Strided{form.before, form.after}));
}
std::string text_of(const Attention& form) {
  return cat("attention ", text_of(form.query), text_of(form.key), text_of(form.value),
             text_of(form.y), text_of(form.mask.value_or(Strided())),
             std::bit_cast<uint32_t>(form.scale), ' ', form.causal);
}

}  // namespace

int64_t Strided::span() const {
  int64_t last = 0;
  for (size_t i = 0; i < shape.size(); ++i) last += (shape[i] - 1) * strides[i];
  return last + 1;
}

Strided at_sizes(const common::Layout& layout, const Sizes& sizes) {
  Strided array;
  for (int axis = 0; axis < layout.shape.rank(); ++axis) {
    const int64_t extent = array.shape.emplace_back(layout.shape[axis].evaluate(sizes));
    require(extent > 0, "an operand is empty");
    require(array.strides.emplace_back(extent == 1 ? 0 : layout.strides[axis].evaluate(sizes)) >= 0,
            "an operand is read backwards");
  }
  return array;
}

common::Layout additive_mask(const common::Layout& mask) {
  Shape shape = mask.shape;
  for (int axis = 0; axis < shape.rank(); ++axis) {
    if (mask.strides[axis] == 0) shape[axis] = 1;
  }
  return {shape, shape.strides(), 0};
}

Form form_of(const common::Problem& problem, const Sizes& sizes) {
  if (problem.attention) return attention_of(problem, sizes);
  if (problem.convolution) return convolution_of(problem, sizes);
  return product_of(problem, sizes);
}

std::string to_text(const Form& form) {
  return std::visit([](const auto& one) { return text_of(one); }, form);
}

}  // namespace plait::cuda
