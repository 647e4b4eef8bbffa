#include "plait/passes/fuse_demands.h"

#include <algorithm>
#include <iterator>

namespace plait::passes::fusion {
namespace {

// The variables of all the loops around the demand.
std::vector<Dim> loops_around(const Kernel& kernel, const Demand& demand) {
  std::vector<Dim> loops = demand.loops;
  std::ranges::copy_if(kernel.variables, std::back_inserter(loops),
                       [](const Dim& variable) { return !variable.is_static(); });
  return loops;
}

}  // namespace

double extent_of(const Dim& variable) { return variable.atom()->left.estimate(); }

bool mentions(const Index& index, const Dim& variable) {
  return std::ranges::any_of(index, [&](const Dim& dim) { return dim.contains(variable); });
}

Ints axes_used(const Kernel& kernel, const Index& index) {
  Ints axes;
  for (int axis = 0; axis < kernel.variables.rank(); ++axis) {
    if (mentions(index, kernel.variables[axis])) axes.push_back(axis);
  }
  return axes;
}

Ints loop_order(const Kernel& kernel, const std::optional<Ints>& row_axes) {
  Ints order = Ints::range(0, kernel.variables.rank());
  if (row_axes)
    std::ranges::stable_partition(order, [&](int64_t axis) { return row_axes->contains(axis); });
  return order;
}

bool is_per_row(const Demand& demand) {
  return !demand.pinned && std::ranges::none_of(demand.loops, [&](const Dim& loop) {
    return mentions(demand.index, loop);
  });
}

void hoist(const Demand& demand, std::vector<Dim>& loops) {
  while (!demand.pinned && !loops.empty() && !mentions(demand.index, loops.back())) {
    loops.pop_back();
  }
}

double count_evaluations(const Kernel& kernel, const Demand& demand,
                         const std::optional<Ints>& row_axes) {
  std::vector<Dim> loops;
  for (const int64_t axis : loop_order(kernel, row_axes)) {
    // A reduction that is computed once a row stands outside the loops along the row.
    const Dim& variable = kernel.variables[axis];
    if (!variable.is_static() && (demand.loops.empty() || !row_axes || row_axes->contains(axis)))
      loops.push_back(variable);
  }
  loops.insert(loops.end(), demand.loops.begin(), demand.loops.end());
  hoist(demand, loops);
  double count = demand.share;
  for (const Dim& loop : loops) count *= extent_of(loop);
  return count;
}

bool exceeds(double evaluations, const Node& node) {
  return evaluations > 1.01 * std::max(node.output()->shape().numel().estimate(), 1.0);
}

bool is_per_entry(const Kernel& kernel, const Demand& demand) {
  return demand.in_segment || kernel.scatters;
}

bool is_picked_unknown_times(const Kernel& kernel, const Demand& demand) {
  const std::vector<Dim> loops = loops_around(kernel, demand);
  const auto is_named = [](const Dim& variable) { return !variable.atom()->left.is_static(); };
  bool picked = false, named = false, repeats = false;
  for (const Dim& dim : demand.index) {
    for (const Dim& symbol : dim.symbols()) {
      if (symbol.atom()->kind != Atom::Kind::kIndex || std::ranges::count(loops, symbol) > 0)
        continue;
      picked = true;
      named = named || is_named(symbol);
    }
  }
  for (const Dim& loop : loops) {
    if (mentions(demand.index, loop)) continue;
    repeats = true;
    named = named || is_named(loop);
  }
  return picked && repeats && named;
}

double share_of_segments(const Kernel& kernel, const Demand& demand, const Access& access) {
  std::vector<Dim> pickers = access.loops;
  for (const Dim& loop : loops_around(kernel, demand)) {
    if (mentions(demand.index, loop)) pickers.push_back(loop);
  }
  double share = 1;
  for (const Dim& loop : pickers) {
    if (!mentions(access.index, loop)) share /= std::max(extent_of(loop), 1.0);
  }
  return share;
}

}  // namespace plait::passes::fusion
