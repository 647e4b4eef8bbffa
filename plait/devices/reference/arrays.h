// Row-major arrays in host memory, and walks over several of them at once.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <vector>

#include "plait/core/shape.h"
#include "plait/devices/device.h"

namespace plait::reference {

// Only the first fault of a launch is kept.
inline void record_fault(int64_t* fault, int64_t site, int64_t index, int64_t extent) {
  if (fault[0] != 0) return;
  fault[0] = 1;
  fault[1] = site;
  fault[2] = index;
  fault[3] = extent;
}

// Where the elements of some shape lie in an array. Both fields count elements.
struct Layout {
  int64_t offset = 0;
  Ints strides;
};

int64_t product(const Ints& extents);
Layout row_major(const Ints& shape);
// How a row-major array of `shape` is read when it is broadcast to a shape of `rank` axes.
Layout broadcast_layout(const Ints& shape, size_t rank);

struct Array {
  int64_t size() const { return product(shape); }

  DType dtype;
  Ints shape;
  std::byte* data = nullptr;
};

// Stands in for memory whose elements share words, with a code in each `bytes()` as in any array.
class LooseCodes {
 public:
  LooseCodes(DType dtype, std::byte* words, int64_t count);

  std::byte* data() { return loose_.data(); }
  // Stores the elements that have changed, and no others, which may be another thread's.
  void write_back() const;

 private:
  DType dtype_;
  std::byte* words_;
  std::vector<uint32_t> given_;
  std::vector<std::byte> loose_;
};

// A line of elements: in layout `k`, element `i` lies at `offsets[k] + i * strides[k]`.
template <size_t kCount>
struct Row {
  int64_t at(size_t k, int64_t i) const { return offsets[k] + i * strides[k]; }

  int64_t length = 1;
  std::array<int64_t, kCount> offsets{}, strides{};
};

// Calls `visit(row)` for rows that together cover `shape`, in row-major order.
template <size_t kCount, typename Visit>
void for_each_row(const Ints& shape, const std::array<Layout, kCount>& layouts,
                  const Visit& visit) {
  if (shape.contains(0)) return;
  // Innermost first. Neighbours that every layout steps through evenly become one axis.
  std::vector<Row<kCount>> axes;
  for (size_t axis = shape.size(); axis-- > 0;) {
    if (shape[axis] == 1) continue;
    Row<kCount> next = {.length = shape[axis]};
    bool joins = !axes.empty();
    for (size_t k = 0; k < kCount; ++k) {
      next.strides[k] = layouts[k].strides[axis];
      joins = joins && next.strides[k] == axes.back().strides[k] * axes.back().length;
    }
    if (joins) {
      axes.back().length *= next.length;
    } else {
      axes.push_back(next);
    }
  }
  Row<kCount> row = axes.empty() ? Row<kCount>() : axes.front();
  for (size_t k = 0; k < kCount; ++k) row.offsets[k] = layouts[k].offset;
  std::vector<int64_t> position(axes.size());
  while (true) {
    visit(row);
    size_t axis = 1;
    for (; axis < axes.size(); ++axis) {
      const int64_t move = position[axis] + 1 < axes[axis].length ? 1 : -position[axis];
      position[axis] += move;
      for (size_t k = 0; k < kCount; ++k) row.offsets[k] += move * axes[axis].strides[k];
      if (move == 1) break;
    }
    if (axis >= axes.size()) return;
  }
}

// Copies the elements of `shape`.
void copy_elements(const Ints& shape, const Array& to, Layout to_layout, const Array& from,
                   Layout from_layout);

}  // namespace plait::reference
