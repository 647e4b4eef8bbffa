// The loads and stores of a widened loop.
//
// The entries of small vectors and matrices lie side by side, so each entry has a stride of a few
// elements from lane to lane. Those move as whole elements, which shuffles take apart or put
// together. A store of an entry therefore waits for the stores of its fellows.
#pragma once

#include <map>
#include <optional>
#include <vector>

#include "plait/codegen/lane_indices.h"
#include "plait/codegen/variation.h"
#include "plait/graph/loops/emitter.h"

namespace plait::codegen {

// An access comes with its operand and its own mask widened. `live` tells which lanes reach it. One
// of them does, and all do if it is not defined.
class LaneAccesses {
 public:
  LaneAccesses(loops::Emitter& out, LaneIndices& indices, const Variation& variation)
      : out_(out), indices_(indices), variation_(variation) {}

  loops::Register load(const loops::Instruction& load, loops::Register live);
  void store(const loops::Instruction& store, loops::Register live);
  void prefetch(const loops::Instruction& prefetch);
  // Emits the stores that wait. It must be called before `live` changes or its block ends.
  void flush();

  // Whether no other lane or thread can touch the element of `atomic`.
  bool owns_element(const loops::Instruction& atomic) const;

 private:
  // Entry `entry` of an element of `size` entries, which in the first lane starts at `start`.
  struct Place {
    Dim start;
    int size, entry;
  };
  struct Element {
    Place place;
    loops::Register live;
    std::map<int, loops::Instruction> stores;  // By entry.
  };

  bool is_private(int buffer) const;
  int copies_of(int buffer);
  std::optional<Place> place_of(const loops::Instruction& access) const;
  loops::Register mask_of(const loops::Instruction& access, loops::Register live, int repeats = 1);
  loops::Register emit(loops::Instruction access, loops::Register live);
  loops::Register emit_uniform(loops::Instruction access, loops::Register live);
  loops::Register addresses_of(const loops::Instruction& access);
  void settle_before(const loops::Instruction& access);

  loops::Emitter& out_;
  LaneIndices& indices_;
  const Variation& variation_;
  std::map<int, int> copies_;  // For a private buffer, one with each of its elements in lanes.
  std::vector<Element> waiting_;
};

}  // namespace plait::codegen
