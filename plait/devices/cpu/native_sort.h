// Sorts contiguous lines of 32-bit or 64-bit numbers, in the order that `argsort` defines.
#pragma once

#include <cstddef>
#include <cstdint>

#include "plait/core/dtype.h"

namespace plait::cpu::native {

struct Sorting {
  size_t workspace_bytes() const;
  void run(const void* values, void* result, std::byte* workspace) const;

  DType dtype;
  bool descending;
  bool gives_positions;  // As `int64`. Otherwise the result is the values themselves.
  int64_t lines, length;
  int threads;
};

}  // namespace plait::cpu::native
