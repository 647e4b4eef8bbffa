#include "plait/graph/pieces.h"

#include <algorithm>
#include <functional>
#include <optional>
#include <unordered_map>
#include <unordered_set>
#include <utility>

#include "plait/core/constraints.h"
#include "plait/core/error.h"

namespace plait {
namespace {

// An expression may double in length with each view. One that outgrows this gets variables for its
// parts, so that a piece grows by addition alone.
constexpr int kLongestExpression = 40;
constexpr size_t kMostConditions = 96;
// Joins that share parts can have exponentially many pieces. The first visit to each is free.
constexpr int64_t kMostRevisits = 10'000;
// Of pairs of pieces that the solver is asked about, beyond a few for each piece.
constexpr int64_t kMostPairs = 20'000;

int longest_expression(const Piece& piece) {
  int longest = 0;
  for (const auto* list : {&piece.zero, &piece.nonnegative}) {
    for (const Dim& dim : *list) longest = std::max(longest, dim.weight());
  }
  for (const Dim& dim : piece.index) longest = std::max(longest, dim.weight());
  return longest;
}

void require_nonnegative(Piece& piece, const Dim& value) {
  if (provably_at_most(0, value)) return;
  if (provably_at_most(value, -1)) piece.possible = false;
  for (Dim& known : piece.nonnegative) {
    const Dim slack = value - known;
    if (!slack.is_static()) continue;
    if (slack < 0) known = value;
    return;
  }
  piece.nonnegative.push_back(value);
}

// `inner`, a piece of a tensor of `shape`, at `outer`'s index and under the conditions of both.
Piece substitute(const Piece& outer, const Piece& inner, const Shape& shape) {
  const Index variables = index_over(shape, "i");
  const auto replace = [&](const Dim& atom) -> std::optional<Dim> {
    const auto found = std::ranges::find(variables, atom);
    if (found == variables.end()) return std::nullopt;
    return outer.index[found - variables.begin()];
  };
  Piece piece = outer;
  piece.base = inner.base;
  piece.index = inner.index.substitute(replace);
  piece.width = inner.width;
  piece.exact = outer.exact && inner.exact;
  for (const Dim& value : inner.zero) piece.zero.push_back(value.substitute(replace));
  for (const Dim& value : inner.nonnegative) require_nonnegative(piece, value.substitute(replace));
  return piece;
}

Piece anywhere_in(const Base* base, const Shape& shape, const std::string& name) {
  return {.base = base, .index = index_over(shape, name + '_'), .exact = false};
}

// `outer`, with a new variable for each axis of its index.
Piece with_named_index(Piece outer, const Shape& shape, const std::string& name) {
  const Index variables = index_over(shape, name + '_');
  for (size_t axis = 0; axis < shape.size(); ++axis) {
    if (outer.index[axis].is_static()) continue;
    outer.zero.push_back(variables[axis] - outer.index[axis]);
    outer.index[axis] = variables[axis];
  }
  return outer;
}

Box box_around(const Index& index, const Ranges& ranges) {
  Box box;
  for (const Dim& position : index) box.push_back(ranges.of(position));
  return box;
}

Area area_of(Piece piece) {
  const Shape& shape = piece.base->shape;
  Area area = {std::move(piece), 0, {}};
  const Ranges ranges = area.ranges();
  area.box = box_around(area.index, ranges);
  try {
    area.position = flatten_index(area.index, shape);
  } catch (const Error&) {
    area.position = Dim::index("position", shape.numel());
    area.exact = false;
  }
  area.box.push_back(ranges.of(area.position));
  for (Range& range : area.box)
    range.high = std::min(range.high + area.width - 1, Range::kUnbounded);
  return area;
}

void assume(Constraints& constraints, const Area& area, int side) {
  for (const Dim& value : area.zero) constraints.require_equal({value, side}, {0});
  for (const Dim& value : area.nonnegative) constraints.require_at_most({0}, {value, side});
  // That x[:, 1] is within x tells something of x's named dimensions.
  const Shape& shape = area.base->shape;
  for (size_t axis = 0; !shape.is_static() && axis < shape.size(); ++axis) {
    constraints.require_at_most({0}, {area.index[axis], side});
    constraints.require_at_most({area.index[axis], side}, {shape[axis]}, 1);
  }
}

// That `a` on side 0 and `b` on side 1 are at one element.
void require_meeting(Constraints& constraints, const Area& a, const Area& b) {
  assume(constraints, a, 0);
  assume(constraints, b, 1);
  if (a.width == 1 && b.width == 1) {
    constraints.require_equal({a.position, 0}, {b.position, 1});
  } else {
    constraints.require_at_most({a.position, 0}, {b.position, 1}, 1 - b.width);
    constraints.require_at_most({b.position, 1}, {a.position, 0}, 1 - a.width);
  }
  // Positions say it all, but with named dimensions only in products, which say less to the solver.
  for (size_t axis = 0; !a.base->shape.is_static() && axis < a.index.size(); ++axis)
    constraints.require_equal({a.index[axis], 0}, {b.index[axis], 1});
}

bool may_repeat(const Area& area, const Shape& shape) {
  const Index variables = index_over(shape, "i");
  // Of two indices that differ, there is a first axis on which they do.
  Constraints agreeing;
  require_meeting(agreeing, area, area);
  for (const Dim& variable : variables) {
    if (variable.is_static()) continue;
    Constraints differing = agreeing;
    differing.require_at_most({variable, 0}, {variable, 1}, 1);
    if (differing.may_hold()) return true;
    agreeing.require_equal({variable, 0}, {variable, 1});
  }
  return false;
}

bool have_one_form(const Area& a, const Area& b) {
  return a.exact && b.exact && a.base == b.base && a.width == b.width && a.position == b.position &&
         a.zero == b.zero && a.nonnegative == b.nonnegative;
}

// Whether the two show the same element at every index that both serve.
bool agree(const Area& a, const Area& b, const Index& variables) {
  if (have_one_form(a, b)) return true;
  Constraints both;
  for (const Dim& variable : variables) both.require_equal({variable, 0}, {variable, 1});
  assume(both, a, 0);
  assume(both, b, 1);
  if (a.base != b.base || !a.exact || !b.exact) return !both.may_hold();
  if (a.zero.empty() && b.zero.empty() && a.position == b.position) return true;
  Constraints below = both;
  below.require_at_most({a.position, 0}, {b.position, 1}, 1);
  both.require_at_most({b.position, 1}, {a.position, 0}, 1);
  return !below.may_hold() && !both.may_hold();
}

// The areas so far, for finding one that may share an element with another.
class AreaIndex {
 public:
  void add(const Area& area) {
    Entry& entry = by_base_[area.base];
    entry.boxes.add(area.box);
    entry.areas.push_back(&area);
    pairs_ += 4;
  }

  bool may_share_with(const Area& area) {
    const Entry& entry = by_base_[area.base];
    pairs_ += 4;
    return entry.boxes.any_meeting(area.box, [&](size_t number) {
      return --pairs_ < 0 || may_share(*entry.areas[number], area);
    });
  }

 private:
  struct Entry {
    BoxIndex boxes;
    std::vector<const Area*> areas;
  };

  std::unordered_map<const Base*, Entry> by_base_;
  int64_t pairs_ = kMostPairs;
};

}  // namespace

Piece Piece::all_of(const Base& base) { return {&base, index_over(base.shape, "i")}; }

void Piece::require_within(const Dim& position, const Dim& extent) {
  require_nonnegative(*this, position);
  require_nonnegative(*this, extent - 1 - position);
}

Ranges Piece::ranges() const {
  Ranges ranges;
  for (const Dim& value : nonnegative) ranges.assume_nonnegative(value);
  return ranges;
}

const Base& Base::host_memory() {
  static const Base& memory = *new Base{{Range::kUnbounded}};
  return memory;
}

void Base::add_part(const Piece& step, const Piece& part, const Shape& part_shape,
                    const std::string& name) {
  if (part_shape.numel() == 0) return;
  parts.push_back(compose(step, part, part_shape, name));
  domains.push_back(box_around(index_over(shape, "i"), step.ranges()));
}

Piece compose(const Piece& outer, const Piece& inner, const Shape& shape, const std::string& name) {
  if (!outer.possible || !inner.possible) return {.possible = false};
  const auto conditions = [](const Piece& piece) {
    return piece.zero.size() + piece.nonnegative.size();
  };
  if (conditions(outer) + conditions(inner) <= kMostConditions) {
    for (const bool named : {false, true}) {
      try {
        Piece piece =
            substitute(named ? with_named_index(outer, shape, name) : outer, inner, shape);
        const int allowed =
            std::max({kLongestExpression, longest_expression(outer), longest_expression(inner)});
        if (named || longest_expression(piece) <= allowed) return piece;
      } catch (const Error&) {
        continue;  // The expression was too long even to write down.
      }
    }
  }
  try {
    return substitute(anywhere_in(nullptr, shape, name), inner, shape);
  } catch (const Error&) {
    Piece piece = anywhere_in(inner.base, inner.base->shape, name);
    piece.width = inner.width;
    return piece;
  }
}

ViewFootprint::ViewFootprint(const Piece& piece, Shape view_shape) : shape(std::move(view_shape)) {
  if (shape.numel() == 0) return;
  std::unordered_set<const Base*> visited, blurred;
  int64_t revisits = kMostRevisits;
  int64_t names = 0;
  for (std::vector<Piece> pending = {piece}; !pending.empty();) {
    Piece outer = std::move(pending.back());
    pending.pop_back();
    if (!outer.possible) continue;
    const Base& base = *outer.base;
    if (!base.joins) {
      areas.push_back(area_of(std::move(outer)));
      continue;
    }
    const bool again = !visited.insert(&base).second;
    if (again && revisits < 0) {
      // One piece for all of the join stands for this visit and any later one.
      if (!blurred.insert(&base).second) continue;
      outer = anywhere_in(&base, base.shape, 'e' + std::to_string(names++));
    }
    const Box box = box_around(outer.index, outer.ranges());
    for (size_t k = base.parts.size(); k-- > 0;) {
      if (!boxes_meet(box, base.domains[k])) continue;
      revisits -= again ? 1 : 0;
      pending.push_back(compose(outer, base.parts[k], base.shape, 'e' + std::to_string(names++)));
    }
  }
  std::ranges::stable_sort(areas, std::less(), [](const Area& area) { return area.base->value; });
}

bool may_share(const Area& a, const Area& b) {
  if (a.base != b.base || !boxes_meet(a.box, b.box)) return false;
  const auto unconditional = [](const Area& area) { return area.nonnegative.empty(); };
  if (unconditional(a) && unconditional(b) && have_one_form(a, b)) return true;
  Constraints constraints;
  require_meeting(constraints, a, b);
  return constraints.may_hold();
}

bool may_share(const ViewFootprint& a, const ViewFootprint& b) {
  AreaIndex index;
  for (const Area& area : a.areas) index.add(area);
  return std::ranges::any_of(b.areas, [&](const Area& area) { return index.may_share_with(area); });
}

bool may_repeat(const ViewFootprint& footprint) {
  AreaIndex earlier;
  for (const Area& area : footprint.areas) {
    if (earlier.may_share_with(area) || may_repeat(area, footprint.shape)) return true;
    earlier.add(area);
  }
  return false;
}

bool are_identical(const ViewFootprint& a, const ViewFootprint& b) {
  if (std::ranges::equal(a.areas, b.areas, have_one_form)) return true;
  const Index variables = index_over(a.shape, "i");
  // One more axis, since an index needs one and the rank may be 0.
  const auto domain = [&](const Area& area) {
    return box_around(variables.append({0}), area.ranges());
  };
  BoxIndex domains;
  for (const Area& area : a.areas) domains.add(domain(area));
  auto pairs = kMostPairs + 4 * static_cast<int64_t>(a.areas.size() + b.areas.size());
  return std::ranges::none_of(b.areas, [&](const Area& area) {
    return domains.any_meeting(domain(area), [&](size_t number) {
      return --pairs < 0 || !agree(a.areas[number], area, variables);
    });
  });
}

}  // namespace plait
