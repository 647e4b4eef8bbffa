// An inactive cell holds zeros. So to clear or move a block, it is enough to go as far as each list
// is long, and into the bitmasked cells that are active.
#include <algorithm>
#include <functional>
#include <numeric>

#include "plait/lang/levels/addressing.h"

namespace plait::lang::levels {
namespace {

// Fewer are written sooner than they are asked about.
constexpr double kMostPlainEntries = 1024;

// Whether it has contents for each cell of `node`, in the same block.
bool lies_in(const Store& store, const Node& node) {
  return store.pointer() == node.pointer && store.node->lies_within(node) &&
         store.kind != Store::Kind::kOwners && store.kind != Store::Kind::kCount &&
         store.kind != Store::Kind::kVisits;
}

Ints entries_in(const Store& store, const Node& node) {
  Ints extents = store.node->cells_in(&node);
  extents.insert(extents.end(), store.element.begin(), store.element.end());
  return extents;
}

// `at` counts within the cell `index` of `outer`, and the result within the block.
Integers in_block(const Node& inner, Integers at, const Node& outer, const Integers& index) {
  const Ints cells = inner.cells_in(&outer);
  for (int i = 0, own = 0; i < inner.rank(); ++i) {
    if (outer.axes.contains(inner.axes[i])) at[i] = index[own++] * cells[i] + at[i];
  }
  return at;
}

// The uppermost levels beneath `node` whose activity is worth asking.
std::vector<const Node*> guards_in(const Node& node) {
  std::vector<const Node*> guards;
  for (const Node& level : node.tree->nodes) {
    if (level.kind == Node::Kind::kDense || &level == &node || level.pointer != node.pointer ||
        !level.lies_within(node) ||
        std::ranges::any_of(guards, [&](const Node* above) { return level.lies_within(*above); })) {
      continue;
    }
    if (std::ranges::any_of(node.tree->stores, [&](const Store& store) {
          return lies_in(store, level) && is_vast(entries_in(store, node));
        })) {
      guards.push_back(&level);
    }
  }
  return guards;
}

}  // namespace

double count_cells(const Ints& extents) {
  return std::accumulate(extents.begin(), extents.end(), 1.0, std::multiplies<double>());
}

bool is_vast(const Ints& extents) { return count_cells(extents) > kMostPlainEntries; }

void Addressing::sweep(const Node& node, const Integers& index, const Slot& slot,
                       const Sweep& visit) {
  const std::vector<const Node*> guards = guards_in(node);
  for (const Node* level : guards) {
    std::vector<Pen::Turns> axes = pen_.turns_of(level->cells_in(&node));
    const bool is_list = level->kind == Node::Kind::kDynamic;
    if (is_list) axes.pop_back();
    pen_.for_each(axes, false, [&](Integers at) {
      if (is_list) at.push_back(pen_.constant(0));
      Cell cell{level, in_block(*level, at, node, index)};
      const auto enter = [&] { sweep(*level, cell.index, slot, visit); };
      if (!is_list) return pen_.when(is_marked(cell, slot, *level->entries), enter);
      const Integer length = length_of(cell, slot, *level->entries);
      pen_.for_each({{pen_.constant(0), length}}, false, [&](const Integers& position) {
        cell.index.back() = position[0];
        enter();
      });
    });
  }
  for (const Store& store : node.tree->stores) {
    const auto guards_it = [&](const Node* level) { return store.node->lies_within(*level); };
    if (!lies_in(store, node) || std::ranges::any_of(guards, guards_it)) continue;
    const bool is_parallel = pen_.is_in_parallel() && store.kind != Store::Kind::kTable;
    pen_.for_each(pen_.turns_of(entries_in(store, node)), is_parallel, [&](const Integers& at) {
      visit(store, in_block(*store.node, at, node, index));
    });
  }
}

}  // namespace plait::lang::levels
