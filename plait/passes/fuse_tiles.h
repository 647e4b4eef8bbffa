// What may share a kernel with a node that a template runs.
#pragma once

#include <span>
#include <string>

#include "plait/passes/fuse.h"
#include "plait/passes/fuse_demands.h"

namespace plait::passes::fusion {

// Why `node` cannot join the kernels that demand it, as their anchor or as part of a hook. Empty if
// templates are no obstacle.
std::string check_tiles(const Node& node, std::span<const Demand> demands,
                        std::span<const Kernel> kernels, std::span<const Lineage> lineages);

}  // namespace plait::passes::fusion
