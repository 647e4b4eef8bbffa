// `Dim`s in the lanes of a widened loop.
//
// The loop's variable stands for its value in the first lane, and a variable that is bound to a
// vector has no `kBind`. Sums and products wrap, so the low 32 bits of an index follow from the low
// 32 bits of its variables. Where those are all that matter, no lane is 64 bits wide.
#pragma once

#include <map>
#include <optional>
#include <string>

#include "plait/graph/loops/emitter.h"

namespace plait::codegen {

// True only if every value of `dim` is a multiple of `divisor`.
bool is_multiple(const Dim& dim, int64_t divisor);

class LaneIndices {
 public:
  // The `int64` lanes of a variable, and their low bits as `int32`.
  struct Binding {
    loops::Register whole, low;
  };

  LaneIndices(loops::Emitter& out, Dim variable, int lanes, std::optional<Dim> upper_half);

  const Dim& variable() const { return variable_; }
  int lanes() const { return lanes_; }
  const std::optional<Dim>& upper_half() const { return upper_half_; }

  void bind(const Dim& variable, Binding binding) { bound_[variable.atom()->name] = binding; }
  // For a scalar variable, whose name a vector may have had in an earlier block.
  void unbind(const Dim& variable) { bound_.erase(variable.atom()->name); }
  // Null unless `symbol` is bound to a vector.
  const Binding* binding_of(const Dim& symbol) const;

  bool varies(const Dim& dim) const;
  // What `dim` gains from one lane to the next, if that is the same for all.
  std::optional<Dim> stride_of(const Dim& dim) const;

  // The value of `dim` in each lane, as `int64`, or its low bits as `int32`.
  loops::Register lanes_of(const Dim& dim, DType dtype = DType::kInt64);
  // Whether a < b.
  loops::Register below(const Dim& a, const Dim& b);
  // Whether 0 <= index < extent.
  loops::Register within(const Dim& index, const Dim& extent);

 private:
  bool holds_bound_vector(const Dim& dim) const;
  loops::Register uniform(const Dim& dim, DType dtype);
  loops::Register lane_offsets(DType dtype);
  loops::Register lanes_of(const Atom& atom, DType dtype);
  loops::Register apply(loops::ScalarOp op, loops::Register a, loops::Register b) {
    return out_.apply(op, {a, b});
  }

  loops::Emitter& out_;
  Dim variable_;
  int lanes_;
  std::optional<Dim> upper_half_;
  std::map<std::string, Binding, std::less<>> bound_;
};

}  // namespace plait::codegen
