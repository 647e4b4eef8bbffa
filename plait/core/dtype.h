// Element types. A dtype is a kind and a width in bits, not an enumerator, so that code asks about
// properties and packed types are further values of the same class.
#pragma once

#include <cstdint>
#include <iosfwd>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <type_traits>

namespace plait {

class DType {
 public:
  enum class Kind : uint8_t { kBool, kSigned, kUnsigned, kFloat, kBrainFloat };

  static const DType kBool, kInt8, kInt16, kInt32, kInt64, kUInt8, kUInt16, kUInt32, kUInt64,
      kFloat16, kBFloat16, kFloat32, kFloat64;

  constexpr DType() = default;

  // Every dtype, in the order above.
  static std::span<const DType> all();
  // Accepts both "float32" and "f32".
  static std::optional<DType> from_name(std::string_view name);
  // The dtype of a C++ arithmetic type.
  template <typename T>
  static constexpr DType of() {
    static_assert(std::is_arithmetic_v<T> && sizeof(T) <= 8);
    constexpr Kind kKind = std::is_same_v<std::remove_cv_t<T>, bool> ? Kind::kBool
                           : std::is_floating_point_v<T>             ? Kind::kFloat
                           : std::is_signed_v<T>                     ? Kind::kSigned
                                                                     : Kind::kUnsigned;
    return {kKind, static_cast<int>(sizeof(T)) * 8};
  }

  constexpr Kind kind() const { return kind_; }
  // The bits that one element takes in memory. A `bool` takes 8, and any nonzero byte is true.
  constexpr int bits() const { return bits_; }
  constexpr int bytes() const { return (bits_ + 7) / 8; }

  constexpr bool is_bool() const { return kind_ == Kind::kBool; }
  constexpr bool is_signed() const { return kind_ == Kind::kSigned; }
  constexpr bool is_unsigned() const { return kind_ == Kind::kUnsigned; }
  constexpr bool is_integer() const { return is_signed() || is_unsigned(); }
  constexpr bool is_float() const { return kind_ == Kind::kFloat || kind_ == Kind::kBrainFloat; }

  // The dtype in which arithmetic is done: `float32` for narrower floats, else this one.
  constexpr DType arithmetic() const { return is_float() && bits_ < 32 ? of<float>() : *this; }

  std::string name() const;        // "float32"
  std::string short_name() const;  // "f32"

  friend constexpr bool operator==(DType, DType) = default;

 private:
  constexpr DType(Kind kind, int bits) : kind_(kind), bits_(static_cast<uint8_t>(bits)) {}

  Kind kind_ = Kind::kFloat;
  uint8_t bits_ = 32;
};

inline constexpr DType DType::kBool{Kind::kBool, 8};
inline constexpr DType DType::kInt8{Kind::kSigned, 8};
inline constexpr DType DType::kInt16{Kind::kSigned, 16};
inline constexpr DType DType::kInt32{Kind::kSigned, 32};
inline constexpr DType DType::kInt64{Kind::kSigned, 64};
inline constexpr DType DType::kUInt8{Kind::kUnsigned, 8};
inline constexpr DType DType::kUInt16{Kind::kUnsigned, 16};
inline constexpr DType DType::kUInt32{Kind::kUnsigned, 32};
inline constexpr DType DType::kUInt64{Kind::kUnsigned, 64};
inline constexpr DType DType::kFloat16{Kind::kFloat, 16};
inline constexpr DType DType::kBFloat16{Kind::kBrainFloat, 16};
inline constexpr DType DType::kFloat32{Kind::kFloat, 32};
inline constexpr DType DType::kFloat64{Kind::kFloat, 64};

// Prints `name()`.
std::ostream& operator<<(std::ostream& out, DType dtype);

// The dtype that holds both, by the Array API's rules; an integer or `bool` with a float gives that
// float. There is none for `uint64` with a signed integer.
std::optional<DType> promote(DType a, DType b);

}  // namespace plait
