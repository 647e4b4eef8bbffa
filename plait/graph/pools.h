// The pools of sparse fields, on a device that cannot commit memory page by page.
//
// A pool has a row for every slot that there can be, and the slots in use are the first. Code asks
// how many rows it has been given (`lang::Array::is_pool`), and fails if it needs another. So a run
// gives it only the first rows, and the next run more if half of those are in use. The pools of a
// level get the same number. Where nothing tells their level, those with as many rows in all do.
#pragma once

#include <cstdint>
#include <functional>
#include <span>
#include <vector>

#include "plait/core/device_reservation.h"
#include "plait/graph/tensor.h"

namespace plait {

// What the pools of a level take together at first.
inline constexpr int64_t kFirstPoolBytes = int64_t{256} << 20;

// Tells pools on a device that they are all those of one level, since a kernel may take only some.
void note_level(std::span<const Tensor> pools);

// The rows that one run gets. While it lives, no other thread can use or move them.
class PoolRows {
 public:
  // Each pool is contiguous, and may lie anywhere. `memory` is where the run is to take them.
  PoolRows(std::vector<Tensor> pools, const DeviceMemory& memory, bool is_written);

  // An alias of the first rows of a pool.
  Tensor operator[](size_t pool) const;
  // After a run that failed for want of memory. It makes room for the next, if it can.
  void note_exhaustion();

 private:
  struct Level {
    std::vector<Tensor> pools{};
    int64_t rows = 0;
    int64_t most = 0;  // That one allocation can hold.
  };

  static bool grow_if_crowded(Level& level);

  std::vector<Tensor> pools_;
  std::vector<DeviceReservation::Lock> locks_;
  std::vector<Level> levels_;
  std::vector<size_t> level_of_;  // By pool.
};

// Calls `run`, and again for as long as it exhausts a pool that then grows.
void repeat_while_pools_grow(const std::function<void()>& run);

}  // namespace plait
