#include "plait/core/scalar.h"

#include <algorithm>
#include <array>
#include <bit>
#include <charconv>
#include <cmath>
#include <cstring>
#include <limits>
#include <ostream>

#include "plait/core/codes.h"

namespace plait {
namespace {

static_assert(std::endian::native == std::endian::little, "an integer's low bytes come first");

// Rounds to a 16-bit float with `fraction_bits` stored bits of significand.
uint16_t to_narrow_float(double value, int fraction_bits) {
  const int bias = (1 << (14 - fraction_bits)) - 1;
  const int infinity = (2 * bias + 1) << fraction_bits;
  const int sign = std::signbit(value) ? 0x8000 : 0;
  if (std::isnan(value)) return static_cast<uint16_t>(sign | infinity | 1 << (fraction_bits - 1));
  const double magnitude = std::fabs(value);
  if (magnitude >= std::ldexp(1.0, bias + 1)) return static_cast<uint16_t>(sign | infinity);
  const int exponent = magnitude == 0 ? 1 - bias : std::max(std::ilogb(magnitude), 1 - bias);
  // The significand's leading bit adds one to the exponent field, and so does a carry out of it.
  const auto units =
      static_cast<int>(std::nearbyint(std::ldexp(magnitude, fraction_bits - exponent)));
  return static_cast<uint16_t>(sign | (((exponent + bias - 1) << fraction_bits) + units));
}

// A double that rounds to any float of 24 bits or fewer as `value` itself would: bits that do not
// fit are kept as a sticky one.
double to_double_for_rounding(uint64_t value) {
  constexpr uint64_t kLowBits = 0xFFF;
  if (value >> 53 != 0 && (value & kLowBits) != 0) value = (value & ~kLowBits) | (kLowBits + 1) / 2;
  return static_cast<double>(value);
}

double to_double_for_rounding(int64_t value) {
  const auto bits = static_cast<uint64_t>(value);
  return value < 0 ? -to_double_for_rounding(0 - bits) : to_double_for_rounding(bits);
}

double to_double_for_rounding(double value) { return value; }
double to_double_for_rounding(bool value) { return value ? 1 : 0; }

uint64_t saturate(double value, DType dtype) {
  if (std::isnan(value)) return 0;
  const double limit = std::ldexp(1.0, dtype.bits() - (dtype.is_signed() ? 1 : 0));
  const uint64_t highest = ~uint64_t{0} >> (64 - dtype.bits() + (dtype.is_signed() ? 1 : 0));
  if (value >= limit) return highest;
  if (dtype.is_unsigned()) return value <= 0 ? 0 : static_cast<uint64_t>(value);
  return value <= -limit ? ~highest : static_cast<uint64_t>(static_cast<int64_t>(value));
}

// The bits of `value` as a `dtype`, at the low end.
template <typename T>
uint64_t encode(T value, DType dtype) {
  if (dtype.is_bool()) return value != T{};
  if (dtype.is_packed()) {
    if (dtype.is_integer() && !std::is_floating_point_v<T>)
      return static_cast<uint64_t>(value) & dtype.code_mask();
    return encode_number(static_cast<double>(value), dtype);
  }
  if (dtype == DType::kFloat64) return std::bit_cast<uint64_t>(static_cast<double>(value));
  if (dtype == DType::kFloat32) return std::bit_cast<uint32_t>(static_cast<float>(value));
  if (dtype == DType::kFloat16) return to_float16_bits(to_double_for_rounding(value));
  if (dtype == DType::kBFloat16) return to_bfloat16_bits(to_double_for_rounding(value));
  if constexpr (std::is_floating_point_v<T>) {
    return saturate(value, dtype);
  } else {
    return static_cast<uint64_t>(value);
  }
}

// A copy of a size that the compiler knows is one move, and any other is many times slower.
void copy_element(void* to, const void* from, DType dtype) {
  if (dtype.bytes() == 8) {
    std::memcpy(to, from, 8);
  } else if (dtype.bytes() == 4) {
    std::memcpy(to, from, 4);
  } else {
    std::memcpy(to, from, dtype.bytes());
  }
}

template <typename Float>
std::string shortest(Float value) {
  std::array<char, 32> buffer{};
  std::string text(buffer.data(), std::to_chars(buffer.begin(), buffer.end(), value).ptr);
  return text.find_first_of(".ein") == std::string::npos ? text + ".0" : text;
}

}  // namespace

uint16_t to_float16_bits(double value) { return to_narrow_float(value, 10); }
uint16_t to_bfloat16_bits(double value) { return to_narrow_float(value, 7); }

float from_float16_bits(uint16_t bits) {
  const uint32_t sign = (bits & 0x8000U) << 16;
  const uint32_t exponent = bits >> 10 & 0x1FU;
  const uint32_t fraction = bits & 0x3FFU;
  if (exponent == 0) {
    return std::bit_cast<float>(sign |
                                std::bit_cast<uint32_t>(static_cast<float>(fraction) * 0x1p-24F));
  }
  return std::bit_cast<float>(sign | (exponent == 31 ? 255 : exponent + 112) << 23 |
                              fraction << 13);
}

float from_bfloat16_bits(uint16_t bits) { return std::bit_cast<float>(uint32_t{bits} << 16); }

Scalar Scalar::load(DType dtype, const void* address) {
  uint64_t bits = 0;
  copy_element(&bits, address, dtype);
  const int unused = 64 - dtype.bits();
  if (dtype.is_bool()) return bits != 0;
  if (dtype.is_unsigned()) return bits & dtype.code_mask();
  if (dtype.is_signed()) return static_cast<int64_t>(bits << unused) >> unused;
  if (dtype.is_packed()) return decode_number(static_cast<uint32_t>(bits), dtype);
  if (dtype == DType::kFloat64) return std::bit_cast<double>(bits);
  if (dtype == DType::kFloat32) return std::bit_cast<float>(static_cast<uint32_t>(bits));
  const auto half = static_cast<uint16_t>(bits);
  return dtype == DType::kFloat16 ? from_float16_bits(half) : from_bfloat16_bits(half);
}

Scalar Scalar::lowest(DType dtype) {
  if (dtype.is_bool()) return false;
  if (!dtype.is_packed()) return Scalar(-std::numeric_limits<double>::infinity()).cast(dtype);
  if (dtype.has_sign() && dtype.kind() == DType::Kind::kPackedFloat)
    return -highest(dtype).as<double>();
  const uint64_t code = dtype.has_sign() ? dtype.code_mask() / 2 + 1 : 0;
  return load(dtype, &code);
}

Scalar Scalar::highest(DType dtype) {
  if (!dtype.is_packed()) return Scalar(std::numeric_limits<double>::infinity()).cast(dtype);
  uint64_t code = dtype.code_mask() >> (dtype.has_sign() ? 1 : 0);
  if (const FloatFormat format = dtype.format(); dtype.kind() == DType::Kind::kPackedFloat)
    code = format.specials == FloatFormat::Specials::kIeee ? format.overflow() : format.highest();
  return load(dtype, &code);
}

Scalar Scalar::cast(DType dtype) const {
  uint64_t bits = 0;
  store(dtype, &bits);
  return load(dtype, &bits);
}

void Scalar::store(DType dtype, void* address) const {
  const uint64_t bits = std::visit([&](auto value) { return encode(value, dtype); }, value_);
  copy_element(address, &bits, dtype);
}

bool Scalar::fits(DType dtype) const {
  if (const auto* integer = std::get_if<int64_t>(&value_);
      integer != nullptr && dtype.is_signed()) {
    const int64_t sign = *integer >> (dtype.bits() - 1);
    return sign == 0 || sign == -1;
  }
  const Scalar converted = cast(dtype);
  return converted.as<uint64_t>() == as<uint64_t>() &&
         (converted.as<double>() < 0) == (as<double>() < 0);
}

std::string Scalar::to_string(DType dtype) const {
  if (is_bool()) return as<bool>() ? "true" : "false";
  if (const auto* value = std::get_if<int64_t>(&value_)) return std::to_string(*value);
  if (const auto* value = std::get_if<uint64_t>(&value_)) return std::to_string(*value);
  if (std::isnan(as<double>())) return "nan";
  return dtype.arithmetic() == DType::kFloat32 ? shortest(as<float>()) : shortest(as<double>());
}

std::ostream& operator<<(std::ostream& out, const Scalar& scalar) {
  return out << scalar.to_string();
}

}  // namespace plait
