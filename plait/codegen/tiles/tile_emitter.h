// What every template is written with: loops, bound indices and vectors at the scheduled level.
#pragma once

#include <functional>
#include <string_view>

#include "plait/core/processor.h"
#include "plait/core/shape.h"
#include "plait/graph/loops/emitter.h"

namespace plait::codegen {

// A part of an axis.
struct Interval {
  Dim size() const { return end - begin; }

  Dim begin, end;
};

inline constexpr int kLineBytes = 64;

inline Dim rounded_up(const Dim& count, int64_t multiple) {
  return ceil_div(count, multiple) * multiple;
}

// The size of parts that cut `extent` evenly, and are at most `most`. Unless one part takes all,
// it is rounded up to `multiple`.
int64_t even_part(const Dim& extent, int64_t most, int64_t multiple = 1);

// What `address` gains with `variable`, or -1 if that is not the same at each step.
Dim stride_along(const Dim& address, const Dim& variable);

class TileEmitter : public loops::BlockEmitter {
 public:
  using Register = loops::Register;
  using Body = std::function<void()>;
  using Turn = std::function<void(const Dim&)>;

  // `dtype` is that of the template's arithmetic.
  TileEmitter(loops::Kernel& kernel, const Processor& processor, DType dtype)
      : BlockEmitter(kernel), processor_(processor), dtype_(dtype) {}

  const Processor& processor() const { return processor_; }
  DType dtype() const { return dtype_; }
  int lanes() const { return processor_.vector_bytes / dtype_.bytes(); }

  // The algebra relies on each variable lying in [0, extent). A loop that is known to take one turn
  // has no variable.
  void loop(std::string_view name, const Interval& part, const Dim& extent, int64_t step,
            const Turn& turn);
  void loop(std::string_view name, const Dim& extent, const Turn& turn) {
    loop(name, {0, extent}, extent, 1, turn);
  }
  // A variable for `value`, which lies in [0, most], for the rest of the block. It keeps the
  // expressions that use it short.
  Dim let(std::string_view name, const Dim& value, const Dim& most);
  // As `unflatten_index`, with each entry bound by `let`.
  Index unflatten(Dim position, const Shape& extents);
  // The `size` turns of an axis from `first`, which is a multiple of that, or as many as are left.
  Interval part_of(const Dim& extent, const Dim& first, int64_t size);
  // These test only what they cannot prove.
  void if_less(const Dim& a, const Dim& b, const Body& body);
  void if_at_most(const Dim& a, const Dim& b, const Body& body) { if_less(a, b + 1, body); }
  void if_equal(const Dim& a, const Dim& b, const Body& body);

  // A worker's own, uninitialised and aligned to a cache line.
  int scratch(const Dim& elements);
  // Room for rows of `length` in an odd number of cache lines, so that they fall in different sets.
  Dim spread_stride(const Dim& length) const;
  int64_t spread_stride(int64_t length) const { return spread_stride(Dim(length)).value(); }
  // These three convert between the buffer's dtype and `dtype()`.
  Register load_vector(int buffer, const Dim& index, Register mask = {});
  Register load_splat(int buffer, const Dim& index);
  void store_vector(int buffer, const Dim& index, Register value);
  Register vector_of(const Scalar& value) { return constant(value, dtype_, lanes()); }
  // A mask for the lanes below `count`, which may be any 32-bit integer.
  Register first_lanes(const Dim& count);
  // Of the cache line of an element that may lie outside its buffer. See `Instruction::streaming`.
  void prefetch(int buffer, const Dim& index, bool later);

  // One task's share of a grid.
  struct Task {
    Dim copy;
    std::array<Interval, 2> cells;  // Neither is empty.
  };
  // Makes the kernel's tasks those of `grid`, whose `parts` this fills in. An axis with no
  // `most_in_part` has no limit. It comes first.
  Task start_grid(loops::Grid grid);

 private:
  Dim variable(std::string_view name, const Dim& extent);

  Processor processor_;
  DType dtype_;
  int variables_ = 0;
};

}  // namespace plait::codegen
