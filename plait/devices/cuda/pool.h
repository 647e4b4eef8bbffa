// Keeps freed blocks of the device's memory, since the driver takes long to give one and waits for
// the device to take one back.
//
// The spare block with the lowest address is used first, in whatever order they were freed, so a
// run that is repeated finds the same addresses, as replaying needs.
#pragma once

#include <cstddef>
#include <cstdint>
#include <map>
#include <mutex>
#include <optional>
#include <vector>

#include "plait/devices/cuda/driver.h"

namespace plait::cuda {

// Thread-safe.
class Pool {
 public:
  explicit Pool(Context& context) : context_(context) {}

  // Aligned to 256 bytes. Nothing if the device has no room, even once the pool is empty.
  std::optional<uint64_t> take(size_t bytes);
  // None of Plait's work on the block may be pending.
  void give_back(uint64_t address) noexcept;
  // Says that another library may have work pending on the block around `address`, if there is one.
  void note_lent(uint64_t address);

 private:
  struct Block {
    size_t bytes;
    bool lent = false;
  };

  std::optional<uint64_t> reuse(size_t bytes);
  std::optional<uint64_t> allocate(size_t bytes);
  // Waits for other libraries, if they have given back at least that much. False if it has not.
  bool reclaim(size_t least_bytes) noexcept;
  void keep(uint64_t address);
  // Frees the blocks that have lain longest, but for the last `least_blocks`.
  void trim(size_t most_bytes, size_t least_blocks);

  Context& context_;
  std::mutex mutex_;
  std::map<uint64_t, Block> blocks_;                       // All of them, by address.
  std::map<std::pair<size_t, uint64_t>, uint64_t> spare_;  // When each came, by bytes and address.
  std::vector<uint64_t> returned_;  // Those that were lent, and are now freed.
  size_t spare_bytes_ = 0, returned_bytes_ = 0;
  uint64_t frees_ = 0;
};

}  // namespace plait::cuda
