// Floats as the stand-in stores them. It computes in `double`.
#pragma once

#include <bit>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <cstring>

namespace stand_in {

enum class Format : uint8_t { kHalf, kBrain, kSingle, kDouble };

inline size_t bytes_of(Format format) {
  return format == Format::kDouble ? 8 : format == Format::kSingle ? 4 : 2;
}

// To the nearest number with that many significant bits, and a `float`'s range.
inline double round_to_bits(double value, int bits) {
  if (!std::isfinite(value) || value == 0) return value;
  const int last = std::max(std::ilogb(value), -126) - bits + 1;
  return static_cast<float>(std::ldexp(std::nearbyint(std::ldexp(value, -last)), last));
}

inline double to_tf32(double value) { return round_to_bits(value, 11); }

template <typename T>
T bytes_as(const void* bytes) {
  T value;
  std::memcpy(&value, bytes, sizeof(value));
  return value;
}

inline double load(Format format, const void* bytes) {
  if (format == Format::kHalf) return static_cast<double>(bytes_as<_Float16>(bytes));
  if (format == Format::kBrain)
    return std::bit_cast<float>(uint32_t{bytes_as<uint16_t>(bytes)} << 16);
  return format == Format::kSingle ? bytes_as<float>(bytes) : bytes_as<double>(bytes);
}

inline void store(Format format, void* bytes, double value) {
  const auto put = [&](auto bits) { std::memcpy(bytes, &bits, sizeof(bits)); };
  if (format == Format::kHalf) return put(static_cast<_Float16>(value));
  if (format == Format::kBrain)
    return put(static_cast<uint16_t>(
        std::bit_cast<uint32_t>(static_cast<float>(round_to_bits(value, 8))) >> 16));
  format == Format::kSingle ? put(static_cast<float>(value)) : put(value);
}

inline double rounded(Format format, double value) {
  uint64_t bits = 0;
  store(format, &bits, value);
  return load(format, &bits);
}

}  // namespace stand_in
