// What the templates for workgroups are written with: hooks, short indices, and edges.
//
// Threads take elements in *runs* of a few neighbours, which later become vectors. A tile that
// hangs over an edge loads the nearest elements instead and stores nothing for them, so only the
// axis that is summed needs tests within a loop.
#pragma once

#include <functional>
#include <span>
#include <string>
#include <vector>

#include "plait/codegen/gpu/group_emitter.h"
#include "plait/codegen/gpu/schedule.h"
#include "plait/codegen/tiles/hooks.h"

namespace plait::codegen::gpu {

using Registers = std::vector<loops::Register>;

// What all the methods for one anchor share.
struct Frame {
  Frame(const Job& job, const Node& anchor);
  explicit Frame(const Job& job) : Frame(job, *job.anchor) {}

  // Gives the buffer of one more input, which comes before the outputs.
  int add_input(DType element, const Dim& elements);

  const Gpu& gpu;
  Anchored anchored;
  DType dtype;               // Of the arithmetic.
  loops::Kernel whole;       // It has only the launch's inputs, outputs and sizes.
  std::vector<int> buffers;  // By value of the region.
};

class TemplateEmitter : public GroupEmitter {
 public:
  TemplateEmitter(const Frame& frame, int threads)
      : GroupEmitter(frame.whole, threads), frame_(frame) {}

  DType dtype() const { return frame_.dtype; }
  Register zero() { return constant(0, dtype()); }

  // There is a workgroup for each index within `counts`. Gives this one's.
  Index start_groups(const Shape& counts);
  // The same for threads. Those that are left over do nothing.
  void for_each_thread(const Shape& counts, const std::function<void(const Index&)>& body);

  // These give short names to an expression in sizes alone, and to one that lies in [0, extent).
  Dim from_host(const Dim& value);
  Dim let(const Dim& value, const Dim& extent);
  Index unflatten(Dim position, const Shape& extents);
  // The indices of run `number` within `extents`, whose last is a multiple of `length`.
  std::vector<Index> run_at(const Dim& number, int length, const Shape& extents);
  // The positions of run `number` along an axis, or the nearest that lie on it.
  Index nearest_run(const Dim& number, int length, const Dim& extent);

  // `position` is not negative. It tests only what it cannot prove.
  void if_below(const Dim& position, const Dim& extent, const std::function<void()>& body);
  // Emits a hook in place, so what it gives stays in scope.
  void hook(const std::function<void(Hook&)>& fill);
  // For each element of run `number` that lies on the axis, with its place in the run.
  void hook_run(const Dim& number, int length, const Dim& extent,
                const std::function<void(Hook&, const Dim& position, int i)>& visit);

 private:
  const Frame& frame_;
};

// Has `hook` assign `element(i)` to each of the locals where `condition` holds or is undefined.
void assign_where(Hook& hook, loops::Register condition, std::span<const loops::Register> locals,
                  const std::function<loops::Register(int)>& element);

// How many parts a sum should be cut into, each for workgroups of its own, where there are too few
// `groups` of so many threads to keep the processor busy. Below 2, it should stay whole.
Dim count_parts(const Gpu& gpu, const Dim& groups, int threads, const Dim& most);

// The least power of two within the bounds that covers `extent`, or `most` if that is named.
int side_for(const Dim& extent, int least, int most);

}  // namespace plait::codegen::gpu
