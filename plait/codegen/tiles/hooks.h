// Where a template meets the rest of its region: it asks for elements of its anchor's operands, and
// hands over elements of its result.
//
// A hook is a small nest of portable loops. Whatever was fused is computed within it, and its
// innermost loops then take lanes.
#pragma once

#include <functional>
#include <optional>
#include <span>
#include <string>
#include <utility>
#include <vector>

#include "plait/codegen/lowering.h"
#include "plait/codegen/tiles/tile_emitter.h"

namespace plait::codegen {

// The turn of the last node's domain that takes the anchor's element `index`. Nothing unless each
// of `nodes` that depends on the anchor only moves its elements, or maps them one by one.
std::optional<Index> follow_result(const Node& anchor, std::span<const Node* const> nodes,
                                   const Index& index);

// A region, as the template for one of its nodes sees it.
class Anchored {
 public:
  // An element that a template can load by itself.
  struct Place {
    const Value* input;
    Dim address;
  };

  // `fixed` is by input: whether it seldom changes.
  Anchored(const Graph& region, const Node& anchor, const std::vector<bool>& fixed)
      : region_(region), anchor_(anchor), fixed_(fixed) {}

  const Graph& region() const { return region_; }
  const Node& anchor() const { return anchor_; }

  // Nothing unless only views lie between an input and the operand.
  std::optional<Place> place_of(size_t operand, Index index) const {
    return place_of(*anchor_.inputs[operand], std::move(index));
  }
  static std::optional<Place> place_of(const Value& shown, Index index);
  // What the operand's address gains with `variable` in the largest input that it is made from, as
  // far as views and elementwise ops show. It decides which loop should take lanes.
  std::optional<Dim> stride_of(size_t operand, const Index& index, const Dim& variable) const;
  // The positions of the inputs that the operand is made from, if it is worth computing once: they
  // are all fixed, and it depends on no size. Else none.
  std::vector<int> fixed_inputs_of(size_t operand) const;

 private:
  const Graph& region_;
  const Node& anchor_;
  const std::vector<bool>& fixed_;
};

class Hook {
 public:
  using Register = loops::Register;

  // `buffers` is by value of the region, as `add_input_buffers` gives it. `prefix` starts the names
  // of its variables.
  Hook(loops::Kernel& kernel, const Anchored& anchored, const std::vector<int>& buffers,
       std::string prefix = "i")
      : anchored_(anchored), out_(kernel, std::move(prefix)), lowering_(out_, buffers) {}

  // For arithmetic on single elements, and for the template's own buffers.
  NestEmitter& out() { return out_; }
  // Over a part of [0, extent) that is not empty. The turns must be independent.
  void loop(const Interval& part, const Dim& extent, const TileEmitter::Turn& turn) {
    out_.loop_over_part(part.begin, part.end, extent, turn);
  }

  // In the `arithmetic()` of the operand's dtype.
  Register load(size_t operand, const Index& index);
  // The same for any value of the region that comes before the anchor.
  Register load(const Value& value, const Index& index) { return lowering_.evaluate(value, index); }
  // Whether `index` lies within the operand along `axes`. Undefined if that is certain.
  Register is_within(size_t operand, const Index& index, const Ints& axes);
  // `element()` is the anchor's result at `index`.
  void store(const Index& index, std::function<Register()> element);
  // If the anchor is the region's last node: one turn of its domain, as its own rule has it.
  void take_turn(const Index& index) { lowering_.store(anchored_.anchor(), index); }

  // What was emitted, with each innermost loop in lanes.
  loops::Block finish(int lanes);
  // The same as it stands, for one thread of a workgroup.
  loops::Block finish() { return out_.finish(); }

 private:
  const Anchored& anchored_;
  NestEmitter out_;
  Lowering lowering_;
};

// Appends the hook that `fill` describes.
void emit_hook(TileEmitter& out, const Anchored& anchored, const std::vector<int>& buffers,
               const std::function<void(Hook&)>& fill);

}  // namespace plait::codegen
