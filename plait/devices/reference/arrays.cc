#include "plait/devices/reference/arrays.h"

#include <cstring>
#include <utility>

#include "plait/core/codes.h"
#include "plait/devices/reference/arithmetic.h"

namespace plait::reference {

// The other extents of an empty array may be too large to multiply, here and for its strides.
int64_t product(const Ints& extents) {
  if (extents.contains(0)) return 0;
  int64_t result = 1;
  for (const int64_t extent : extents) result *= extent;
  return result;
}

Layout row_major(const Ints& shape) {
  Layout layout = {.strides = Ints::filled(shape.size(), 0)};
  int64_t stride = shape.contains(0) ? 0 : 1;
  for (size_t axis = shape.size(); axis-- > 0;) {
    layout.strides[axis] = stride;
    stride *= shape[axis];
  }
  return layout;
}

Layout broadcast_layout(const Ints& shape, size_t rank) {
  Layout layout = row_major(shape);
  for (size_t axis = 0; axis < shape.size(); ++axis) {
    if (shape[axis] == 1) layout.strides[axis] = 0;
  }
  layout.strides.insert(layout.strides.begin(), rank - shape.size(), 0);
  return layout;
}

LooseCodes::LooseCodes(DType dtype, std::byte* words, int64_t count)
    : dtype_(dtype), words_(words), given_(count), loose_(count * dtype.bytes()) {
  load_codes(dtype, words, 0, 1, given_);
  for (int64_t i = 0; i < count; ++i) store(dtype, loose_.data(), i, given_[i]);
}

void LooseCodes::write_back() const {
  for (int64_t i = 0; i < std::ssize(given_); ++i) {
    const auto code = static_cast<uint32_t>(load(dtype_, loose_.data(), i));
    if (code != given_[i]) store_codes(dtype_, words_, i, 1, {&code, 1});
  }
}

void copy_elements(const Ints& shape, const Array& to, Layout to_layout, const Array& from,
                   Layout from_layout) {
  const std::array layouts = {std::move(to_layout), std::move(from_layout)};
  with_width(to.dtype, [&](auto word) {
    constexpr int64_t kBytes = sizeof(word);
    for_each_row(shape, layouts, [to = to.data, from = from.data](Row<2> row) {
      if (row.strides[0] == 1 && row.strides[1] == 1) {
        std::memcpy(to + row.at(0, 0) * kBytes, from + row.at(1, 0) * kBytes, row.length * kBytes);
        return;
      }
      for (int64_t i = 0; i < row.length; ++i) {
        std::memcpy(to + row.at(0, i) * kBytes, from + row.at(1, i) * kBytes, kBytes);
      }
    });
  });
}

}  // namespace plait::reference
