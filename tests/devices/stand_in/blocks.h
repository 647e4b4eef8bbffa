// Runs a block's threads as fibers.
//
// Each thread runs until it must wait, and each warp as far as it can before the next starts, in an
// order that differs between blocks. So code that lacks a barrier, or counts on a warp's threads
// going in step, reads what has not been written.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <span>

namespace stand_in {

inline constexpr int kWarp = 32;

// What a kernel that was built for the host exports. `prelude.h` has the other side.
struct Kernel {
  void (*entry)(const uint64_t* words);
  const char* parameters;  // For each, 'p' if it is a pointer.
  unsigned most_threads;
  unsigned *thread_index, *block_index;
  std::byte *shared_begin, *shared_end;
};

void run_grid(const Kernel& kernel, const uint64_t* words, unsigned blocks, unsigned threads);

// The rest is for the thread that is running.

const Kernel& running_kernel();

// One thread's part in what the lanes of a warp do together.
struct Part {
  // Is given each lane's part, or null for one that is not in the mask or has ended.
  using Complete = void (*)(const std::array<Part*, kWarp>& lanes);

  Complete complete;
  uint32_t mask;
  const char* text;  // Lanes meet only if they have the same here, and in the two above.
  void** operands;
};

// Returns when all the lanes in its mask that have not ended have come, and it is complete.
void take_part(Part part);

}  // namespace stand_in
