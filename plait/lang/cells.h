// A loop that touches only its own index is a function of a few elements. Each element that a turn
// names is a *cell*.
#pragma once

#include <compare>
#include <map>
#include <optional>
#include <span>
#include <vector>

#include "plait/graph/lang/binding.h"
#include "plait/graph/tensor.h"

namespace plait::lang {

// Says for each axis of an array where its index comes from: a constant, or as `~k`, axis k of a
// loop or of a result.
using Pattern = std::vector<int64_t>;

struct Cell {
  friend auto operator<=>(const Cell&, const Cell&) = default;

  int array;  // The first of those that show the same elements.
  Pattern pattern;
};

// A stage in which every access is in range, and the turns write each element of an array once, if
// at all. Serial code counts as a loop with no axes.
struct OwnTurns {
  std::vector<Cell> accesses;      // Of operands, in the order of `walk`.
  std::map<int, Pattern> written;  // By array: that of one of its cells.
};
std::optional<OwnTurns> find_own_turns(const BoundCode& stage, std::span<const Tensor> memory);

bool accesses_operand(const BoundCode& stage, const Instruction& instruction);

// The new elements of one array. The last function of `code` takes the index along each of `axes`,
// then `sizes`, and then `cells`, whose patterns are over the array's axes.
struct ElementFormula {
  CodePtr code;
  Ints axes{};
  Shape sizes{};
  std::vector<Cell> cells{};
};
// Null if `lower_function` could not take it, or would repeat a loop for each entry of a vector.
std::optional<ElementFormula> formula_of(const BoundCode& stage, const OwnTurns& turns, int array);

}  // namespace plait::lang
