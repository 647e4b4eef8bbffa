// A parallel loop over active cells goes by *tiles*: boxes of cells that each lie within one block
// of every field that the loop reaches at a constant offset. Such a field's blocks are then found
// once for a tile, and the innermost loop walks memory with stride 1, so it takes lanes,
// or whole words of bits.
#pragma once

#include <cstdint>
#include <optional>
#include <set>
#include <unordered_map>
#include <vector>

#include "plait/lang/levels/lower.h"
#include "plait/lang/levels/neighbours.h"

namespace plait::lang::levels {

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

    const Node& node() const { return *stand_in->node; }
    bool activates() const;
  };

  // It makes a load and a store of each atomic in the loop that no other turn can meet.
  Tiling(Accesses& lowering, Instruction& loop, const Node& node);

  // Whether the access reaches the same cell of `level` as the turn itself, so an active one.
  bool is_covered(const Access& access, const Node& level) const;
  // Whether its block may be activated or deactivated while the loop runs.
  bool is_unsettled(const Access& access) const;
  // Whether the loop may activate cells of `level`.
  bool grows(const Node& level) const;
  const Access* find(const Instruction& instruction) const;

  Ints tile;
  // The bitmasked levels that say whether to visit a tile, and a cell within it. Either may be
  // null.
  const Node *tile_mask = nullptr, *cell_mask = nullptr;
  std::vector<Access> accesses;

 private:
  void choose_tile(const Accesses& lowering);
  void choose_early_writes(const Block& body);

  const Node& node_;
  std::unordered_map<const Instruction*, size_t> positions_;
  std::set<const Tree*> deactivated_, queried_;
  std::set<const Node*> unsettled_;
};

void lower_parallel_loop(Accesses& lowering, Instruction& loop, const Node& node);

}  // namespace plait::lang::levels
