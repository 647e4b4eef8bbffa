// Whether linear equations and inequalities have a solution in integers.
#pragma once

#include <cstdint>
#include <vector>

namespace plait {

// The constant, and then each variable's coefficient.
using LinearRow = std::vector<int64_t>;

// All rows are equally long.
struct LinearSystem {
  std::vector<LinearRow> zero;
  std::vector<LinearRow> nonnegative;
};

enum class Solvable : uint8_t { kNo, kYes, kUnknown };

// Each of these takes the work that it does from `budget`, and gives up when that is spent.

// Eliminates one variable after another. The work depends on the number of variables, and hardly on
// their ranges.
Solvable solve_by_elimination(LinearSystem system, int64_t& budget);

// Narrows the variables' ranges and halves them. It needs them bounded, but copes with many.
Solvable solve_by_bisection(const LinearSystem& system, int64_t& budget);

}  // namespace plait
