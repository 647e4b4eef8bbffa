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

// Removes the oldest entries until the rest take at most `bytes`. Now and then `cache_put` does so.
void cache_trim(uint64_t bytes);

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
