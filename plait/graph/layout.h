// Where each element of a tensor with data lies.
//
// A tensor has strides over memory or, where no strides will do, over the row-major positions of a
// *joint*: other tensors, end to end along an axis. `concat_` makes a joint of several, and a
// reshape that cannot keep its source's strides makes a joint of that one. So every chain of views
// is a view, and costs nothing for its elements.
#pragma once

#include <atomic>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <utility>
#include <vector>

#include "plait/core/shape.h"
#include "plait/graph/pieces.h"
#include "plait/graph/tensor.h"

namespace plait {

// Each element's offset, in elements, from the first. The tensor keeps the shape, and passes it in.
class Layout {
 public:
  // Row-major.
  Layout() = default;
  static Layout strided(const Shape& shape, Ints strides);
  // The layout that gives the element at `index_over(shape, "i")` the offset `offset`, less that of
  // the first element, which comes second. Nothing unless `offset` is affine.
  static std::optional<std::pair<Layout, int64_t>> affine(const Shape& shape, const Dim& offset);

  bool is_row_major() const { return !strides_; }
  Ints strides(const Shape& shape) const;
  // Of the element at a row-major position, and at an index.
  int64_t offset(const Shape& shape, int64_t position) const;
  Dim offset(const Shape& shape, const Index& index) const;
  // Every offset lies in [first, second), which is empty only if the tensor is.
  std::pair<int64_t, int64_t> span(const Shape& shape) const;
  // False if each stride steps over all that the lesser ones reach, so that no offset occurs twice.
  bool may_repeat(const Shape& shape) const;

 private:
  std::optional<Ints> strides_;
};

// The two must not overlap.
void copy_elements(const TensorType& type, const std::byte* from, const Layout& from_layout,
                   std::byte* to, const Layout& to_layout);

struct Joint;

struct TensorData {
  TensorType type;
  std::shared_ptr<Storage> storage;
  Layout layout{};
  // The layout's offsets count from `origin`, or from the position `first` of `joint`.
  std::byte* origin = nullptr;
  std::shared_ptr<const Joint> joint{};
  // Where elements share words, `origin` is a word, and `first` a slot of that.
  int64_t first = 0;
  bool shares_last_word = false;  // With elements that are not its own.
};

struct Joint {
  // No part is empty.
  Joint(std::vector<Tensor> parts, int64_t axis);
  Joint(const Joint&) = delete;
  Joint& operator=(const Joint&) = delete;
  ~Joint();

  std::vector<Tensor> parts;
  int64_t axis;
  Ints starts;    // Of each part along the axis, and then the end of the last.
  int64_t inner;  // The elements in one step along the axis.
  Base base;
  // Whether all of it can be written, once that has been asked.
  mutable std::atomic<std::optional<bool>> writable;
};

// An alias of `parts`, which are alike but for their extents on `axis`.
Tensor join_parts(const std::vector<Tensor>& parts, int64_t axis);
// As `Tensor::view`.
TensorData view_of(const Tensor& tensor, Shape shape, const Index& source);

// In bytes of `Base::host_memory()`.
ViewFootprint footprint_of(const TensorData& data);
// Where an element lies. `slot` is 0 unless elements share words.
struct Cell {
  std::byte* word;
  int64_t slot;
};
Cell cell_of(const TensorData& data, int64_t position);
// The first and the last byte of a tensor with no joint. The first is the greater if it is empty.
std::pair<std::byte*, std::byte*> bytes_under(const TensorData& data);
// The tensors with strides over memory that a joint is made of, or else `data` itself.
std::vector<const TensorData*> leaves_of(const TensorData& data);
// Why `data` cannot be written, or null.
const char* write_obstacle(const TensorData& data);
// The two have one type and do not overlap, and at most one has a joint.
void copy_elements(const TensorData& from, const TensorData& to);

// The rest is for elements that share words, and counts them by row-major position.

// Whether they lie in order from the start of a word, in words that hold no others.
bool fills_words(const TensorData& data);
void read_codes(const TensorData& data, int64_t position, std::span<uint32_t> codes);
void write_codes(const TensorData& data, int64_t position, std::span<const uint32_t> codes);
void copy_codes(const TensorData& from, const TensorData& to);
// A count that fits the stack, and is whole words of any dtype.
inline constexpr int64_t kCodesAtOnce = 1920;

}  // namespace plait
