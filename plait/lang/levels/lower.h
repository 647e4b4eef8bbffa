// Rewrites the accesses of stand-ins one by one, whatever their indices.
#pragma once

#include <functional>
#include <map>
#include <vector>

#include "plait/lang/levels/addressing.h"
#include "plait/lang/levels/stand_ins.h"

namespace plait::lang::levels {

class Accesses {
 public:
  // It writes what stands for an instruction and gives true, or leaves that to this class.
  using Special = std::function<bool(Instruction&)>;
  // Whether the cell that an access reaches in a level is sure to be active.
  using Known = std::function<bool(const Node&)>;

  // The code is as `simplify` left it.
  Accesses(Addressing& addressing, const StandIns& stand_ins);

  // These write with the pen, and spend what they are given.
  void lower(Block& block, const Special& special = nullptr);
  void lower(Instruction& instruction, const Special& special = nullptr);
  void lower_access(Instruction& access, const Known& is_known_active = nullptr);
  // Before code that cannot see the values of what came before.
  void forget_values() { visited_.clear(); }

  // Says that `access` is out of range at these indices, one for each axis of its array.
  void report(const Instruction& access, const Integers& indices);
  // Whether the indices within the element are constants in range.
  bool has_fixed_entry(const Instruction& access) const;
  int64_t entry_of(const Instruction& access, size_t axis) const;
  // The level whose active cells a loop visits, or null.
  const Node* level_of(const Instruction& loop) const;
  // Visits each access of a stand-in that `block` may make, in functions too.
  void visit(const Block& block,
             const std::function<void(const Instruction&, const StandIn&)>& see);

  Addressing& addressing() const { return addressing_; }
  const StandIns& stand_ins() const { return stand_ins_; }

 private:
  // A cell that has been checked, in a block that is still open. The entries of a vector, and
  // fields side by side, need only the first to check and to activate.
  struct Visited {
    const Node* node;
    std::vector<int> indices;
    bool is_activated;
    Slot slot{};
  };

  Visited visit_of(const Instruction& access, bool is_activated) const;
  const Visited* find(const Visited& wanted) const;
  Slot prepare_write(const Instruction& access, const Cell& cell, Integer in_range,
                     const Known& is_known_active);
  void lower_serial_loop(Instruction& loop, const Node& node, const Special& special);

  Addressing& addressing_;
  Pen& pen_;
  const StandIns& stand_ins_;
  const Constants constants_;
  std::map<int, const Node*> extents_;  // By the value that ends a loop over it.
  bool deactivates_ = false;
  std::vector<Visited> visited_;
};

}  // namespace plait::lang::levels
