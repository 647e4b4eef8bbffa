// Elements in memory, as the `Bits` that the loop IR's arithmetic takes.
#pragma once

#include <cstddef>
#include <cstdint>
#include <cstring>

#include "plait/graph/loops/arithmetic.h"

namespace plait::reference {

using loops::apply;
using loops::Bits;
using loops::bits_of;
using loops::from_double;
using loops::to_double;
using loops::to_signed;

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

}  // namespace plait::reference
