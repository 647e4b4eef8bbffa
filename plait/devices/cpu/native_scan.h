// Kernels that run a sum along one line: each block is summed, and then written from its offset.
#pragma once

#include <cstdint>

#include "plait/core/dtype.h"

namespace plait::cpu::native {

// The running sum of integers or bools, which wraps, as the integers of `result_dtype`. Those have
// 64 bits, or 32 as the terms do. If the two dtypes are one, `result` may be `terms`.
void running_sum(const void* terms, DType dtype, int64_t count, void* result, DType result_dtype,
                 int threads);

// Writes each position in `counts` as often as its count says, cut to `size` or padded with
// `count`. A negative count is taken as 0.
void repetitions(const void* counts, DType dtype, int64_t count, int64_t* result, int64_t size,
                 int threads);

}  // namespace plait::cpu::native
