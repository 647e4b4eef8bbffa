#include "plait/core/codes.h"

#include <algorithm>
#include <atomic>
#include <cmath>
#include <limits>

namespace plait {
namespace {

using Specials = FloatFormat::Specials;

uint32_t wrap(double whole, DType dtype) {
  if (!std::isfinite(whole)) return 0;
  return static_cast<uint32_t>(static_cast<int64_t>(std::fmod(whole, 0x1p32)) & dtype.code_mask());
}

// The code, less its sign, of a number that is not NaN.
uint32_t encode_magnitude(double magnitude, FloatFormat format) {
  if (std::isinf(magnitude)) return format.overflow();
  const bool has_subnormals = format.fraction_bits > 0;
  const int lowest = (has_subnormals ? 1 : 0) - format.bias;
  const int exponent = magnitude == 0 ? lowest : std::max(std::ilogb(magnitude), lowest);
  const double exact = std::ldexp(magnitude, format.fraction_bits - exponent);
  const bool to_even = !format.ties_away && exact - std::floor(exact) == 0.5;
  const double units = to_even ? 2 * std::round(exact / 2) : std::round(exact);
  // The leading bit adds one to the exponent's field, and so does a carry out of it.
  const double code =
      std::ldexp(exponent - lowest, format.fraction_bits) + units - (has_subnormals ? 0 : 1);
  return static_cast<uint32_t>(std::clamp<double>(code, 0, format.overflow()));
}

uint32_t encode_float(double value, DType dtype) {
  const FloatFormat format = dtype.format();
  const uint32_t sign = dtype.has_sign() && std::signbit(value) ? 1U << (dtype.bits() - 1) : 0;
  if (std::isnan(value)) return format.specials == Specials::kNone ? 0 : sign | format.nan();
  if (format.fraction_bits == 0 && value <= 0) return format.nan();
  if (!dtype.has_sign() && value < 0) return 0;
  const uint32_t magnitude = encode_magnitude(std::fabs(value), format);
  return magnitude == 0 && format.specials == Specials::kNanForMinusZero ? 0 : sign | magnitude;
}

double decode_float(uint32_t code, DType dtype) {
  const FloatFormat format = dtype.format();
  const double nan = std::numeric_limits<double>::quiet_NaN();
  const uint32_t sign = dtype.has_sign() ? code & 1U << (dtype.bits() - 1) : 0;
  const uint32_t magnitude = code - sign;
  if (format.specials == Specials::kNanForMinusZero && code == format.nan()) return nan;
  const auto field = static_cast<int>(magnitude >> format.fraction_bits);
  const bool subnormal = field == 0 && format.fraction_bits > 0;
  const uint32_t one = 1U << format.fraction_bits;
  double value = std::ldexp(magnitude % one + (subnormal ? 0 : one),
                            (subnormal ? 1 : field) - format.bias - format.fraction_bits);
  if (magnitude > format.highest()) {
    const bool infinite = format.specials == Specials::kIeee && magnitude == format.overflow();
    value = infinite ? std::numeric_limits<double>::infinity() : nan;
  }
  return sign != 0 ? -value : value;
}

void replace_bits(uint32_t& word, uint32_t mask, uint32_t bits) {
  const std::atomic_ref shared(word);
  uint32_t old = shared.load(std::memory_order_relaxed);
  while (!shared.compare_exchange_weak(old, (old & ~mask) | bits, std::memory_order_relaxed)) {
  }
}

}  // namespace

uint32_t encode_number(double value, DType dtype) {
  if (dtype.is_integer()) return wrap(std::trunc(value), dtype);
  return dtype.is_fixed() ? wrap(std::round(value / dtype.step()), dtype)
                          : encode_float(value, dtype);
}

double decode_number(uint32_t code, DType dtype) {
  code &= dtype.code_mask();
  if (!dtype.is_fixed()) return decode_float(code, dtype);
  const bool negative = dtype.has_sign() && code >> (dtype.bits() - 1) != 0;
  const double value = (code - (negative ? std::ldexp(1.0, dtype.bits()) : 0)) * dtype.step();
  return dtype.arithmetic() == DType::kFloat32 ? static_cast<float>(value) : value;
}

void load_codes(DType dtype, const std::byte* words, int64_t first, int64_t stride,
                std::span<uint32_t> codes) {
  const int per_word = dtype.per_word(), bits = dtype.bits();
  const auto mask = static_cast<uint32_t>(dtype.code_mask());
  const int64_t words_on = word_of(dtype, stride), slots_on = stride - words_on * per_word;
  int64_t word = word_of(dtype, first), slot = first - word * per_word;
  for (uint32_t& code : codes) {
    code = reinterpret_cast<const uint32_t*>(words)[word] >> (slot * bits) & mask;
    slot += slots_on;
    word += words_on + (slot >= per_word ? 1 : 0);
    slot -= slot >= per_word ? per_word : 0;
  }
}

void store_codes(DType dtype, std::byte* words, int64_t first, int64_t stride,
                 std::span<const uint32_t> codes) {
  const int per_word = dtype.per_word(), bits = dtype.bits();
  const auto mask = static_cast<uint32_t>(dtype.code_mask());
  for (size_t next = 0; next < codes.size();) {
    const int64_t position = first + static_cast<int64_t>(next) * stride;
    const int64_t word = word_of(dtype, position);
    uint32_t covered = 0, contents = 0;
    int count = 0;
    for (int64_t slot = position - word * per_word;
         next < codes.size() && slot >= 0 && slot < per_word; slot += stride, ++next, ++count) {
      covered |= mask << (slot * bits);
      contents |= (codes[next] & mask) << (slot * bits);
    }
    uint32_t& target = reinterpret_cast<uint32_t*>(words)[word];
    if (count == per_word) {
      target = contents;
    } else {
      replace_bits(target, covered, contents);
    }
  }
}

}  // namespace plait
