// One number on the host, and the conversions between dtypes that every device must agree with.
#pragma once

#include <cstdint>
#include <iosfwd>
#include <string>
#include <type_traits>
#include <variant>

#include "plait/core/dtype.h"

namespace plait {

// Conversions round to nearest even, in one step.
uint16_t to_float16_bits(double value);
uint16_t to_bfloat16_bits(double value);
float from_float16_bits(uint16_t bits);
float from_bfloat16_bits(uint16_t bits);

// A `bool`, an integer or a float, held at full width.
class Scalar {
 public:
  Scalar() = default;
  template <typename T>
    requires std::is_arithmetic_v<T>
  Scalar(T value) {  // NOLINT(google-explicit-constructor)
    if constexpr (std::is_same_v<T, bool>) {
      value_ = value;
    } else if constexpr (std::is_floating_point_v<T>) {
      value_ = static_cast<double>(value);
    } else if constexpr (std::is_signed_v<T>) {
      value_ = static_cast<int64_t>(value);
    } else {
      value_ = static_cast<uint64_t>(value);
    }
  }

  // Reads one element, or for a packed dtype its code on its own. `address` need not be aligned.
  static Scalar load(DType dtype, const void* address);
  // The ends of a dtype's range, which for floats are the infinities if it has them.
  static Scalar lowest(DType dtype);
  static Scalar highest(DType dtype);

  bool is_bool() const { return std::holds_alternative<bool>(value_); }
  bool is_float() const { return std::holds_alternative<double>(value_); }
  bool is_integer() const { return !is_bool() && !is_float(); }

  // The value that a cast to `dtype` gives. Integers wrap; a float becomes an integer by
  // truncating and saturating, or wrapping if that is packed, with NaN giving 0; anything but zero
  // is true.
  Scalar cast(DType dtype) const;
  // Casts to `dtype` and writes one element.
  void store(DType dtype, void* address) const;
  template <typename T>
  T as() const {
    T result{};
    store(DType::of<T>(), &result);
    return result;
  }
  // Whether an integer or `bool` keeps its value in the integer dtype `dtype`.
  bool fits(DType dtype) const;

  // The shortest text that reads back as the same value of `dtype`: "true", "-3", "0.1", "2.0",
  // "1e+30", "-inf", "nan".
  std::string to_string(DType dtype = DType::kFloat64) const;

 private:
  std::variant<int64_t, uint64_t, double, bool> value_;
};

std::ostream& operator<<(std::ostream& out, const Scalar& scalar);

}  // namespace plait
