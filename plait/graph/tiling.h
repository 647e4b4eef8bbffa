// What an op says of itself so that a template can run it in tiles.
//
// An element rule gives each element alone. These ops are fast only if neighbouring elements share
// their loads, so they also name their axes by role. Nothing here depends on a device.
#pragma once

#include <algorithm>
#include <optional>
#include <variant>

#include "plait/core/shape.h"

namespace plait {

// The sum over `depth` of the first operand's element `left` times the second's element `right`,
// plus the third's element `addend`, is the result's element `result`.
struct Contraction {
  // The depth's variables but for the last. For a convolution, they pick a place in the window.
  Index taps() const { return depth.slice(0, depth.rank() - 1); }

  // The batch's variables that `right` holds.
  Index right_batch() const {
    Index held = batch;
    std::erase_if(held, [&](const Dim& variable) {
      return std::ranges::none_of(right, [&](const Dim& dim) { return dim.contains(variable); });
    });
    return held;
  }
  bool is_depthwise() const {
    return std::ranges::any_of(left, [&](const Dim& dim) { return dim.contains(column); });
  }

  // Variables, made by `index_over`. The result has one element for each batch, row and column.
  // `depth` has at least one axis.
  Index batch, rows, depth;
  Dim column;
  // In those variables. `right` holds no row. `left` holds the column only if each column has
  // elements of its own, as in a depthwise convolution.
  Index result, left, right;
  std::optional<Index> addend{};
  // The axes along which `left` may lie outside its operand, where it counts as 0. They hold
  // neither the column nor the last variable of `depth`.
  Ints padded_axes{};
};

// `softmax(query @ key.T * scale + mask) @ value`, of operands in that order, whose leading axes
// broadcast. The mask is optional, and may be `bool`. Where a `bool` after it is false, the scaled
// product counts as 0, whatever it is.
struct Attending {
  static constexpr size_t kFirstMask = 3;
  // A key whose mask lies this far below that of another need not be looked at.
  static constexpr double kVast = 0x1p64;

  double scale = 1;
  bool over_root_features = false;  // The scale is also divided by the root of the features.
  bool causal = false;
  double cap = 0;  // Unless it is 0, the tanh of the scaled product is taken, times this.
};

struct Tiling {
  // Whether it reads each element of an operand at several of its own indices, as windows do.
  bool rereads(size_t operand) const {
    const auto* contraction = std::get_if<Contraction>(&form);
    return contraction != nullptr && operand == 0 && !contraction->taps().is_static();
  }

  std::variant<Contraction, Attending> form;
};

// The extent of a variable that `index_over` made, and those of several.
inline Dim extent_of_variable(const Dim& variable) {
  return variable.is_static() ? Dim(1) : variable.atom()->left;
}

inline Shape extents_of_variables(const Index& variables) {
  Shape extents;
  for (const Dim& variable : variables) extents.push_back(extent_of_variable(variable));
  return extents;
}

}  // namespace plait
