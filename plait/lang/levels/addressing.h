// Writes the code that finds a cell in the tensors of its tree, and that changes what is active.
#pragma once

#include <functional>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "plait/lang/levels/tree.h"
#include "plait/lang/levels/writing.h"

namespace plait::lang::levels {

// A pointer's `count` has in `kDead` how many blocks have been deactivated since it was
// compacted. From this entry on it lists their slots, as far as there is room.
inline constexpr int kFirstDead = 2;

// Their product, which may be beyond any integer.
double count_cells(const Ints& extents);
// Whether a loop over so many entries had better not write them all. Pages that it spares take no
// memory.
bool is_vast(const Ints& extents);

struct Cell {
  // The one that holds it, in a level above.
  Cell above(const Node& ancestor) const;
  // The same, counted within the block of `pointer`, which may be null.
  Cell within(const Node* pointer) const;

  const Node* node;
  Integers index;  // Each an `int32`.
};

// There is none for what lies beneath no pointer. That of a write that is to be dropped is -1.
using Slot = std::optional<Integer>;

class Addressing {
 public:
  explicit Addressing(Pen& pen) : pen_(pen) {}

  Pen& pen() const { return pen_; }
  // The operand, which its first use adds to the code.
  int array_of(const Store& store);
  const std::vector<const Store*>& stores() const { return stores_; }

  // Finding (addressing.cc). A cell that is out of range is found inactive, or out of range.

  // The indices in `store` of a cell of its level, but for those within an element.
  static Integers place_of(const Store& store, const Cell& cell, const Slot& slot);
  // Of the block that holds the cell, in the cell's own level or one above. It is 0 if inactive.
  Slot slot_of(const Cell& cell, const Node* pointer);
  Integer is_active(const Cell& cell);
  // Of a cell of a bitmasked or dynamic level, whose index counts within its block. `marks` is the
  // level's `entries` or its `visits`.
  Integer is_marked(const Cell& cell, const Slot& slot, const Store& marks);
  // Of the list that holds such a cell of a dynamic level.
  Integer length_of(const Cell& cell, const Slot& slot, const Store& marks);
  // The last for which the pools have a row.
  Integer last_slot(const Node& pointer);
  // How many slots are in use.
  Integer count_of(const Node& pointer);
  // The cell that an entry of `owners` names.
  Cell cell_of(const Node& pointer, Integer owner);
  // Where its table has the entry for a cell that has a slot. With `is_contended`, another turn
  // may just have activated the blocks above.
  Integers entry_of(const Cell& cell, bool is_contended = false);

  // Changing (activation.cc). Any number of turns may do these at once, and none waits for another.

  // The slot of a cell's block, which is activated unless `wanted` is false. `slot` is what
  // `slot_of` gave, or -1. `origin` is blamed if the pool is exhausted.
  Integer activated(const Cell& cell, Integer slot, std::optional<Integer> wanted,
                    const std::string& origin);
  // Activates a cell such as `is_marked` takes, and none above it.
  void mark(const Cell& cell, const Slot& slot);
  void deactivate(const Cell& cell);

  // Frees the slots of deactivated blocks, and fills the gaps (compaction.cc). It is for the top
  // level, after the pointers beneath this one have been compacted.
  void compact(const Node& pointer);

 private:
  // It is given the indices of an entry within its block.
  using Sweep = std::function<void(const Store&, const Integers&)>;

  int activation_of(const Node& pointer, const std::string& origin);
  void write_activation(const Cell& cell, const std::string& origin);
  void unlink(const Node& pointer, const Integers& entry);
  void clear(const Node& node, const Integers& index, const Slot& slot);
  void move(const Node& pointer, Integer from, Integer to);
  // Visits all entries in one cell of `node` that may not be 0, and a mask after what it guards
  // (sweeps.cc). `index` counts within the block.
  void sweep(const Node& node, const Integers& index, const Slot& slot, const Sweep& visit);

  Pen& pen_;
  std::map<const Store*, int> arrays_;
  std::vector<const Store*> stores_;
  std::map<std::pair<const Node*, std::string>, int> activations_;  // Functions.
};

Integers with_slot(const Slot& slot, Integers indices);
// The nearest number from 0 to `last`.
Integer as_slot(Integer number, Integer last);

}  // namespace plait::lang::levels
