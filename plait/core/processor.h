// What scheduling needs to know of the processor behind a device.
#pragma once

#include <cstdint>

namespace plait {

struct Processor {
  // The width of a vector register. With 0, generated kernels stay at the portable level.
  int vector_bytes = 0;
  int vector_registers = 16;
  int64_t cache_bytes = 256 << 10;  // Of the largest cache that a core has to itself.
};

}  // namespace plait
