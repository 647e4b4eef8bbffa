// How a contraction is cut where each column has elements of its own, or shares them with a few
// neighbours, its *group*.
//
// Lanes run along the columns. A tile is one vector of them at several neighbouring places of a
// *line*, which is the rows' last axis.
#pragma once

#include <unordered_map>

#include "plait/codegen/tiles/hooks.h"
#include "plait/graph/tiling.h"

namespace plait::codegen {

// Values for some of a contraction's variables.
class Point {
 public:
  // A static variable, which stands for an axis of extent 1, takes no value.
  Point with(const Index& variables, const Index& values) const;
  // `index`, which is in the variables, at this point.
  Index operator()(const Index& index) const;

 private:
  std::unordered_map<Dim, Dim> values_;
};

struct DepthwisePlan {
  // `dtype` is that of the arithmetic. The columns and a group's extents must be static.
  DepthwisePlan(const Anchored& anchored, const Contraction& given, const Processor& device,
                DType dtype);

  const Contraction& contraction;
  int inner;    // The elements of a group, which are the depth's last axis.
  int sharers;  // The columns of a group.
  Dim columns, depth;

  // Its vectors may be narrower than the device's, so that no lane needs a mask.
  Processor processor;
  Dim vectors;

  // The variables that pick a line and a place in it, and likewise in the window. `place` and `tap`
  // may be 0.
  Index lines, outer_taps;
  Dim place, tap;
  // Of the left operand along the line, or -1. A position there gains these with each of the two.
  int64_t axis = -1;
  int64_t stride = 1, dilation = 1;

  int places = 1;  // Of a tile. Those of a line's last tile may lie past its end.
  int chunk = 1;   // The taps whose weights are in registers together.
  Dim tiles;       // Of a line.

  // The left operand's groups lie side by side in an input, so tiles load them from there.
  bool in_place = false;
};

}  // namespace plait::codegen
