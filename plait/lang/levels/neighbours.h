// Which accesses in a loop over cells are at a constant offset from the turn's own cell.
#pragma once

#include <compare>
#include <cstdint>
#include <functional>
#include <optional>
#include <unordered_map>
#include <vector>

#include "plait/lang/rewriting.h"

namespace plait::lang::levels {

// An index is the loop's variable for that axis plus `by`, and if it `wraps`, modulo the extent.
struct Shift {
  friend auto operator<=>(const Shift&, const Shift&) = default;

  int64_t by = 0;
  bool wraps = false;
};
using Shifts = std::vector<Shift>;

class Neighbours {
 public:
  // `loop` stands in the code. Its variables, less `origin`, keep within `shape`, but for the axes
  // where that is 0. Shifts count from those differences.
  Neighbours(const Code& code, const Instruction& loop, Ints shape, Ints origin);

  // For the leading indices, if there is one for each axis of the loop.
  std::optional<Shifts> shifts_of(const Instruction& access) const;

 private:
  std::optional<Shift> shift_of(int value, size_t axis, int depth) const;

  const Code& code_;
  const Constants constants_;
  std::vector<int> variables_;
  Ints shape_, origin_;
  std::unordered_map<int, Instruction> arithmetic_;  // By result.
};

// Unrolls the short loops within `body` that hold an access which `matters`, as one over a
// neighbourhood does, so that their offsets become constants. Gives whether there was one.
bool unroll_neighbourhoods(Code& code, Block& body, const Constants& constants,
                           const std::function<bool(const Instruction&)>& matters);

}  // namespace plait::lang::levels
