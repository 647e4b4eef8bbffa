// The meaning of every scalar operation, written for clarity. Floats are computed in `double` by
// the C library and rounded once; integers are computed in 64 bits and wrapped.
#pragma once

#include <bit>
#include <cstdint>

#include "plait/core/scalar.h"
#include "plait/graph/loops/scalar_op.h"

namespace plait::loops {

// The bytes of one element of any dtype, and zeros above them.
using Bits = uint64_t;
static_assert(std::endian::native == std::endian::little);

inline Bits bits_of(const Scalar& value, DType dtype) {
  Bits bits = 0;
  value.store(dtype, &bits);
  return bits;
}

// For a float dtype.
inline double to_double(DType dtype, Bits bits) {
  if (dtype == DType::kFloat32) return std::bit_cast<float>(static_cast<uint32_t>(bits));
  if (dtype == DType::kFloat64) return std::bit_cast<double>(bits);
  if (dtype.is_packed()) return Scalar::load(dtype, &bits).as<double>();
  const auto half = static_cast<uint16_t>(bits);
  return dtype == DType::kFloat16 ? from_float16_bits(half) : from_bfloat16_bits(half);
}

inline Bits from_double(DType dtype, double value) {
  if (dtype == DType::kFloat32) return std::bit_cast<uint32_t>(static_cast<float>(value));
  if (dtype == DType::kFloat64) return std::bit_cast<Bits>(value);
  if (dtype.is_packed()) return bits_of(value, dtype);
  return dtype == DType::kFloat16 ? to_float16_bits(value) : to_bfloat16_bits(value);
}

// For a signed dtype.
inline int64_t to_signed(DType dtype, Bits bits) {
  const int spare = 64 - dtype.bits();
  return static_cast<int64_t>(bits << spare) >> spare;
}

// `operand` is the dtype of the last operand. Operands that `op` does not take are ignored.
Bits apply(ScalarOp op, DType operand, DType result, Bits a, Bits b = 0, Bits c = 0);

}  // namespace plait::loops
