// Methods for the ops whose portable form is one long serial loop.
//
// They work on *lines* of equal length, which they cut into *parts*. A *team* takes each part: the
// threads of a workgroup, or one thread where barriers are dear or the lines are many.
#pragma once

#include <functional>

#include "plait/codegen/formula.h"
#include "plait/codegen/gpu/template_emitter.h"

namespace plait::codegen::gpu {

struct EqualLines {
  Dim count, length;
};

// Memory that the dispatches of a method hand on.
class Temporary {
 public:
  Temporary(loops::Method& method, const Frame& frame, DType dtype, const Dim& elements)
      : position_(add_temporary(method, frame.whole, elements * dtype.bytes())),
        dtype_(dtype),
        elements_(elements) {}

  DType dtype() const { return dtype_; }
  formula::Number load(GroupEmitter& out, const Dim& index) const {
    return {&out, out.load(out.input(position_, dtype_, elements_), index)};
  }
  void store(GroupEmitter& out, const Dim& index, loops::Register value) const {
    out.store(written_by(out), index, out.cast(value, dtype_));
  }
  // Its buffer in a dispatch.
  int written_by(GroupEmitter& out) const { return out.output(position_, dtype_, elements_); }

 private:
  int position_;
  DType dtype_;
  Dim elements_;
};

// How many threads a team has, if it is more than one.
int full_team(const Gpu& gpu);
// The thread's place in its team.
inline Dim member_of(const TemplateEmitter& out, int team) {
  return team > 1 ? out.thread() : Dim(0);
}

// Appends a dispatch that has a team for each index within `counts`.
void add_teams(loops::Method& method, const Frame& frame, int team, const Shape& counts,
               const std::function<void(TemplateEmitter&, const Index&)>& body);
inline void add_threads(loops::Method& method, const Frame& frame, const Shape& counts,
                        const std::function<void(TemplateEmitter&, const Index&)>& body) {
  add_teams(method, frame, 1, counts, body);
}

// One element of an operand of the frame's anchor, with whatever was fused into it.
formula::Number load_operand(TemplateEmitter& out, size_t operand, const Index& index);
// A new variable for an integer that lies in [0, extent).
inline Dim bind(GroupEmitter& out, formula::Number value, const Dim& extent) {
  return out.bind(value.reg, extent);
}
inline formula::Number number_of(GroupEmitter& out, const Dim& value, DType dtype) {
  return {&out, out.cast(out.index(value), dtype)};
}
// The condition under which `count` things can be numbered in 31 bits.
inline Dim is_countable(const Dim& count) { return Dim(int64_t{1} << 31) - count; }

// These take the frame of the op that they are named for.
Methods find_first_positions(const Frame& frame);
Methods follow_seeds(const Frame& frame);

}  // namespace plait::codegen::gpu
