// The operations and the bytes of a kernel, counted from its ops and not from its code. So a count
// is the same on every device, and work that a method saves or repeats shows in the rate.
#pragma once

#include <memory>
#include <optional>
#include <span>

#include "plait/graph/graph.h"
#include "plait/runtime/profile.h"

namespace plait {

struct KernelWork {
  std::optional<Profile::Count> operations = Profile::Count();
  Profile::Count bytes{};
};

// `region`, or if it holds weights, a copy in which they are inputs.
std::shared_ptr<const Graph> without_weights(const GraphPtr& region);

// `sizes` are the values of the region's size symbols.
KernelWork count_work(const Graph& region, std::span<const int64_t> sizes);

}  // namespace plait
