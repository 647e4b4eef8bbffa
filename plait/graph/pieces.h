// The elements that a tensor shows, as algebra.
//
// A view of one tensor is one *piece*: an index into a base, in terms of the view's own index,
// which is `index_over(shape, "i")`. A base is memory, or else it joins parts, each of which is a
// piece again, with conditions that say which of the indices it serves. Views only ever compose a
// piece with one more map. A question then expands the joins, and goes to the constraint solver
// piece by piece.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "plait/core/shape.h"
#include "plait/graph/boxes.h"

namespace plait {

struct Base;
struct Value;

struct Piece {
  // The whole of `base`, in its own shape.
  static Piece all_of(const Base& base);

  // Adds the condition that `position` lies in [0, extent).
  void require_within(const Dim& position, const Dim& extent);
  // What the conditions say of single symbols.
  Ranges ranges() const;

  const Base* base = nullptr;
  Index index{};
  // The conditions. Equations define further loop variables, which stand for parts of an index that
  // would be too long to write out.
  std::vector<Dim> zero{};
  std::vector<Dim> nonnegative{};
  int64_t width = 1;  // How many of the base's elements each of the view's takes, from `index` on.
  bool possible = true;  // False if the conditions are known not to hold.
  // If false, the view's elements are among those that the piece gives, but which is where is lost.
  bool exact = true;
};

struct Base {
  // Its elements are bytes, and an index into it is an address.
  static const Base& host_memory();

  // `step` says which indices the part serves, and which element of the `part`, of `part_shape`,
  // each of them shows. `name` is as for `compose`.
  void add_part(const Piece& step, const Piece& part, const Shape& part_shape,
                const std::string& name);

  Shape shape;
  const Value* value = nullptr;  // In a graph.
  bool joins = false;
  std::vector<Piece> parts{};
  std::vector<Box> domains{};  // Around the indices that each part serves.
};

// The piece of a view that shows `outer` of a tensor of `shape`, which itself is `inner`. Any new
// loop variable's name starts with `name`, which nothing else that went into the two may have been
// given.
Piece compose(const Piece& outer, const Piece& inner, const Shape& shape, const std::string& name);

// A piece whose base is memory.
struct Area : Piece {
  Dim position;  // In row-major order.
  Box box;       // Around the index, and then around the position.
};

// All that a tensor shows.
struct ViewFootprint {
  // Expands the joins under `piece`, in time that is linear in their number however they nest.
  ViewFootprint(const Piece& piece, Shape shape);

  Shape shape;
  std::vector<Area> areas;  // Those of one base stand together.
};

// These two are false only when proved.
bool may_share(const Area& a, const Area& b);
bool may_share(const ViewFootprint& a, const ViewFootprint& b);
// Whether two indices may show one element. False only when proved.
bool may_repeat(const ViewFootprint& footprint);
// Whether each index shows the same element in both, whose shapes are equal. True only when proved.
bool are_identical(const ViewFootprint& a, const ViewFootprint& b);

}  // namespace plait
