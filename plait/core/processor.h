// What scheduling needs to know of the processor behind a device.
#pragma once

#include <array>
#include <cstdint>
#include <optional>

namespace plait {

// A processor that runs workgroups of threads.
struct Gpu {
  int most_threads = 128;          // Of a workgroup. A power of two.
  int64_t group_bytes = 16 << 10;  // Of the memory that a workgroup's threads share.
  // These two only guide choices: no result depends on their being true.
  int subgroup_threads = 32;
  int64_t busy_threads = 1 << 16;  // About how many it takes to keep the processor busy.
  // It is a CPU, whose vector lanes stand for threads. Starting a thread and passing a barrier are
  // then dear, a workgroup's memory is no faster than any other, and a load is cheap only where all
  // threads of a subgroup have one address.
  bool emulated = false;
  bool float64 = true;
  // The rows, columns and terms of a cooperative product of `float16` into `float32`, or zeros.
  std::array<int, 3> matrix{};
  bool matrix_bfloat16 = false;  // Such a product also takes `bfloat16`.
};

// What a device may do to multiply faster. One that has no such thing keeps the full precision.
enum class Precision : uint8_t {
  kFull,
  kTf32,  // Products and convolutions may round `float32` operands to 11 significant bits.
};

struct Processor {
  // The width of a vector register. With 0 and no `gpu`, generated kernels stay portable.
  int vector_bytes = 0;
  int vector_registers = 16;
  int64_t cache_bytes = 256 << 10;  // Of the largest cache that a core has to itself.
  std::optional<Gpu> gpu{};
};

}  // namespace plait
