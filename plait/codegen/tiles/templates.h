// Templates: kernels for products, convolutions and attention, written at the scheduled level.
//
// A template runs one node of a region, its *anchor*, in tiles that fit the processor's registers
// and caches. The nodes before and after the anchor are its *hooks*: portable code from their
// element rules, which the template places where it loads an operand and stores a result.
#pragma once

#include <optional>
#include <span>
#include <vector>

#include "plait/core/processor.h"
#include "plait/graph/graph.h"
#include "plait/graph/loops/kernel.h"

namespace plait::codegen {

// Weights in the order in which a template reads them. They serve until one of `inputs` changes.
struct Packing {
  // It has the buffers `inputs` and one output, and no sizes but those that its device supplies.
  loops::Kernel loops;
  std::vector<int> inputs;      // Positions among the region's.
  std::vector<int> replaced{};  // Those of them that the template itself then never reads.
};

struct TiledKernel {
  // With a packing, it takes the packed weights as one more input after the region's.
  loops::Kernel loops;
  std::optional<Packing> packing;
};

// `fixed` tells which of the region's inputs seldom change. The kernel stores each element once,
// after it has loaded all that the element needs, so it may work in place wherever the region's
// portable kernel may. Gives nothing where that kernel would be the faster.
std::optional<TiledKernel> tile_region(const Graph& region, int size_count, const Node& anchor,
                                       const std::vector<bool>& fixed, const Processor& processor);

// Whether a template for `anchor` can store the result of the last of `nodes`, which follow it in
// program order: each element must come from one of the anchor's, and rows must stay whole.
bool can_follow(const Node& anchor, std::span<const Node* const> nodes);

}  // namespace plait::codegen
