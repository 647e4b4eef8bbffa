// Element types. A dtype is a kind and a width in bits, not an enumerator, so that code asks about
// properties and packed types are further values of the same class.
//
// A *packed* dtype is one that processors do not compute in. An element is a *code* of 1 to 32
// bits, which is only loaded, stored and cast. docs/packed.md has their rules.
#pragma once

#include <array>
#include <bit>
#include <cstdint>
#include <iosfwd>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <type_traits>

namespace plait {

// How a packed float's code is read: from the top a sign if it has one, an exponent and a fraction.
struct FloatFormat {
  enum class Specials : uint8_t {
    kIeee,             // The highest exponent holds the infinities and the NaNs.
    kNanAtTop,         // No infinity. A NaN has every bit of its exponent and its fraction set.
    kNanForMinusZero,  // No infinity, and one zero.
    kNone,             // Every code is a number.
  };

  // The code, less its sign, of the greatest finite number.
  constexpr uint32_t highest() const {
    const uint32_t ones = (uint32_t{1} << exponent_bits << fraction_bits) - 1;
    if (specials == Specials::kIeee) return ones - (uint32_t{1} << fraction_bits);
    return specials == Specials::kNanAtTop ? ones - 1 : ones;
  }
  // The code, less its sign, of what lies beyond that, and of NaN.
  constexpr uint32_t overflow() const { return highest() + (specials == Specials::kNone ? 0 : 1); }
  constexpr uint32_t nan() const {
    return overflow() + (specials == Specials::kIeee ? uint32_t{1} << (fraction_bits - 1) : 0);
  }

  friend constexpr bool operator==(FloatFormat, FloatFormat) = default;

  uint8_t exponent_bits = 0;
  uint8_t fraction_bits = 0;  // With none, every code is a power of two, and there is no zero.
  uint8_t bias = 0;
  Specials specials = Specials::kIeee;
  bool ties_away = false;  // From zero. Otherwise they go to the even neighbour.
};

class alignas(4) DType {
 public:
  enum class Kind : uint8_t {
    kBool,
    kSigned,
    kUnsigned,
    kFloat,
    kBrainFloat,
    kFixed,
    kPackedFloat,
  };

  static const DType kBool, kInt8, kInt16, kInt32, kInt64, kUInt8, kUInt16, kUInt32, kUInt64,
      kFloat16, kBFloat16, kFloat32, kFloat64;
  // ONNX's narrow floats, which are packed.
  static const DType kFloat8E4M3Fn, kFloat8E4M3Fnuz, kFloat8E5M2, kFloat8E5M2Fnuz, kFloat8E8M0Fnu,
      kFloat4E2M1Fn;

  constexpr DType() = default;

  // Every dtype that is not packed, in the order above, and then the same for the narrow floats.
  static std::span<const DType> all();
  static std::span<const DType> narrow_floats();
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
  // The integer dtype of 1, 2, 4 or 8 bytes.
  static constexpr DType integer(int bytes, bool is_signed) {
    return {is_signed ? Kind::kSigned : Kind::kUnsigned, 8 * bytes};
  }

  constexpr Kind kind() const { return kind_; }
  // The bits that one element takes in memory. A `bool` takes 8, and any nonzero byte is true.
  constexpr int bits() const { return bits_; }
  // Of one element on its own, as in a register or a `Scalar`'s store: 1, 2, 4 or 8.
  constexpr int bytes() const { return static_cast<int>(std::bit_ceil((bits_ + 7U) / 8)); }

  constexpr bool is_bool() const { return kind_ == Kind::kBool; }
  // These three are true of integers alone, packed ones too.
  constexpr bool is_signed() const { return kind_ == Kind::kSigned; }
  constexpr bool is_unsigned() const { return kind_ == Kind::kUnsigned; }
  constexpr bool is_integer() const { return is_signed() || is_unsigned(); }
  // True of every dtype that holds fractions, fixed-point ones too.
  constexpr bool is_float() const { return kind_ >= Kind::kFloat; }
  constexpr bool is_fixed() const { return kind_ == Kind::kFixed; }
  constexpr bool has_sign() const {
    return !is_bool() && !is_unsigned() && packing_ != Packing::kNoSign;
  }

  constexpr bool is_packed() const { return packing_ != Packing::kNone; }
  // Where it saves memory, elements *share words*: each `uint32` holds as many whole codes as fit,
  // the first at its low end, and rows do not start new words. Other elements take `bytes()` each.
  // Bits that are in no code mean nothing.
  constexpr bool shares_words() const { return is_packed() && 32 / bits_ * bytes() > 4; }
  constexpr int per_word() const { return shares_words() ? 32 / bits_ : 1; }
  // Of the unit that memory is addressed and aligned in: a shared word, or else an element.
  constexpr int word_bytes() const { return shares_words() ? 4 : bytes(); }
  // The dtype that holds a code on its own, with zeros above it.
  constexpr DType code() const { return integer(bytes(), false); }
  constexpr uint64_t code_mask() const { return ~uint64_t{0} >> (64 - bits_); }

  // Of a fixed-point dtype. Its code is an integer, which counts steps.
  constexpr double max_value() const { return std::bit_cast<double>(max_value_); }
  constexpr double step() const {
    return max_value() / static_cast<double>(uint64_t{1} << (bits_ - (has_sign() ? 1 : 0)));
  }
  // Of a packed float.
  constexpr FloatFormat format() const { return format_; }

  // The dtype in which arithmetic is done, which holds every value of this one.
  constexpr DType arithmetic() const {
    if (!is_float()) return is_packed() ? integer(bytes(), is_signed()) : *this;
    return (is_fixed() ? bits_ > kMostFixedBitsInFloat : bits_ == 64) ? of<double>() : of<float>();
  }

  std::string name() const;        // "float32", "quint3", "qfixed8(1.5)"
  std::string short_name() const;  // "f32", "qu3", "qfixed8(1.5)"
  // Two dtypes are equal if these are.
  constexpr std::array<uint64_t, 2> key() const {
    return std::bit_cast<std::array<uint64_t, 2>>(*this);
  }

  friend constexpr bool operator==(DType a, DType b) {
    return a.key()[0] == b.key()[0] && a.key()[1] == b.key()[1];
  }

 private:
  // With more, a rounded value could be nearer to the next step than to its own.
  static constexpr int kMostFixedBitsInFloat = 22;

  friend DType qint(int64_t bits, bool is_signed);
  friend DType qfixed(int64_t bits, double max_value, bool is_signed);
  friend DType qfloat(int64_t exp, int64_t frac, bool is_signed);

  enum class Packing : uint8_t { kNone, kWithSign, kNoSign };
  static constexpr Packing packing_for(bool is_signed) {
    return is_signed ? Packing::kWithSign : Packing::kNoSign;
  }

  constexpr DType(Kind kind, int bits) : kind_(kind), bits_(static_cast<uint8_t>(bits)) {}
  constexpr DType(FloatFormat format, bool is_signed)
      : kind_(Kind::kPackedFloat),
        bits_(static_cast<uint8_t>(format.exponent_bits + format.fraction_bits + int{is_signed})),
        packing_(packing_for(is_signed)),
        format_(format) {}

  Kind kind_ = Kind::kFloat;
  uint8_t bits_ = 32;
  Packing packing_ = Packing::kNone;
  FloatFormat format_{};
  std::array<uint8_t, 8> max_value_{};  // A `double`, in bytes so that no padding comes with it.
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
inline constexpr DType DType::kFloat8E4M3Fn{{4, 3, 7, FloatFormat::Specials::kNanAtTop}, true};
inline constexpr DType DType::kFloat8E4M3Fnuz{{4, 3, 8, FloatFormat::Specials::kNanForMinusZero},
                                              true};
inline constexpr DType DType::kFloat8E5M2{{5, 2, 15, FloatFormat::Specials::kIeee}, true};
inline constexpr DType DType::kFloat8E5M2Fnuz{{5, 2, 16, FloatFormat::Specials::kNanForMinusZero},
                                              true};
inline constexpr DType DType::kFloat8E8M0Fnu{{8, 0, 127, FloatFormat::Specials::kNanAtTop, true},
                                             false};
inline constexpr DType DType::kFloat4E2M1Fn{{2, 1, 1, FloatFormat::Specials::kNone}, true};

// These throw unless the widths fit in 1 to 32 bits.
//
// Integers that wrap.
DType qint(int64_t bits, bool is_signed = true);
// Multiples of `max_value / 2^(bits - 1)`, or of `max_value / 2^bits` if unsigned. They round half
// away from zero, and wrap.
DType qfixed(int64_t bits, double max_value, bool is_signed = true);
// Floats with `exp` bits of exponent, and `frac` bits for the fraction and the sign if there is
// one. They round half away from zero.
DType qfloat(int64_t exp, int64_t frac, bool is_signed = true);

// Prints `name()`.
std::ostream& operator<<(std::ostream& out, DType dtype);

// The dtype that holds both, by the Array API's rules; an integer or `bool` with a float gives that
// float. There is none for `uint64` with a signed integer.
std::optional<DType> promote(DType a, DType b);

}  // namespace plait
