// Bounds in plain integers, which tell most unrelated accesses apart before any algebra is needed.
#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <map>
#include <utility>
#include <vector>

#include "plait/core/dim.h"

namespace plait {

// From `low` to `high`, both included. `kUnbounded` and its negative stand for no bound.
struct Range {
  static constexpr int64_t kUnbounded = int64_t{1} << 61;

  int64_t low = -kUnbounded;
  int64_t high = kUnbounded;
};

// A range on each of some axes.
using Box = std::vector<Range>;

bool boxes_meet(const Box& a, const Box& b);

// What is known of the symbols, beyond their extents.
class Ranges {
 public:
  // Takes in that `value` is not negative, and tells whether ranges say all that this says.
  bool assume_nonnegative(const Dim& value);
  Range of(const Dim& value) const;

 private:
  Range of_atom(const Dim& dim) const;

  std::vector<std::pair<Dim, Range>> known_;
};

// Finds the boxes that meet a given one, without looking at most of the others.
class BoxIndex {
 public:
  // Boxes are numbered from 0 as they are added. All have the same axes, and at least one.
  void add(const Box& box);
  void remove(size_t number);
  // Whether `test` is true of the number of any box that meets `box`.
  bool any_meeting(const Box& box, const std::function<bool(size_t)>& test) const;

 private:
  // By lower bound. Widths in one group are alike, so few that start near a range end before it.
  using Group = std::multimap<int64_t, size_t>;

  struct Axis {
    Range hull = {Range::kUnbounded, -Range::kUnbounded};
    std::map<int, Group> groups;  // By the number of bits in the width.
  };

  struct Entry {
    Box box;
    std::vector<Group::iterator> places;
  };

  std::vector<Axis> axes_;
  std::vector<Entry> entries_;
};

}  // namespace plait
