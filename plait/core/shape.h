// Lists of dimensions and of integers, and the type of a tensor.
#pragma once

#include <concepts>
#include <cstdint>
#include <initializer_list>
#include <iosfwd>
#include <iterator>
#include <optional>
#include <utility>
#include <vector>

#include "plait/core/dim.h"
#include "plait/core/dtype.h"

namespace plait {

inline constexpr int kMaxRank = 32;
// Of one tensor. It leaves index arithmetic room to spare.
inline constexpr int64_t kMaxBytes = int64_t{1} << 56;

// NOLINTBEGIN(google-explicit-constructor): these types exist to be written as literals.

// Integers such as strides or a permutation. One integer converts to a list of one.
class Ints : public std::vector<int64_t> {
 public:
  Ints() = default;
  template <std::integral T>
  Ints(T value) : vector{static_cast<int64_t>(value)} {}
  Ints(std::initializer_list<int64_t> values) : vector(values) {}
  Ints(std::vector<int64_t> values) : vector(std::move(values)) {}

  static Ints filled(size_t count, int64_t value) { return vector(count, value); }
  // begin, begin + 1, ..., end - 1.
  static Ints range(int64_t begin, int64_t end);

  bool contains(int64_t value) const;
};

class Shape : public std::vector<Dim> {
 public:
  Shape() = default;
  Shape(std::initializer_list<Dim> dims) : vector(dims) {}
  Shape(std::vector<Dim> dims) : vector(std::move(dims)) {}
  Shape(const std::vector<int64_t>& sizes) : vector(sizes.begin(), sizes.end()) {}
  template <std::input_iterator Iterator>
  Shape(Iterator first, Iterator last) : vector(first, last) {}

  static Shape filled(size_t rank, const Dim& dim) { return vector(rank, dim); }

  int rank() const { return static_cast<int>(size()); }
  // The number of elements.
  Dim numel() const;
  bool is_static() const;
  // Throws unless static.
  Ints sizes() const;
  // Row-major strides, in elements.
  Shape strides() const;
  Ints evaluate(const Sizes& sizes) const;
  Shape substitute(const Dim::Replacement& replacement) const;

  // The dimensions from `begin` up to `end`.
  Shape slice(int64_t begin, int64_t end) const;
  // The dimensions at `axes`, in that order.
  Shape select(const Ints& axes) const;
  // A copy with one dimension replaced.
  Shape with(int64_t axis, const Dim& dim) const;
  // This list followed by `other`.
  Shape append(const Shape& other) const;

  friend bool operator==(const Shape& a, const Shape& b) {
    return static_cast<const vector&>(a) == static_cast<const vector&>(b);
  }
};

// NOLINTEND(google-explicit-constructor)

// The position of one element, as an expression for each axis.
using Index = Shape;

// The row-major offset of `index` within `shape`, and the reverse.
Dim flatten_index(const Index& index, const Shape& shape);
Index unflatten_index(const Dim& offset, const Shape& shape);
// Loop variables named `prefix`0, `prefix`1... that range over `shape`. An axis of extent 1 gets 0.
Index index_over(const Shape& shape, const std::string& prefix);

// What `address` gains with each of `variables`, if it is affine in them. A static entry gets 0.
std::optional<Shape> affine_strides(const Dim& address, const Index& variables);

// The permutation from [batch, channels, spatial...] to [batch, spatial..., channels].
Ints channels_last_permutation(int rank);
// The permutation that undoes `permutation`.
Ints inverse_permutation(const Ints& permutation);

struct TensorType {
  DType dtype;
  Shape shape;

  Dim nbytes() const;
  friend bool operator==(const TensorType&, const TensorType&) = default;
};

std::ostream& operator<<(std::ostream& out, const Ints& ints);        // [1, 2]
std::ostream& operator<<(std::ostream& out, const Shape& shape);      // [n, 6]
std::ostream& operator<<(std::ostream& out, const TensorType& type);  // f32[n, 6]

}  // namespace plait
