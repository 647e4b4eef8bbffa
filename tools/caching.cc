// The command that shows and clears the cache of compiled kernels.
#include <cstdlib>
#include <iostream>

#include "plait/core/error.h"
#include "plait/devices/disk_cache.h"
#include "plait/formats/json.h"
#include "plait/runtime/explanation.h"
#include "tools/commands.h"

namespace plait::tool {
namespace {

std::string describe(const CacheUsage& usage) {
  return cat(usage.entries, usage.entries == 1 ? " entry, " : " entries, ",
             format_bytes(static_cast<int64_t>(usage.bytes)));
}

}  // namespace

Exit cache(const Options& options) {
  const std::optional<uint64_t> limit = cache_limit();
  if (!limit) {
    fail(ErrorKind::kValue, "PLAIT_CACHE_LIMIT: expected a size such as 200M or 2G, got ",
         quote(std::getenv("PLAIT_CACHE_LIMIT")));
  }
  const std::string folder = cache_directory();
  const bool refused = cache_is_refused();
  const std::string off_because =
      folder.empty() ? "PLAIT_CACHE_DIR is set to nothing, or there is no home folder"
      : refused      ? "it is not a folder that only this user owns and can write"
                     : "";
  if (options.clear && refused)
    fail(ErrorKind::kFile, folder, ": nothing was removed, since ", off_because);
  const CacheUsage removed = options.clear ? cache_trim(0) : CacheUsage();
  const CacheUsage usage = cache_usage();
  if (options.clear && usage.entries > 0 && removed.entries == 0)
    fail(ErrorKind::kFile, folder, ": cannot remove ", describe(usage));

  if (options.json) {
    Json::Members members = {{"folder", folder.empty() ? Json() : Json(folder)},
                             {"off_because", off_because.empty() ? Json() : Json(off_because)},
                             {"entries", usage.entries},
                             {"bytes", usage.bytes},
                             {"limit_bytes", *limit}};
    if (options.clear) {
      members.emplace_back("removed_entries", removed.entries);
      members.emplace_back("removed_bytes", removed.bytes);
    }
    std::cout << Json::object(members) << '\n';
    return Exit::kSuccess;
  }
  if (!folder.empty()) std::cout << "folder    " << printable_text(folder) << '\n';
  if (!off_because.empty()) {
    std::cout << "off       " << off_because << '\n';
    return Exit::kSuccess;
  }
  if (options.clear) std::cout << "removed   " << describe(removed) << '\n';
  std::cout << "holds     " << describe(usage) << '\n'
            << "limit     " << format_bytes(static_cast<int64_t>(*limit)) << '\n';
  return Exit::kSuccess;
}

}  // namespace plait::tool
