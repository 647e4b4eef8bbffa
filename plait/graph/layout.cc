#include "plait/graph/layout.h"

#include <algorithm>
#include <cstring>
#include <vector>

namespace plait {
namespace {

struct Axis {
  int64_t extent, from_step, to_step;  // The steps are in bytes.
};

template <size_t kBytes>
void copy_strided(const Axis* axis, const Axis* last, const std::byte* from, std::byte* to) {
  const auto [extent, from_step, to_step] = *axis;
  if (axis != last) {
    for (int64_t i = 0; i < extent; ++i)
      copy_strided<kBytes>(axis + 1, last, from + i * from_step, to + i * to_step);
  } else if (from_step == kBytes && to_step == kBytes) {
    std::memcpy(to, from, extent * kBytes);
  } else {
    for (int64_t i = 0; i < extent; ++i)
      std::memcpy(to + i * to_step, from + i * from_step, kBytes);
  }
}

}  // namespace

Layout Layout::strided(const Shape& shape, Ints strides) {
  Layout layout;
  int64_t expected = 1;
  bool row_major = true;
  for (int axis = shape.rank() - 1; axis >= 0; --axis) {
    row_major = row_major && (shape[axis] == 1 || strides[axis] == expected);
    expected *= shape[axis].value();
  }
  if (!row_major && expected != 0) layout.strides_ = std::move(strides);
  return layout;
}

std::optional<std::pair<Layout, int64_t>> Layout::affine(const Shape& shape, const Dim& offset) {
  const std::optional<Shape> steps = affine_strides(offset, index_over(shape, "i"));
  if (!steps) return std::nullopt;
  const Dim first = offset.substitute([](const Dim&) { return Dim(0); });
  return std::pair(strided(shape, steps->sizes()), first.value());
}

Ints Layout::strides(const Shape& shape) const {
  return strides_ ? *strides_ : shape.strides().sizes();
}

int64_t Layout::offset(const Shape& shape, int64_t position) const {
  if (is_row_major()) return position;
  int64_t offset = 0;
  for (int axis = shape.rank() - 1; axis > 0; --axis) {
    const int64_t extent = shape[axis].value();
    offset += position % extent * (*strides_)[axis];
    position /= extent;
  }
  return offset + position * strides_->front();
}

Dim Layout::offset(const Shape& shape, const Index& index) const {
  const Ints steps = strides(shape);
  Dim offset = 0;
  for (size_t axis = 0; axis < steps.size(); ++axis) offset += index[axis] * steps[axis];
  return offset;
}

std::pair<int64_t, int64_t> Layout::span(const Shape& shape) const {
  if (!strides_) return {0, shape.numel().value()};
  Dim low = 0;
  Dim high = 1;
  for (size_t axis = 0; axis < shape.size(); ++axis) {
    const int64_t stride = (*strides_)[axis];
    (stride < 0 ? low : high) += (shape[axis] - 1) * stride;
  }
  return {low.value(), high.value()};
}

bool Layout::may_repeat(const Shape& shape) const {
  if (!strides_) return false;
  std::vector<std::pair<int64_t, int64_t>> axes;
  for (size_t axis = 0; axis < shape.size(); ++axis) {
    if (shape[axis] != 1) axes.emplace_back(std::abs((*strides_)[axis]), shape[axis].value());
  }
  std::ranges::sort(axes);
  int64_t reach = 0;
  for (const auto& [stride, extent] : axes) {
    if (stride <= reach) return true;
    reach += stride * (extent - 1);
  }
  return false;
}

void copy_elements(const TensorType& type, const std::byte* from, const Layout& from_layout,
                   std::byte* to, const Layout& to_layout) {
  const int64_t count = type.shape.numel().value();
  const int64_t bytes = type.dtype.bytes();
  if (count == 0) return;
  if (from_layout.is_row_major() && to_layout.is_row_major()) {
    std::memcpy(to, from, count * bytes);
    return;
  }
  const Ints from_strides = from_layout.strides(type.shape);
  const Ints to_strides = to_layout.strides(type.shape);
  std::vector<Axis> axes;
  for (size_t axis = 0; axis < type.shape.size(); ++axis) {
    if (type.shape[axis] == 1) continue;
    axes.push_back(
        {type.shape[axis].value(), from_strides[axis] * bytes, to_strides[axis] * bytes});
  }
  const auto copy = bytes == 1   ? copy_strided<1>
                    : bytes == 2 ? copy_strided<2>
                    : bytes == 4 ? copy_strided<4>
                                 : copy_strided<8>;
  copy(&axes.front(), &axes.back(), from, to);
}

}  // namespace plait
