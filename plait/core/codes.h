// The codes of packed dtypes on the host: what they mean, and where they lie in shared words.
#pragma once

#include <cstddef>
#include <cstdint>
#include <span>

#include "plait/core/dtype.h"

namespace plait {

// For any packed dtype. What is not finite gives an integer or a fixed-point dtype 0.
uint32_t encode_number(double value, DType dtype);
// For a packed dtype that is no integer. The value is one of its `arithmetic()`.
double decode_number(uint32_t code, DType dtype);

// In these, the dtype shares words, and positions count elements from the start of `words`, either
// way. The codes lie `stride` elements apart.
void load_codes(DType dtype, const std::byte* words, int64_t first, int64_t stride,
                std::span<uint32_t> codes);
// Other threads may store other elements of the same words meanwhile.
void store_codes(DType dtype, std::byte* words, int64_t first, int64_t stride,
                 std::span<const uint32_t> codes);

// The word that holds the element at `position`.
constexpr int64_t word_of(DType dtype, int64_t position) {
  const int per_word = dtype.per_word();
  return (position < 0 ? position - per_word + 1 : position) / per_word;
}

}  // namespace plait
