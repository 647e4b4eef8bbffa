// A parallel loop over active cells, or over a range, goes by *tiles*: boxes of cells that each lie
// within one block of every field that the loop reaches at a constant offset. Such a field's blocks
// are then found once for a tile, and the innermost loop walks memory with stride 1, so it takes
// lanes, or whole words of bits.
#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <set>
#include <unordered_map>
#include <vector>

#include "plait/lang/levels/lower.h"
#include "plait/lang/levels/neighbours.h"

namespace plait::lang::levels {

// The cells that a loop runs over: those of a level, or for a range, a box in a dense level that
// has the shape of a field which it reaches (domains.cc).
class Domain {
 public:
  // Of a range's tiles, those whose rows it has whole, or the others.
  enum class Share : uint8_t { kAll, kWholeRows, kCutRows };

  explicit Domain(const Node& level);
  // There is none unless the loop reaches a sparse field that has as many axes.
  static std::optional<Domain> of_range(Accesses& lowering, const Instruction& loop);

  Domain only(Share share) const;
  Share share() const { return share_; }
  const Node& node() const { return node_; }
  bool is_range() const { return !bounds_.empty(); }
  // What the loop's variable is for cell 0.
  int64_t origin(int axis) const { return origin_[axis]; }
  Neighbours neighbours(const Code& code, const Instruction& loop) const;
  // Whether every cell's index plus `by` is known to be from 0 up to `extent`.
  bool keeps_within(int axis, int64_t by, int64_t extent) const;

  // Of a range: the numbers of the tiles that it meets, along an axis on which they are `tile`
  // long.
  Pen::Turns tiles(int axis, int64_t tile) const;
  // Whether it may have only some cells of such a tile.
  bool cuts(int axis, int64_t tile) const;
  // The cells of such a tile that it has, unless that is sure to be all.
  std::optional<Pen::Turns> part_of(Integer number, int axis, int64_t tile) const;

 private:
  struct Limits {
    int64_t begin, end;
  };

  Pen::Turns cells(int axis) const;

  std::shared_ptr<const Node> own_;  // Of a range.
  const Node& node_;
  Ints origin_;
  std::vector<std::optional<Limits>> limits_;
  std::vector<Pen::Turns> bounds_;
  Share share_ = Share::kAll;
};

// What such a loop does to stand-ins, and how it is to be cut.
class Tiling {
 public:
  struct Access {
    const Instruction* instruction;
    const StandIn* stand_in;
    std::optional<Shifts> shifts{};
    bool always = false;  // Every cell of a tile makes it.
    bool tiled = false;   // Its blocks are found by the tile.
    bool early = false;   // A stage before the loop activates them.
    bool marked = false;  // Beneath no pointer, it writes, and each row of a tile has one mark.

    const Node& node() const { return *stand_in->node; }
    bool activates() const;
  };

  // It makes a load and a store of each atomic in the loop that no other turn can meet.
  Tiling(Accesses& lowering, Instruction& loop, const Domain& domain);

  // Whether the access reaches the same cell of `level` as the turn itself, so an active one.
  bool is_covered(const Access& access, const Node& level) const;
  // Whether its block may be activated or deactivated while the loop runs.
  bool is_unsettled(const Access& access) const;
  // Whether the loop may activate cells of `level`.
  bool grows(const Node& level) const;
  // Whether the cells of a tile's row reach one cell of `level`, which is one of the access's
  // masks.
  bool has_one_mark(const Access& access, const Node& level) const;
  const Access* find(const Instruction& instruction) const;

  Ints tile;
  // The bitmasked levels that say whether to visit a tile, and a cell within it. Either may be
  // null.
  const Node *tile_mask = nullptr, *cell_mask = nullptr;
  std::vector<Access> accesses;

 private:
  void choose_tile(const Accesses& lowering);
  void fit_marks(const Accesses& lowering);
  void require_words(const Code& code) const;
  void choose_early_writes(const Block& body);

  const Node& node_;
  std::unordered_map<const Instruction*, size_t> positions_;
  std::set<const Tree*> deactivated_, queried_;
  std::set<const Node*> unsettled_;
};

// Writes the loops over a domain's tiles, and over their cells (tiles.cc).
class Tiles {
 public:
  // Along each axis, the cells of a tile that a range has, unless that is sure to be all.
  using Parts = std::vector<std::optional<Pen::Turns>>;
  struct Position {
    Slot slot{};        // Of the tile's block.
    Integers corner{};  // The tile's first cell within that block.
    Integers number{};  // The tile's, along each axis of the field.
    Parts parts{};
    Integers cell{};  // Within the tile.
  };

  Tiles(Addressing& addressing, const Domain& domain, const Tiling& tiling);

  // Fixes what is to be visited. It comes before any of the loops.
  void prepare();
  void for_tiles(bool in_words, const Pen::Statements& body);
  void for_cells(bool in_words, const Pen::Statements& body);
  // Of the body that is being written.
  const Position& position() const { return at_; }

  // Within `for_cells`, it computes a value once for the tile.
  Integer at_start(const std::function<Integer()>& value);

 private:
  std::vector<Pen::Turns> slots();
  const Store& mask_to_visit(const Node& level);
  // `at` counts within the block.
  void if_visited(const Node* level, const Integers& at, const Pen::Statements& body);
  // A loop over those of `extents` that are above 1, after `axes`. It keeps to any `parts` of them.
  void for_box(std::vector<Pen::Turns> axes, const Ints& extents, bool in_words,
               const std::function<void(const Integers&)>& body, Parts parts = {});
  // `turn` has any slot less 1, and the tile's number within the block.
  void enter(const Integers& turn, const Pen::Statements& body);
  void for_row(const Integers& row, bool in_words, const Pen::Statements& body);

  Addressing& addressing_;
  Pen& pen_;
  const Domain& domain_;
  const Node& node_;
  const Tiling& tiling_;
  const Ints& tile_;
  Ints tiles_;  // In a block, along each axis.
  std::optional<Integer> count_;
  std::map<const Node*, const Store*> masks_;
  Position at_;
  Block start_;
};

// Any parallel loop at the top level.
void lower_parallel_loop(Accesses& lowering, Instruction& loop);

}  // namespace plait::lang::levels
