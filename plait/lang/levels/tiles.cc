#include <algorithm>
#include <utility>

#include "plait/lang/levels/loops.h"

namespace plait::lang::levels {
namespace {

// Where a range cuts a tile, an axis of up to so many cells runs whole, under a condition. Constant
// bounds make far better vector code.
constexpr int64_t kMostMaskedCells = 1024;

}  // namespace

Tiles::Tiles(Addressing& addressing, const Domain& domain, const Tiling& tiling)
    : addressing_(addressing),
      pen_(addressing.pen()),
      domain_(domain),
      node_(domain.node()),
      tiling_(tiling),
      tile_(tiling.tile),
      tiles_(node_.cells_in(node_.pointer)) {
  for (int i = 0; i < node_.rank(); ++i) tiles_[i] /= tile_[i];
}

void Tiles::prepare() {
  if (node_.pointer != nullptr) count_ = addressing_.count_of(*node_.pointer);
  for (const Node* level : {tiling_.tile_mask, tiling_.cell_mask}) {
    if (level != nullptr) masks_[level] = &mask_to_visit(*level);
  }
}

std::vector<Pen::Turns> Tiles::slots() {
  if (!count_) return {};
  return {{pen_.constant(0), *count_}};
}

// As in Taichi, a loop does not visit the cells that it activates.
const Store& Tiles::mask_to_visit(const Node& level) {
  if (!tiling_.grows(level)) return *level.entries;
  pen_.for_each(slots(), true, [&](const Integers& turn) {
    const Slot slot = turn.empty() ? Slot() : turn[0] + 1;
    pen_.for_each(pen_.turns_of(level.entries->block()), true, [&](const Integers& at) {
      const Integer active = pen_.load(addressing_.array_of(*level.entries), with_slot(slot, at));
      const int visits = addressing_.array_of(*level.visits);
      const auto copy = [&] { pen_.store(visits, with_slot(slot, at), active); };
      if (!is_vast(level.entries->block())) return copy();
      pen_.when(!pen_.load(visits, with_slot(slot, at)).equals(active), copy);
    });
  });
  return *level.visits;
}

void Tiles::if_visited(const Node* level, const Integers& at, const Pen::Statements& body) {
  if (level == nullptr) return body();
  pen_.when(addressing_.is_marked(Cell{&node_, at}.above(*level), at_.slot, *masks_.at(level)),
            body);
}

void Tiles::for_box(std::vector<Pen::Turns> axes, const Ints& extents, bool in_words,
                    const std::function<void(const Integers&)>& body, Parts parts) {
  parts.resize(extents.size());
  const size_t given = axes.size();
  for (size_t i = 0; i < extents.size(); ++i) {
    const Pen::Turns whole{pen_.constant(0), pen_.constant(extents[i])};
    const bool is_cut = parts[i] && extents[i] > kMostMaskedCells;
    if (extents[i] > 1) axes.push_back(is_cut ? *std::exchange(parts[i], {}) : whole);
  }
  const auto with_zeros = [&](Integers at) {
    for (size_t i = 0; i < extents.size(); ++i) {
      if (extents[i] == 1) at.insert(at.begin() + std::ptrdiff_t(given + i), pen_.constant(0));
    }
    std::optional<Integer> inside;
    for (size_t i = 0; i < extents.size(); ++i) {
      if (!parts[i]) continue;
      const Integer own = (!(at[given + i] < parts[i]->begin)) & (at[given + i] < parts[i]->end);
      inside = inside ? *inside & own : own;
    }
    inside ? pen_.when(*inside, [&] { body(at); }) : body(at);
  };
  pen_.for_each(axes, true, with_zeros, in_words);
}

void Tiles::enter(const Integers& turn, const Pen::Statements& body) {
  const Node* pointer = node_.pointer;
  at_ = {.number = Integers(turn.end() - node_.rank(), turn.end()), .parts = Parts(node_.rank())};
  for (int i = 0; i < node_.rank(); ++i) {
    at_.corner.push_back(at_.number[i] * tile_[i]);
    at_.parts[i] = domain_.part_of(at_.number[i], i, tile_[i]);
  }
  if (domain_.share() == Domain::Share::kCutRows)
    return pen_.when(at_.parts.back()->end - at_.parts.back()->begin < tile_.back(), body);
  if (pointer != nullptr) at_.slot = turn[0] + 1;
  if_visited(tiling_.tile_mask, at_.corner, [&] {
    if (pointer == nullptr) return body();
    const Integer owner = pen_.load(addressing_.array_of(*pointer->owners), {*at_.slot});
    const Integers block = addressing_.cell_of(*pointer, owner).index;
    for (int i = 0, own = 0; i < node_.rank(); ++i) {
      if (pointer->axes.contains(node_.axes[i]))
        at_.number[i] = block[own++] * tiles_[i] + at_.number[i];
    }
    body();
  });
}

void Tiles::for_tiles(bool in_words, const Pen::Statements& body) {
  std::vector<Pen::Turns> outer = slots();
  for (int i = 0; domain_.is_range() && i < node_.rank(); ++i)
    outer.push_back(domain_.tiles(i, tile_[i]));
  // The body may continue, so there must be a loop.
  if (outer.empty() && std::ranges::max(tiles_) == 1) outer = pen_.turns_of({1});
  for_box(outer, domain_.is_range() ? Ints() : tiles_, in_words,
          [&](const Integers& turn) { enter(turn, body); });
}

void Tiles::for_cells(bool in_words, const Pen::Statements& body) {
  for_tiles(in_words, [&] {
    Block rows = pen_.collect([&] {
      const auto write_row = [&](const Integers& row) { for_row(row, in_words, body); };
      for_box({}, std::vector(tile_.begin(), tile_.end() - 1), in_words, write_row, at_.parts);
    });
    pen_.append(std::move(start_));
    pen_.append(std::move(rows));
  });
}

void Tiles::for_row(const Integers& row, bool in_words, const Pen::Statements& body) {
  const bool is_list = node_.kind == Node::Kind::kDynamic;
  const auto enter_cell = [&](Integer column) {
    at_.cell = row;
    at_.cell.push_back(column);
    Integers in_block;
    for (int i = 0; i < node_.rank(); ++i) in_block.push_back(at_.corner[i] + at_.cell[i]);
    return in_block;
  };
  const auto write_cell = [&](const Integers& column) {
    if_visited(is_list ? nullptr : tiling_.cell_mask, enter_cell(column[0]), body);
  };
  if (!is_list) return for_box({}, {tile_.back()}, in_words, write_cell, {at_.parts.back()});
  // Most of a list's cells are usually beyond its end.
  const Integer zero = pen_.constant(0);
  const Integer length =
      addressing_.length_of({&node_, enter_cell(zero)}, at_.slot, *masks_.at(&node_));
  pen_.for_each({{zero, (length - at_.corner.back()).clamped(0, tile_.back())}}, true, write_cell,
                in_words);
}

Integer Tiles::at_start(const std::function<Integer()>& value) {
  Integer result{};
  pen_.into(start_, true, [&] { result = value(); });
  return result;
}

}  // namespace plait::lang::levels
