// The inputs and variables of a graph that are pools, and so may have fewer rows: see pools.h.
#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "plait/graph/graph.h"

namespace plait {

enum class PoolUse : uint8_t {
  kNone,  // Nothing uses the value at all.
  kPool,  // Only kernels do, as a pool.
  kOther,
};

// By the id of each input and variable.
std::vector<PoolUse> pool_uses(const Graph& graph);
// A copy whose inputs have these types and whose variables this data. Only those that are pools or
// unused may differ in type.
GraphPtr with_ports(const Graph& graph, std::span<const TensorType> inputs,
                    std::span<const Tensor> variables);

}  // namespace plait
