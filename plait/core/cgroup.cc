#include "plait/core/cgroup.h"

#include <algorithm>
#include <cstdint>
#include <fstream>
#include <limits>
#include <sstream>
#include <vector>

namespace plait {
namespace {

std::vector<std::string> split(const std::string& text, char separator) {
  std::vector<std::string> parts;
  std::istringstream in(text);
  for (std::string part; std::getline(in, part, separator);) parts.push_back(part);
  return parts;
}

bool lists_cpu(const std::string& controllers) {
  return std::ranges::count(split(controllers, ','), "cpu") > 0;
}

// The process's group in the hierarchy that controls CPUs. A line is "id:controllers:path", and
// that of version 2 names no controllers.
std::optional<std::string> own_group(const std::string& root, bool version2) {
  std::ifstream in(root + "/proc/self/cgroup");
  for (std::string line; std::getline(in, line);) {
    const std::vector<std::string> fields = split(line, ':');
    if (fields.size() < 3 || !(version2 ? fields[1].empty() : lists_cpu(fields[1]))) continue;
    return line.substr(fields[0].size() + fields[1].size() + 2);
  }
  return std::nullopt;
}

// The part of `group` below `mounted`, the group that a mount shows at its top. A container may see
// only a part of the hierarchy; if the process lies outside it, the top is the best guess.
std::string path_below(const std::string& mounted, const std::string& group) {
  if (group == "/" || group.starts_with("/..")) return "";
  if (mounted == "/") return group;
  return group.starts_with(mounted + "/") ? group.substr(mounted.size()) : "";
}

std::optional<int> quota_of(const std::string& folder, bool version2) {
  int64_t quota = 0, period = 0;  // No limit is written "max" or -1.
  if (version2) {
    std::ifstream(folder + "/cpu.max") >> quota >> period;
  } else {
    std::ifstream(folder + "/cpu.cfs_quota_us") >> quota;
    std::ifstream(folder + "/cpu.cfs_period_us") >> period;
  }
  if (quota <= 0 || period <= 0) return std::nullopt;
  return std::min<int64_t>((quota - 1) / period + 1, std::numeric_limits<int>::max());
}

}  // namespace

std::optional<int> cgroup_cpu_limit(const std::string& root) {
  std::optional<int> limit;
  std::ifstream mounts(root + "/proc/self/mountinfo");
  for (std::string line; std::getline(mounts, line);) {
    // "id parent device root mount-point options... - type source options"
    const size_t dash = line.find(" - ");
    if (dash == std::string::npos) continue;
    const std::vector<std::string> mount = split(line.substr(0, dash), ' ');
    const std::vector<std::string> system = split(line.substr(dash + 3), ' ');
    if (mount.size() < 5 || system.size() < 3) continue;
    const bool version2 = system[0] == "cgroup2";
    if (!version2 && !(system[0] == "cgroup" && lists_cpu(system[2]))) continue;
    const std::optional<std::string> group = own_group(root, version2);
    if (!group) continue;

    for (std::string path = path_below(mount[3], *group);; path.resize(path.rfind('/'))) {
      if (const std::optional<int> quota = quota_of(root + mount[4] + path, version2)) {
        limit = std::min(*quota, limit.value_or(*quota));
      }
      if (!path.starts_with('/')) break;
    }
  }
  return limit;
}

}  // namespace plait
