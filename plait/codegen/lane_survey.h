// What a loop's body does, as far as it bears on whether and how to run the loop in lanes.
#pragma once

#include <cstdint>
#include <vector>

#include "plait/codegen/variation.h"
#include "plait/graph/loops/kernel.h"

namespace plait::codegen {

class Survey {
 public:
  // A local from outside the loop that it accumulates into.
  struct Total {
    loops::Register local;
    loops::ScalarOp op;
  };

  Survey(const loops::Kernel& kernel, const loops::Instruction& loop);

  // How many registers to run side by side. Each step of a reduction or of a polynomial waits for
  // the one before, which leaves the processor idle unless the body has other work.
  int chains() const;
  // The same along a row. Each pass walks the segment's entries again, so it takes as many totals
  // as leave the processor some registers for the terms.
  int row_chains() const;
  // The same in a user's kernel, where each turn of an inner loop waits for the one before.
  int users_chains() const;
  // Whether the stack has room for each lane's copies of the private buffers.
  bool private_fits(int lanes) const;

  Variation variation;
  bool possible = true;
  bool accumulates = false;
  // The loop runs along rows that data picks, or around a segment. Rows are short, so its end
  // matters.
  bool along_row = false;
  int term_bytes = 0;
  // In instructions: the whole body, and the longest body of a loop within.
  int length = 0, inner_length = 0;
  int functions = 0;
  int widest = 1;
  std::vector<Total> totals;

 private:
  void find_totals(const loops::Instruction& loop);
  void check_effects(const loops::Kernel& kernel, const loops::Instruction& loop);

  int64_t private_bytes_ = 0;
  bool moves_lanes_singly_ = false;  // It has atomics, or loads from where data says.
};

}  // namespace plait::codegen
