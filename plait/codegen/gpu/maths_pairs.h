// Precision beyond a float's own, from floats of that width. Nothing here needs a fused
// multiply-add: a product is exact because its factors are short, with at most half of a mantissa's
// bits.
#pragma once

#include <cstdint>

#include "plait/codegen/math_forms.h"

namespace plait::codegen::gpu::maths {

using formula::Number;

// The sum of two floats, of which the second is much the smaller.
struct Pair {
  Number high, low;
};

// The bits that a short number has.
inline int short_bits(Number x) { return formula::by_width(x, 12, 26); }

// `x`, rounded toward zero to be short.
inline Number upper_part(Number x) {
  const int dropped = formula::mantissa_bits(x) + 1 - short_bits(x);
  return (x.bits() & -(int64_t{1} << dropped)).bitcast(x.reg.dtype);
}

// The same number, with a high part that is short.
inline Pair shortened(Number x) {
  const Number high = upper_part(x);
  return {high, x - high};
}
inline Pair shortened(Pair x) {
  const auto [high, low] = shortened(x.high);
  return {high, low + x.low};
}

// It is exact if `a` is 0 or the greater in magnitude. Else it is as good as `b` is.
inline Pair ordered_sum(Number a, Number b) {
  const Number high = a + b;
  return {high, b - (high - a)};
}

// Of pairs whose high parts are short.
inline Pair product(Pair a, Pair b) {
  return {a.high * b.high, mul_add(a.low, b.high + b.low, a.high * b.low)};
}

}  // namespace plait::codegen::gpu::maths
