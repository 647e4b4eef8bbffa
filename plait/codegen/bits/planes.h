// Integers as circuits. A *plane* is one bit of an integer, in all lanes.
#pragma once

#include <cstdint>
#include <map>
#include <span>
#include <vector>

#include "plait/codegen/bits/gates.h"

namespace plait::codegen::bits {

__extension__ using Wide = __int128;

// The values that an integer may have, both ends included.
struct Range {
  static Range of(DType dtype);

  bool lies_within(Range other) const { return other.low <= low && high <= other.high; }
  // The planes that hold it. The last is the sign, if `low` is negative.
  int width() const;

  Wide low = 0, high = 0;
};

// No index reaches this far.
inline constexpr Wide kFarthest = (Wide{1} << 62) + (Wide{1} << 60);

Range range_of(const Dim& dim);
Range hull(Range a, Range b);
// What `op` gives on integers of `dtype` before it wraps, or more.
Range range_of(ScalarOp op, DType dtype, std::span<const Range> operands);

using Planes = std::vector<Gate>;  // The lowest first.

// A weighted sum of gates, modulo 2^64. Adding to one builds no circuit, so a whole chain of
// additions becomes one tree of adders, when its planes are needed.
struct Sum {
  static Sum of(const Planes& planes, bool is_signed);

  void add(Gate gate, uint64_t weight);
  void add(const Sum& other, uint64_t factor);
  // The same modulo 2^bits, with each weight as near to 0 as can be.
  Sum reduced(int bits) const;
  // With signed weights.
  Range range() const;

  std::map<Gate, uint64_t> weights{};  // No gate is a complement.
  uint64_t constant = 0;
};

Planes planes_of(Gates& gates, const Sum& sum, int count);

// The operands of these have equally many planes.
Gate are_equal(Gates& gates, const Planes& a, const Planes& b);
Gate is_less(Gates& gates, const Planes& a, const Planes& b, bool is_signed);

// Of unsigned integers. Neither result means anything where the divisor is 0.
struct Quotient {
  Planes quotient, remainder;
};
Quotient divide(Gates& gates, const Planes& dividend, const Planes& divisor);

}  // namespace plait::codegen::bits
