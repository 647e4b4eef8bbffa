// The parameter types of builder functions.
#pragma once

#include <concepts>
#include <initializer_list>
#include <optional>
#include <source_location>
#include <string>
#include <type_traits>
#include <utility>
#include <variant>
#include <vector>

#include "plait/graph/tensor.h"

namespace plait {

// NOLINTBEGIN(google-explicit-constructor): callers never name these types.

// A tensor, a number or a `Dim`. Converting to one notes the caller's line, which is how a node
// that C++ builds knows its origin.
class Operand {
 public:
  using Location = std::source_location;

  Operand(Tensor tensor, Location location = Location::current())
      : value_(std::move(tensor)), location_(location) {}
  Operand(Scalar scalar, Location location = Location::current())
      : value_(scalar), location_(location) {}
  template <typename T>
    requires std::is_arithmetic_v<T>
  Operand(T number, Location location = Location::current())
      : value_(Scalar(number)), location_(location) {}
  // A static `Dim` is a number.
  Operand(const Dim& dim, Location location = Location::current());

  // Each is null unless the operand is one.
  const Tensor* if_tensor() const { return std::get_if<Tensor>(&value_); }
  const Scalar* if_scalar() const { return std::get_if<Scalar>(&value_); }
  const Dim* if_dim() const { return std::get_if<Dim>(&value_); }

  // On its own, a number is `bool`, `int32` (or wider if need be) or `float32`; a `Dim` is `int64`.
  DType dtype() const;
  const Shape& shape() const;
  int rank() const { return shape().rank(); }
  // As a tensor of `dtype`. A tensor is cast; an integer that does not fit throws.
  Tensor to_tensor(DType dtype) const;
  Tensor to_tensor() const { return to_tensor(dtype()); }

  const Location& location() const { return location_; }

 private:
  std::variant<Tensor, Scalar, Dim> value_;
  Location location_;
};

// A tensor, a number or a `Dim`, or nothing.
using OptionalOperand = std::optional<Operand>;

// One axis or several, negative ones counting from the end. The default is all of them.
class Axes : public std::optional<Ints> {
 public:
  Axes() = default;
  template <std::integral T>
  Axes(T axis) : optional(Ints(axis)) {}
  Axes(std::initializer_list<int64_t> axes) : optional(Ints(axes)) {}
  Axes(Ints axes) : optional(std::move(axes)) {}
  Axes(std::vector<int64_t> axes) : optional(Ints(std::move(axes))) {}
};

// Where a slice starts or stops on each of its axes. A missing bound is that end of the axis.
class Bounds : public std::vector<std::optional<Dim>> {
 public:
  Bounds() = default;
  template <std::integral T>
  Bounds(T bound) : vector{Dim(bound)} {}
  Bounds(const Dim& bound) : vector{bound} {}
  Bounds(std::initializer_list<std::optional<Dim>> bounds) : vector(bounds) {}
  Bounds(const Shape& bounds) : vector(bounds.begin(), bounds.end()) {}
};

// One number or several.
class Floats : public std::vector<double> {
 public:
  Floats() = default;
  Floats(double value) : vector{value} {}
  Floats(std::initializer_list<double> values) : vector(values) {}
  Floats(std::vector<double> values) : vector(std::move(values)) {}
};

// How to cut an axis: into a number of equal parts, or into parts of the sizes listed.
struct Splits {
  template <std::integral T>
  Splits(T parts) : parts(static_cast<int64_t>(parts)) {}
  Splits(std::initializer_list<Dim> sizes) : sizes(sizes) {}
  Splits(Shape sizes) : sizes(std::move(sizes)) {}

  std::optional<int64_t> parts;
  Shape sizes;
};

// NOLINTEND(google-explicit-constructor)

}  // namespace plait
