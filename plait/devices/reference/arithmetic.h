// The meaning of every scalar operation, written for clarity. Floats are computed in `double` by
// the C library and rounded once; integers are computed in 64 bits and wrapped.
#pragma once

#include <bit>
#include <cstddef>
#include <cstdint>
#include <cstring>

#include "plait/core/scalar.h"
#include "plait/graph/loops/scalar_op.h"

namespace plait::reference {

// The bytes of one element of any dtype, and zeros above them.
using Bits = uint64_t;
static_assert(std::endian::native == std::endian::little);

// Calls `function` with a value of the unsigned type that is as wide as `dtype`.
template <typename Function>
auto with_width(DType dtype, const Function& function) {
  switch (dtype.bytes()) {
    case 1:
      return function(uint8_t{});
    case 2:
      return function(uint16_t{});
    case 4:
      return function(uint32_t{});
    default:
      return function(uint64_t{});
  }
}

inline Bits load(DType dtype, const std::byte* data, int64_t position) {
  return with_width(dtype, [&](auto word) -> Bits {
    std::memcpy(&word, data + position * sizeof(word), sizeof(word));
    return word;
  });
}

inline void store(DType dtype, std::byte* data, int64_t position, Bits bits) {
  with_width(dtype,
             [&](auto word) { std::memcpy(data + position * sizeof(word), &bits, sizeof(word)); });
}

inline Bits bits_of(const Scalar& value, DType dtype) {
  Bits bits = 0;
  value.store(dtype, &bits);
  return bits;
}

// For a float dtype.
inline double to_double(DType dtype, Bits bits) {
  if (dtype == DType::kFloat32) return std::bit_cast<float>(static_cast<uint32_t>(bits));
  if (dtype == DType::kFloat64) return std::bit_cast<double>(bits);
  const auto half = static_cast<uint16_t>(bits);
  return dtype == DType::kFloat16 ? from_float16_bits(half) : from_bfloat16_bits(half);
}

inline Bits from_double(DType dtype, double value) {
  if (dtype == DType::kFloat32) return std::bit_cast<uint32_t>(static_cast<float>(value));
  if (dtype == DType::kFloat64) return std::bit_cast<Bits>(value);
  return dtype == DType::kFloat16 ? to_float16_bits(value) : to_bfloat16_bits(value);
}

// For a signed dtype.
inline int64_t to_signed(DType dtype, Bits bits) {
  const int spare = 64 - dtype.bits();
  return static_cast<int64_t>(bits << spare) >> spare;
}

// `operand` is the dtype of the last operand. Operands that `op` does not take are ignored.
Bits apply(loops::ScalarOp op, DType operand, DType result, Bits a, Bits b = 0, Bits c = 0);

}  // namespace plait::reference
