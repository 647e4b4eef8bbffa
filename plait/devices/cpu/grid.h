// Cuts a template's grid into tasks, by a fixed rule on its sizes and the thread count.
#pragma once

#include <array>
#include <cstdint>
#include <span>

#include "plait/core/formula.h"
#include "plait/graph/loops/kernel.h"

namespace plait::cpu {

class GridCutter {
 public:
  // `symbols` are the kernel's sizes.
  GridCutter(const loops::Grid& grid, std::span<const Dim> symbols);

  // Sets the parts among `sizes` to those with which the threads should finish soonest. Gives about
  // how many instructions a task then takes.
  int64_t cut(std::span<int64_t> sizes, int threads) const;

 private:
  struct Axis {
    Formula cells, most_in_part, overhead;
    size_t parts;  // A position among the sizes.
  };

  Formula copies_, cell_work_;
  std::array<Axis, 2> axes_;
};

}  // namespace plait::cpu
