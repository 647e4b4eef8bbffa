// Which memory each target works in.
#include <algorithm>

#include "plait/passes/passes.h"

namespace plait::passes {

int memory_of(Targets targets, int device) {
  const DeviceInfo& info = targets[device].device->info();
  if (info.host_memory) return kHost;
  const auto shares = [&](const Target& other) {
    return other.device->info().memory == info.memory;
  };
  return 1 + static_cast<int>(std::ranges::find_if(targets, shares) - targets.begin());
}

bool have_one_memory(Targets targets) {
  return std::ranges::all_of(targets, [&](const Target& target) {
    return target.device->info().memory == targets.front().device->info().memory;
  });
}

}  // namespace plait::passes
