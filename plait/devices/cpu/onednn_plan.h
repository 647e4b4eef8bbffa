// Which of oneDNN's primitives compute a problem at given sizes, and on which parts of it.
//
// Every choice is a fixed rule on shapes, the thread count and the instruction set, so that results
// are repeatable. docs/cpu.md gives the reasons.
#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <map>
#include <mutex>
#include <optional>
#include <utility>
#include <vector>

#include "plait/devices/common/problem.h"
#include "plait/devices/cpu/onednn_primitive.h"

namespace plait::cpu::onednn {

using common::Convolution;
using common::Layout;
using common::Operand;
using common::Problem;

// A loop round a primitive, with the elements by which each step moves its operands.
struct Loop {
  int64_t count = 1;
  int64_t x = 0, w = 0, y = 0;
};

// A product of a few rows, cut by columns so that each thread reads only its share of the weights.
// The primitive computes one panel, with no epilogue, into scratch memory.
struct Panels {
  int64_t count, rows, columns;
  // Columns in the packed weights, and elements in each. The last panel ends where they do, so it
  // may overlap the one before.
  int64_t packed_columns, packed_depth;
  Format weights;  // Of all the panels.
};

// One primitive, run on consecutive *slabs* of the result. A slab is small enough to stay in the
// cache from the copy of its residual to its ReLU.
struct Sweep {
  Format weights_format() const { return panels ? panels->weights : description.weights_desc(0); }

  dnnl::primitive_desc description;
  int threads = 1;  // Those that it was described for.
  // The weights as they are given, if they must be packed for the primitive.
  std::optional<Format> plain_weights;
  int64_t x_begin = 0, y_begin = 0;
  Loop slabs;  // A slab has `slabs.y` elements.
  // Within a slab, the batch axes that the primitive does not take itself.
  std::vector<Loop> batch;
  std::optional<Panels> panels;  // Instead of slabs.
  int workers = 1;  // The panels or the steps of `batch` may run in parallel, not the primitive.
  std::optional<Primitive> primitive{};  // If it has been made already.
};

// The sweeps of one product whose count of rows changes from run to run. Making a primitive costs
// more than running a small one, so such rows go in slabs of a few round sizes, which this keeps.
// Thread-safe.
class KeptSweeps {
 public:
  Sweep find_or_make(int64_t rows, int threads, const std::function<Sweep()>& describe);

 private:
  std::mutex mutex_;
  std::map<std::pair<int64_t, int>, Sweep> sweeps_;
};

// No sweeps means that the sum is over nothing. `pack` asks for packed weights even where a single
// run would not repay the packing; a convolution always has them.
std::vector<Sweep> make_plan(const Problem& problem, const Sizes& sizes, int threads, bool pack,
                             KeptSweeps& kept);

// A plan for typical sizes, from which to pack weights before any sizes are known. It is for a
// convolution or a flat product whose weights have a static layout.
std::vector<Sweep> make_typical_plan(const Problem& problem, int threads);

// Whether oneDNN has better than plain loops or emulation for the problem on this processor.
bool has_fast_kernel(const Problem& problem);

}  // namespace plait::cpu::onednn
