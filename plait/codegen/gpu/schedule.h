// From the portable level of the loop IR to workgroups, for any GPU.
//
// The best way to run a kernel depends on its sizes, which are not known yet. So it gets a few
// *methods*, each with the conditions under which it serves, and a device compiles those that it
// comes to need. No method assumes a subgroup's width, or that two workgroups run at the same time.
#pragma once

#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "plait/codegen/tiles/templates.h"
#include "plait/core/processor.h"
#include "plait/graph/graph.h"
#include "plait/graph/loops/kernel.h"

namespace plait::codegen::gpu {

using Methods = std::vector<loops::Method>;

// Whether some method serves at any sizes, so that no later one would be taken.
bool is_complete(const Methods& methods);
// Appends the method that `fill` completes, unless it can never be the first to serve. It leaves
// out conditions that always hold.
void offer(Methods& methods, std::string name, std::vector<Dim> conditions,
           const std::function<void(loops::Method&)>& fill);

// The size of a workgroup whose threads work apart. It is `usual` on a real GPU, if that allows it.
int threads_apart(const Gpu& gpu, int usual);

// What is to be scheduled.
struct Job {
  const Graph& region;
  // The region's portable kernel. Methods have its inputs, outputs and sizes.
  const loops::Kernel& portable;
  const Gpu& gpu;
  const Node* anchor = nullptr;  // The node that a template is to run, if any.
  std::vector<bool> fixed{};     // As for `tile_region`.
  // The methods stand behind a library, which reads the same buffers. So only a convolution's
  // weights are packed, and then as [output channel, window..., input channel].
  bool backs_library = false;
};

// Its kernel has methods in place of a body, and so has that of its packing.
TiledKernel schedule(const Job& job);

// `schedule` puts the methods that the following give in a row, until one has no conditions. Each
// gives none for a job that it does not know.

// Products and convolutions. If it sets `packing`, whose kernel is portable, the packed weights are
// one more input after the region's, and its own methods must serve all sizes.
Methods tile_product(const Job& job, std::optional<Packing>& packing);
Methods tile_attention(const Job& job);
// Scans, sorts and the other ops whose portable form is one long serial loop.
Methods run_procedure(const Job& job);
// Writes and sums at indices from data, which must take effect in order.
Methods order_scatter(const Job& job);
// Any portable kernel, at any sizes. Other methods use it for their plain parts.
Methods share_loops(loops::Kernel portable, const Gpu& gpu);

}  // namespace plait::codegen::gpu
