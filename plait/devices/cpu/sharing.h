// Decides how many threads a launch is worth, how its tasks are dealt out, and which outputs each
// thread has a copy of.
#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <vector>

#include "plait/core/formula.h"
#include "plait/devices/cpu/copies.h"
#include "plait/devices/cpu/grid.h"
#include "plait/graph/loops/kernel.h"

namespace plait::cpu {

// A chunk is a run of tasks that one thread takes.
struct Shares {
  int64_t first_task(int64_t chunk) const {
    return chunk * (together / chunks) + chunk * (together % chunks) / chunks;
  }

  int64_t tasks = 0;
  int64_t together = 0;  // The tasks that may run at once.
  int64_t work = 0;      // Of a task.
  int64_t chunks = 1;
  int threads = 1;
  std::vector<CopiedOutput> copied;
  // Otherwise each thread has the copies, and timing decides how their floats round.
  bool chunks_have_copies = false;
};

class Sharing {
 public:
  // `symbols` are the kernel's sizes.
  Sharing(const loops::Kernel& kernel, std::span<const Dim> symbols);

  // This also sets those of `sizes` that tell whether an output is contended, and how a grid is
  // cut.
  Shares share(std::span<int64_t> sizes, int threads) const;

 private:
  struct Target {
    CopiedOutput output;
    Formula elements, updates;
    int contended;  // The position of a size, or -1.
  };

  void choose_copies(Shares& shares, std::span<int64_t> sizes) const;

  Formula tasks_, work_;
  std::optional<GridCutter> grid_;
  std::vector<Target> targets_;
  int64_t chunks_per_thread_;
  bool last_task_waits_, uneven_;
};

}  // namespace plait::cpu
