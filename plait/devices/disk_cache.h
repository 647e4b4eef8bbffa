// Compiled code, kept between processes.
//
// The cache only ever saves time. One that is missing, damaged or read-only gives misses, never
// errors; and since its entries are run as code, so does one that another user could have written.
// Any number of threads and processes may use it at once.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

namespace plait {

// $PLAIT_CACHE_DIR/kernels, or else plait/kernels under $XDG_CACHE_HOME or ~/.cache. Empty if there
// is no cache, as when PLAIT_CACHE_DIR is set to nothing.
std::string cache_directory();

// `key` holds everything that the bytes depend on, the `build_id` of their maker included.
std::optional<std::string> cache_get(std::string_view key);
void cache_put(std::string_view key, std::string_view bytes);

inline constexpr uint64_t kDefaultCacheLimit = uint64_t{512} << 20;
// The bytes that $PLAIT_CACHE_LIMIT gives, as in "2G", or else the default. Nothing if it is no
// size, in which case the cache keeps to the default.
std::optional<uint64_t> cache_limit();

// Files that the cache did not write are never counted or removed.
struct CacheUsage {
  uint64_t entries = 0, bytes = 0;
};
CacheUsage cache_usage();
// Whether the folder exists but goes unused, since it is not this user's alone.
bool cache_is_refused();

// Removes the entries that have gone unused the longest, until the rest take at most `bytes`, and
// gives what it removed. `cache_put` does so often enough to keep near the limit.
CacheUsage cache_trim(uint64_t bytes);

// The 32 hexadecimal digits that name the entry for `key`.
std::string cache_entry_name(std::string_view key);

// The GNU build ID, in hexadecimal, of the loaded library that holds `address`; or "" without one.
std::string build_id(const void* address);
// Names the code that translates kernels: libplait.so, and the plugin that holds `address`. Empty
// if either has no ID.
std::string plugin_build(const void* address);

// Whether PLAIT_DUMP_KERNELS names a folder.
bool dumps_kernels();
// Writes a file there, which is named after `key`'s entry. Throws `kFile`.
void dump_kernel(std::string_view key, std::string_view suffix, std::string_view text);

}  // namespace plait
