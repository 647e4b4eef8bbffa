// The CPU quota that a container or a service manager has set for this process.
#pragma once

#include <optional>
#include <string>

namespace plait {

// The tightest quota of this process's cgroup and its ancestors, under version 1 or 2, in CPUs and
// rounded up. `root` is put before every path that is read.
std::optional<int> cgroup_cpu_limit(const std::string& root = "");

}  // namespace plait
