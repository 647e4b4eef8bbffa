// What values an integer may take, wherever it is used and whatever the data.
#pragma once

#include <cstdint>
#include <span>

#include "plait/graph/lang/code.h"

namespace plait::lang {

// It holds every integer dtype, and the sum of any two.
__extension__ using Wide = __int128;

struct Interval {
  // Of an integer dtype, or of `bool`.
  static Interval of(DType dtype);

  bool lies_within(const Interval& other) const { return low >= other.low && high <= other.high; }
  bool is_point() const { return low == high; }

  Wide low = 0, high = 0;  // Both are included.
};

// These do not wrap.
Interval operator+(const Interval& a, const Interval& b);
Interval operator-(const Interval& a, const Interval& b);
Interval operator*(const Interval& a, const Interval& b);

// The result of a `kScalar`, a `kFloorDivide` or a `kFloorModulo` from integers to an integer of
// `dtype`, were it not to wrap.
Interval unwrapped_result(const Instruction& instruction, DType dtype,
                          std::span<const Interval> operands);

}  // namespace plait::lang
