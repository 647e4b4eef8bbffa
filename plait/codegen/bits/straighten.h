// Indices, as straight lines along the loop.
//
// A clamp, a remainder or a selection breaks an index into straight *pieces*. An interior
// keeps to one piece, where a comparison has one outcome and an address moves by
// one element a turn. An edge takes the pieces of its word one by one.
#pragma once

#include <functional>
#include <unordered_map>

#include "plait/codegen/bits/values.h"

namespace plait::codegen::bits {

// Whether it is the same all along each piece.
bool is_level(const Value* index);
// Sets the course and the slope of an index from those of its operands.
void find_course(Value& index, const Value& counter);

// Computes indices in one turn, and how many turns on either side they stay straight for.
class Piece {
 public:
  struct Line {
    Number value, slope;  // The slope is an `int64`.
  };

  Piece(Nest& out, Number turn);

  Line follow(const Value* index);
  // It ends at once unless the line has this slope.
  void expect_slope(const Line& line, int64_t slope);

  // As `uint64`.
  Number ahead() const { return ahead_; }
  Number behind() const { return behind_; }

 private:
  Number slope_of(const Value& index, const std::vector<Line>& operands, Number result);
  // `room`, which is unsigned and moves by `slope`, has to stay at least 0.
  void keep(Number room, Number slope);
  void keep_from_wrapping(const Value& index, const Line& line);
  void keep_order(const Line& a, const Line& b, Number gap_if_less, Number gap_if_not);
  void end_unless(Number condition);

  Nest& out_;
  Number turn_, ahead_, behind_;
  std::unordered_map<const Value*, Line> lines_;
};

// Has the interior keep to one piece of an early `index`, which must have its usual slope there.
// Gives that line's value where the counter is 0.
Number straighten(Turns& turns, const Value* index);

// Calls `visit`, within a loop, for each piece of `index` that has some of the `wanted` lanes. It
// gets that line's value in lane 0, and the wanted lanes of the piece. The line has the usual
// slope.
void for_each_piece(Turns& turns, const Value* index, Number wanted,
                    const std::function<void(Number start, Number lanes)>& visit);

// The lanes in which a comparison of indices holds, if that takes no planes.
std::optional<Gate> compare_indices(Turns& turns, Gates& gates, const Value* comparison);
// The same for any course, but slow if it is rough.
Gate truth_by_pieces(Turns& turns, Gates& gates, const Value* comparison);

}  // namespace plait::codegen::bits
