// What scheduling needs to know of the processor behind a device.
#pragma once

#include <cstdint>

namespace plait {

struct Processor {
  // The width of a vector register. With 0, generated kernels stay at the portable level.
  int vector_bytes = 0;
  int vector_registers = 16;
  // Of the two caches for data that are nearest to a core.
  int64_t first_cache_bytes = 32 << 10;
  int64_t second_cache_bytes = 256 << 10;
};

}  // namespace plait
