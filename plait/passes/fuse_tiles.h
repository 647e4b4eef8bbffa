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

// Whether the demand is for a mask of attention.
bool is_for_mask(const Demand& demand, std::span<const Kernel> kernels);
// Whether `node` is light work that makes a mask, with an element for each query and key, of
// smaller tensors. Each user computes that afresh, or memory would grow with the length squared.
bool spreads_a_mask(const Node& node, std::span<const Demand> demands,
                    std::span<const Kernel> kernels, const Lineage& lineage);

}  // namespace plait::passes::fusion
