// Bounds on indices, for all sizes that have no more bits than some given ones.
#pragma once

#include <cstdint>
#include <span>

#include "plait/core/dim.h"

namespace plait::codegen::gpu {

// In floats, so that nothing overflows. They are exact wherever 32 bits are in question.
struct Range {
  bool fits(int bits) const;

  double low = 0, high = 0;
};

class Ranges {
 public:
  explicit Ranges(std::span<const int64_t> sizes);

  Range of(const Dim& dim) const;
  bool is_nonnegative(const Dim& dim) const;

 private:
  Range of(const Atom& atom) const;

  std::map<std::string, Range, std::less<>> sizes_;
};

}  // namespace plait::codegen::gpu
