// What in a loop's body may differ from one of its turns to the next.
//
// When turns run side by side in lanes, control that differs leaves some lanes idle. An assignment
// must then keep their old values, but only if they can come to read them. So a local that only
// live lanes read needs no blend, and stays scalar if they all give it the same values.
#pragma once

#include <set>
#include <string>
#include <unordered_map>
#include <unordered_set>
#include <vector>

#include "plait/graph/loops/kernel.h"

namespace plait::codegen {

class Variation {
 public:
  explicit Variation(const loops::Instruction& loop);

  // Of a register or a local.
  bool varies(loops::Register value) const { return registers_.contains(value.id); }
  // Of the counted loops within: where one begins or ends, and where one begins.
  bool bounds_vary() const { return bounds_vary_; }
  bool beginnings_vary() const { return beginnings_vary_; }
  bool conditions_vary() const { return conditions_vary_; }
  // Of an instruction within that changes a local.
  bool keeps_idle_lanes(const loops::Instruction& change) const {
    return blends_.contains(&change);
  }
  bool writes(int buffer) const { return written_.contains(buffer); }

 private:
  // Positions count the body's instructions, nested ones too, in order.
  struct Local {
    int declared = -1;  // Outside the loop, unless it is set.
    int last_read = -1;
  };
  // An instruction with a body.
  struct Scope {
    int begin = 0, end = 0;
    bool repeats = false;
    // Of a branch: the lanes that skip it take no more turns of the loop around it.
    bool leaves = false;
    bool diverges = false;
  };

  void survey(const loops::Block& block, int& position);
  void find_exits(const loops::Block& block, loops::Register flag);
  void visit(const loops::Block& block, std::vector<Scope>& around);
  bool varies(const Dim& dim) const;
  bool differs(const loops::Instruction& instruction) const;
  bool idle_lanes_read(loops::Register local, const std::vector<Scope>& around) const;

  std::unordered_map<int, Local> locals_;
  std::unordered_map<const loops::Instruction*, Scope> scopes_;
  std::set<int> written_;

  std::unordered_set<int> registers_;
  std::set<std::string, std::less<>> variables_;
  std::unordered_set<const loops::Instruction*> blends_;
  bool bounds_vary_ = false, beginnings_vary_ = false, conditions_vary_ = false;
};

}  // namespace plait::codegen
