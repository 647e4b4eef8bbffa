// The loop becomes `tiles { rows { cells { body } } }`, all parallel. Before it come, where they
// are needed, a stage that copies the masks which it changes, and one that activates the blocks
// which it is sure to write and reports what it is sure to miss. All three see the same count.
#include "plait/lang/levels/loops.h"

#include <algorithm>
#include <utility>

namespace plait::lang::levels {
namespace {

using Access = Tiling::Access;

// With so many tiles along a row, a second copy of the body pays, to spare most the condition.
constexpr int64_t kFewestTilesToSplit = 8;

int64_t floor_remainder(int64_t a, int64_t b) { return (a % b + b) % b; }

class TiledLoop {
 public:
  TiledLoop(Accesses& lowering, Instruction& loop, const Domain& domain)
      : lowering_(lowering),
        addressing_(lowering.addressing()),
        pen_(addressing_.pen()),
        loop_(loop),
        domain_(domain),
        node_(domain.node()),
        tiling_(lowering, loop, domain),
        tile_(tiling_.tile),
        last_(node_.rank() - 1),
        tiles_(addressing_, domain, tiling_) {}

  bool gains() const {
    return std::ranges::any_of(tiling_.accesses,
                               [](const Access& access) { return access.tiled || access.marked; });
  }
  bool gains_by_splitting() const {
    // `lowering_` knows these by their values, so would not know a copy's.
    bool may_copy = true;
    walk(std::as_const(loop_.body), [&](const Instruction& step) {
      may_copy =
          may_copy && step.opcode != Opcode::kConstant && lowering_.level_of(step) == nullptr;
    });
    return may_copy && domain_.cuts(last_, tile_[last_]) &&
           node_.shape[last_] >= kFewestTilesToSplit * tile_[last_];
  }

  void write() {
    tiles_.prepare();
    write_preparations();
    tiles_.for_cells(loop_.in_words, [&] { write_body(); });
  }

 private:
  // Where an access goes along one axis, for some or all of the tile's cells.
  struct Reach {
    Integer index;                   // Of a cell of the block that it reaches.
    std::optional<Integer> valid{};  // Whether that is in range, unless it must be.
  };

  bool may_leave(const Access& access, int axis, Shift shift) const {
    return !shift.wraps && !domain_.keeps_within(axis, shift.by, access.node().shape[axis]);
  }
  bool may_leave(const Access& access, int axis) const {
    return may_leave(access, axis, (*access.shifts)[axis]);
  }

  // An access whose offset is no multiple of the tile spans two tiles along that axis.
  int64_t excess(const Access& access, int axis) const {
    return floor_remainder((*access.shifts)[axis].by, tile_[axis]);
  }
  int sides(const Access& access, int axis) const { return excess(access, axis) == 0 ? 1 : 2; }

  Integer tile_reached(const Access& access, int axis, int side) {
    const auto [by, wraps] = (*access.shifts)[axis];
    const Integer number = at_.number[axis] + ((by - excess(access, axis)) / tile_[axis] + side);
    return wraps ? number % (node_.shape[axis] / tile_[axis]) : number;
  }

  Reach reach_by_tile(const Access& access, int axis, int side) {
    const Integer index = tile_reached(access, axis, side) * tile_[axis];
    const auto [by, wraps] = (*access.shifts)[axis];
    const Shift whole{by - excess(access, axis) + side * tile_[axis], wraps};
    if (wraps || (!at_.parts[axis] && !may_leave(access, axis, whole)))
      return {index, std::nullopt};
    return {index, index.within(access.node().shape[axis])};
  }

  // Within the block of its first side.
  Integer corner_in_block(const Access& access, int axis) {
    const int64_t tiles = access.node().cells_in(access.node().pointer)[axis] / tile_[axis];
    return tile_reached(access, axis, 0) % tiles * tile_[axis];
  }
  Integer index_in_block(const Access& access, int axis) {
    return corner_in_block(access, axis) + excess(access, axis) + at_.cell[axis];
  }

  // The block that an access reaches, with `activates`, for writing.
  Integer slot_for(const Access& access, const std::vector<Reach>& axes, bool activates,
                   std::optional<Integer> wanted = std::nullopt) {
    const Node& pointer = *access.node().pointer;
    Cell cell{&access.node(), {}};
    for (const Reach& axis : axes) cell.index.push_back(axis.index);
    const bool is_own = &pointer == node_.pointer && tiling_.is_covered(access, pointer);
    Integer slot = is_own ? *at_.slot : *addressing_.slot_of(cell, &pointer);
    for (const Reach& axis : axes) {
      if (axis.valid) slot = pen_.select(*axis.valid, slot, slot.like(access.activates() ? -1 : 0));
    }
    if (!activates) return slot;
    const std::string origin = pen_.code().sites[access.instruction->site].origin;
    return addressing_.activated(cell, slot, wanted, origin);
  }

  void activate_corners(const Access& access, std::vector<Reach> axes) {
    const auto axis = static_cast<int>(axes.size());
    if (axis > last_) return void(slot_for(access, axes, true));
    for (int side = 0; side < sides(access, axis); ++side) {
      Reach& reach = axes.emplace_back(reach_by_tile(access, axis, side));
      if (const std::optional<Pen::Turns>& part = at_.parts[axis]) {
        const int64_t cut = tile_[axis] - excess(access, axis);
        const Integer is_reached = side == 0 ? part->begin < cut : part->end.at_least(cut + 1);
        reach.valid = reach.valid ? *reach.valid & is_reached : is_reached;
      }
      activate_corners(access, axes);
      axes.pop_back();
    }
  }

  bool may_leave(const Access& access) const {
    return std::ranges::any_of(Ints::range(0, node_.rank()), [&](int64_t axis) {
      return may_leave(access, static_cast<int>(axis));
    });
  }

  // For the whole tile.
  void report_misses(const Access& access) {
    Integer misses = pen_.truth(false);
    Integers indices;
    for (int axis = 0; axis <= last_; ++axis) {
      const auto [by, wraps] = (*access.shifts)[axis];
      const int64_t extent = access.node().shape[axis];
      const Integer corner = at_.number[axis] * tile_[axis] + by;
      const std::optional<Pen::Turns>& part = at_.parts[axis];
      const Integer first = part ? corner + part->begin : corner;
      const Integer last = part ? corner + part->end - 1 : corner + (tile_[axis] - 1);
      if (!wraps) misses = misses | (first < 0) | last.at_least(extent);
      indices.push_back(wraps ? first % extent : pen_.select(last < extent, first, last));
    }
    pen_.when(misses, [&] {
      for (const size_t entry : Ints::range(0, std::ssize(access.stand_in->field->element)))
        indices.push_back(pen_.constant(lowering_.entry_of(*access.instruction, entry)));
      lowering_.report(*access.instruction, indices);
    });
  }

  void write_preparations() {
    using Key = std::pair<const Node*, Shifts>;
    std::set<Key> activated, checked;
    std::vector<const Access*> writes, misses;
    for (const Access& access : tiling_.accesses) {
      if (!access.tiled) continue;
      const Key key(&access.node(), *access.shifts);
      if (access.early && activated.insert(key).second) writes.push_back(&access);
      if (access.always && may_leave(access) && checked.insert(key).second)
        misses.push_back(&access);
    }
    if (writes.empty() && misses.empty()) return;
    tiles_.for_tiles(false, [&] {
      for (const Access* access : misses) report_misses(*access);
      for (const Access* access : writes) activate_corners(*access, {});
    });
  }

  void write_body() {
    for (int i = 0; i <= last_; ++i)
      pen_.writer().rename((at_.number[i] * tile_[i] + at_.cell[i] + domain_.origin(i)).id,
                           loop_.results[i]);
    lowering_.lower(loop_.body, [&](Instruction& instruction) {
      const Access* access = tiling_.find(instruction);
      if (access == nullptr) return false;
      access->tiled ? write_access(*access) : look_up(*access, instruction);
      return true;
    });
  }

  void look_up(const Access& access, Instruction& instruction) {
    const auto has_one_mark = [&](const Node& level) {
      return access.marked && tiling_.has_one_mark(access, level);
    };
    for (const Node* level : access.node().masks()) {
      if (!has_one_mark(*level) || tiling_.is_covered(access, *level)) continue;
      Cell cell{&access.node(), {}};
      for (int axis = 0; axis < last_; ++axis) cell.index.push_back(row_reached(access, axis));
      cell.index.push_back(tile_reached(access, last_, 0) * tile_[last_]);
      Integer in_range = pen_.truth(true);
      for (int axis = 0; axis <= last_; ++axis)
        in_range = in_range & cell.index[axis].within(access.node().shape[axis]);
      pen_.when(in_range, [&] { addressing_.mark(cell.above(*level), std::nullopt); });
    }
    lowering_.lower_access(instruction, [&](const Node& level) {
      return has_one_mark(level) || tiling_.is_covered(access, level);
    });
  }

  void report_miss(const Access& access) {
    const Instruction& original = *access.instruction;
    Integers indices;
    Integer in_range = pen_.truth(true);
    for (int axis = 0; axis < pen_.code().arrays[original.array].rank(); ++axis) {
      indices.push_back(pen_.value(original.operands[axis]));
      if (axis <= last_ && may_leave(access, axis))
        in_range = in_range & indices.back().within(access.node().shape[axis]);
    }
    pen_.when(!in_range, [&] { lowering_.report(original, indices); });
  }

  Integer slot_of_tile(const Access& access, const Ints& sides) {
    return tiles_.at_start([&] {
      std::vector<Reach> axes;
      for (int i = 0; i <= last_; ++i)
        axes.push_back(reach_by_tile(access, i, static_cast<int>(sides[i])));
      return slot_for(access, axes, false);
    });
  }

  // Finds the blocks once for the tile, and has each row pick one. `chosen` has the sides so far.
  Integer slot_of_row(const Access& access, int last_side, const Ints& chosen = {}) {
    const auto axis = static_cast<int>(chosen.size());
    Ints longer = chosen;
    longer.push_back(axis == last_ ? last_side : 0);
    if (axis == last_) return slot_of_tile(access, longer);
    const Integer slot = slot_of_row(access, last_side, longer);
    if (sides(access, axis) == 1) return slot;
    longer.back() = 1;
    const int64_t extent = access.node().cells_in(access.node().pointer)[axis];
    return pen_.select(index_in_block(access, axis) < extent, slot,
                       slot_of_row(access, last_side, longer));
  }

  // For a block that the loop may activate or deactivate. The lookup is still the same along a row.
  Integer slot_of_cell(const Access& access, int last_side, std::optional<Integer> on_side) {
    std::vector<Reach> axes;
    for (int axis = 0; axis < last_; ++axis) {
      Reach& row = axes.emplace_back(row_reached(access, axis));
      if (may_leave(access, axis)) row.valid = row.index.within(access.node().shape[axis]);
    }
    axes.push_back(reach_by_tile(access, last_, last_side));
    return slot_for(access, axes, access.activates(), on_side);
  }

  // Along the last axis, each side is an access that is out of range for the other's cells.
  void write_access(const Access& access) {
    const Node& target = access.node();
    const Ints block = target.cells_in(target.pointer);
    const bool is_unsettled = tiling_.is_unsettled(access);
    if (!access.always && may_leave(access)) report_miss(access);
    std::vector<int> results;
    const Integer column = index_in_block(access, last_);
    for (int side = 0; side < sides(access, last_); ++side) {
      const Integer own_column = column - side * block[last_];
      std::optional<Integer> on_side;
      if (sides(access, last_) > 1) on_side = own_column.within(block[last_]);
      const Slot slot =
          is_unsettled ? slot_of_cell(access, side, on_side) : slot_of_row(access, side);
      Integers at;
      for (int axis = 0; axis < last_; ++axis) {
        // Of a bare remainder, later passes would guess that it seldom wraps.
        const Integer row = index_in_block(access, axis);
        at.push_back(sides(access, axis) == 1
                         ? row
                         : pen_.select(row < block[axis], row, row - block[axis]) % block[axis]);
      }
      at.push_back(own_column);
      if (access.activates())
        on_side ? pen_.when(*on_side, [&] { mark(access, *slot, at); }) : mark(access, *slot, at);
      results.push_back(write_side(access, with_slot(slot, at)));
    }
    if (!access.instruction->results.empty())
      pen_.writer().rename(merged(results, column, block[last_]), access.instruction->results[0]);
  }

  Integer row_reached(const Access& access, int axis) {
    const auto [by, wraps] = (*access.shifts)[axis];
    const Integer row = at_.number[axis] * tile_[axis] + at_.cell[axis] + by;
    return wraps ? row % node_.shape[axis] : row;
  }

  void mark(const Access& access, Integer slot, const Integers& at) {
    for (const Node* level : access.node().masks()) {
      if (tiling_.is_covered(access, *level)) continue;
      Cell cell{&access.node(), at};
      if (tiling_.has_one_mark(access, *level)) cell.index.back() = corner_in_block(access, last_);
      addressing_.mark(cell.above(*level), slot);
    }
  }

  // Gives its result, if it has one.
  int write_side(const Access& access, const Integers& place) {
    Instruction side = *access.instruction;
    side.operands = ids_of(place);
    side.operands.insert(side.operands.end(), access.instruction->operands.begin() + node_.rank(),
                         access.instruction->operands.end());
    side.array = addressing_.array_of(*access.stand_in->field);
    side.site = -1;
    if (!side.results.empty())
      return pen_.writer().define(std::move(side), access.stand_in->field->dtype);
    pen_.emit(std::move(side));
    return -1;
  }

  // The side that is out of range has given 0.
  int merged(const std::vector<int>& results, Integer column, int64_t extent) {
    if (results.size() == 1) return results[0];
    Writer out = pen_.writer();
    const DType dtype = pen_.code().values[results[0]], wide = dtype.arithmetic();
    const int first = out.cast(results[0], wide), second = out.cast(results[1], wide);
    return out.cast(dtype.is_float()
                        ? out.apply(ScalarOp::kSelect, {(column < extent).id, first, second})
                        : out.apply(ScalarOp::kOr, {first, second}),
                    dtype);
  }

  Accesses& lowering_;
  Addressing& addressing_;
  Pen& pen_;
  Instruction& loop_;
  const Domain& domain_;
  const Node& node_;
  const Tiling tiling_;
  const Ints& tile_;
  const int last_;  // Of the axes.
  Tiles tiles_;
  const Tiles::Position& at_ = tiles_.position();
};

}  // namespace

void lower_parallel_loop(Accesses& lowering, Instruction& loop) {
  if (const Node* level = lowering.level_of(loop))
    return TiledLoop(lowering, loop, Domain(*level)).write();
  const std::optional<Domain> range = Domain::of_range(lowering, loop);
  if (!range) return lowering.lower(loop);
  TiledLoop all(lowering, loop, *range);
  if (!all.gains()) return lowering.lower(loop);
  if (!all.gains_by_splitting()) return all.write();
  Pen& pen = lowering.addressing().pen();
  Block twin = pen.collect([&] {
    std::unordered_map<int, int> renamed;
    pen.writer().copy({loop}, renamed);
  });
  TiledLoop(lowering, loop, range->only(Domain::Share::kWholeRows)).write();
  TiledLoop(lowering, twin.front(), range->only(Domain::Share::kCutRows)).write();
}

}  // namespace plait::lang::levels
