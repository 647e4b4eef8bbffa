// Seeded data for the operands of a case.
#pragma once

#include <cstdint>
#include <functional>
#include <vector>

#include "plait/graph/tensor.h"

namespace plait::conformance {

// Gives the same numbers with every standard library, which `<random>`'s distributions do not.
class Random {
 public:
  explicit Random(uint64_t seed) : state_(seed) {}

  uint64_t bits();
  // Both ends are included.
  int64_t between(int64_t low, int64_t high);
  double real(double low, double high);
  bool one_in(int64_t count) { return between(1, count) == 1; }
  template <typename T>
  T pick(const std::vector<T>& choices) {
    return choices[between(0, std::ssize(choices) - 1)];
  }

 private:
  uint64_t state_;
};

// Fills a tensor of a static shape. `sizes` are those of the run.
using Samples = std::function<void(const Tensor& tensor, const Sizes& sizes, Random& random)>;

// Zeros, ones, the ends of the range and their neighbours, halves, infinities and NaN. No float is
// subnormal in the dtype's arithmetic, since a device may flush those.
std::vector<Scalar> special_values(DType dtype);

// The special values, then numbers of every magnitude. The operands at positions 0 and 1 of one op
// start with every pair.
Samples special(int position = 0);
// Floats in [low, high). Other dtypes get all their values.
Samples uniform(double low = -1, double high = 1);
// Whole numbers from `low` to `high`, on which floats can compute exactly.
Samples whole(int64_t low, int64_t high);
// As `uniform`, but one float in `period` is NaN or infinite.
Samples sometimes_not_finite(int64_t period);
// Valid for an axis of `extent`, with negative ones if the dtype has them.
Samples indices_into(const Dim& extent);
// These values, over and over.
Samples repeated(std::vector<Scalar> values);

}  // namespace plait::conformance
