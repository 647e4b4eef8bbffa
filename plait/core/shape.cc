#include "plait/core/shape.h"

#include <algorithm>
#include <ostream>

#include "plait/core/dim_internal.h"
#include "plait/core/strings.h"

namespace plait {

Ints Ints::range(int64_t begin, int64_t end) {
  Ints values;
  for (int64_t value = begin; value < end; ++value) values.push_back(value);
  return values;
}

bool Ints::contains(int64_t value) const { return std::find(begin(), end(), value) != end(); }

Dim Shape::numel() const {
  Dim product = 1;
  for (const Dim& dim : *this) product *= dim;
  return product;
}

bool Shape::is_static() const { return std::ranges::all_of(*this, &Dim::is_static); }

Ints Shape::sizes() const {
  Ints values;
  values.reserve(size());
  for (const Dim& dim : *this) values.push_back(dim.value());
  return values;
}

Shape Shape::strides() const {
  Shape strides = filled(size(), 1);
  for (int axis = rank() - 2; axis >= 0; --axis) strides[axis] = strides[axis + 1] * at(axis + 1);
  return strides;
}

Ints Shape::evaluate(const Sizes& sizes) const {
  Ints values;
  for (const Dim& dim : *this) values.push_back(dim.evaluate(sizes));
  return values;
}

Shape Shape::substitute(const Dim::Replacement& replacement) const {
  Shape result = *this;
  for (Dim& dim : result) dim = dim.substitute(replacement);
  return result;
}

Shape Shape::slice(int64_t begin, int64_t end) const {
  return {this->begin() + begin, this->begin() + end};
}

Shape Shape::select(const Ints& axes) const {
  Shape result;
  for (const int64_t axis : axes) result.push_back(at(axis));
  return result;
}

Shape Shape::with(int64_t axis, const Dim& dim) const {
  Shape result = *this;
  result.at(axis) = dim;
  return result;
}

Shape Shape::append(const Shape& other) const {
  Shape result = *this;
  result.insert(result.end(), other.begin(), other.end());
  return result;
}

Dim flatten_index(const Index& index, const Shape& shape) {
  Dim offset = 0;
  for (size_t axis = 0; axis < shape.size(); ++axis) offset = offset * shape[axis] + index[axis];
  return offset;
}

Index unflatten_index(const Dim& offset, const Shape& shape) {
  // Each quotient is taken from `offset` itself, so that they telescope when flattened again.
  const Shape strides = shape.strides();
  Index index;
  Dim outer = 0;
  for (size_t axis = 0; axis < shape.size(); ++axis) {
    if (shape[axis] == 1) {
      index.emplace_back(0);
      continue;
    }
    const Dim quotient = offset / strides[axis];
    index.push_back(quotient - outer * shape[axis]);
    outer = quotient;
  }
  return index;
}

Index index_over(const Shape& shape, const std::string& prefix) {
  Index index;
  for (size_t axis = 0; axis < shape.size(); ++axis) {
    index.push_back(shape[axis] == 1 ? Dim(0)
                                     : Dim::index(prefix + std::to_string(axis), shape[axis]));
  }
  return index;
}

std::optional<Shape> affine_strides(const Dim& address, const Index& variables) {
  Shape strides;
  for (const Dim& variable : variables) {
    if (!address.contains(variable)) {
      strides.emplace_back(0);
      continue;
    }
    const Division parts = divide_terms(address, variable);
    const auto varies = [&](const Dim& other) { return parts.quotient.contains(other); };
    if (std::ranges::any_of(variables, varies) || parts.remainder.contains(variable))
      return std::nullopt;
    strides.push_back(parts.quotient);
  }
  return strides;
}

Ints channels_last_permutation(int rank) {
  Ints permutation = Ints::range(0, rank);
  std::rotate(permutation.begin() + 1, permutation.begin() + 2, permutation.end());
  return permutation;
}

Ints inverse_permutation(const Ints& permutation) {
  Ints inverse = permutation;
  for (size_t i = 0; i < permutation.size(); ++i) inverse[permutation[i]] = static_cast<int64_t>(i);
  return inverse;
}

Dim TensorType::nbytes() const {
  const int per_word = dtype.per_word();
  return (per_word == 1 ? shape.numel() : ceil_div(shape.numel(), per_word)) * dtype.word_bytes();
}

std::ostream& operator<<(std::ostream& out, const Ints& ints) {
  return out << '[' << join(ints) << ']';
}

std::ostream& operator<<(std::ostream& out, const Shape& shape) {
  return out << '[' << join(shape) << ']';
}

std::ostream& operator<<(std::ostream& out, const TensorType& type) {
  return out << type.dtype.short_name() << type.shape;
}

}  // namespace plait
