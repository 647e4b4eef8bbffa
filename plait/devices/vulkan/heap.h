// Memory, cut from large blocks that are each one `VkBuffer`.
//
// Every byte has an *address* that is no pointer, and that no other block has or ever had. So
// addresses tell whether two accesses meet, and whether commands that were recorded still hold.
#pragma once

#include <cstddef>
#include <cstdint>
#include <map>
#include <memory>
#include <mutex>
#include <vector>

#include "plait/devices/vulkan/context.h"

namespace plait::vulkan {

// Whoever has work pending on one holds it, so that its bytes go to no one else meanwhile.
struct Allocation {
  VkBuffer buffer;
  uint64_t offset, bytes;  // Within `buffer`. Both are multiples of every binding alignment.
  uint64_t address;
  VkDeviceAddress device_address;  // 0 where shaders cannot use one.
  std::byte* mapped;               // Null unless the host can reach it.
};

// A byte of an allocation.
struct Place {
  Place operator+(uint64_t bytes) const { return {allocation, offset + bytes}; }
  uint64_t address() const { return allocation->address + offset; }
  std::byte* mapped() const { return allocation->mapped + offset; }
  uint64_t room() const { return allocation->bytes - offset; }

  std::shared_ptr<const Allocation> allocation;
  uint64_t offset = 0;
};

// Thread-safe, and outlives its allocations.
class Heap {
 public:
  enum class Use : uint8_t {
    kTensors,   // The device's own. Mapped where that costs the device nothing.
    kExchange,  // Mapped, and quick for the host to read.
    kUniforms,  // Mapped, and quick for the device to read.
  };

  Heap(Context& context, Use use);
  ~Heap();

  // Uninitialised. Throws `kMemory`.
  Place allocate(uint64_t bytes);
  // Throws unless the address lies within a live allocation.
  Place find(uint64_t address) const;
  // Gives the driver back the blocks that are empty.
  void release_unused();

  bool is_mapped() const { return is_mapped_; }
  // Whether the host reads it as fast as its own memory.
  bool is_cached() const { return is_cached_; }
  uint64_t most_bytes() const;  // Of one allocation.

 private:
  struct Block;
  struct Piece;

  VkBufferCreateInfo buffer_info(uint64_t bytes) const;
  std::unique_ptr<Block> make_block(uint64_t bytes);
  // These need the lock.
  Block& add_block(uint64_t bytes);
  void keep_unused(uint64_t most_bytes);
  void release(const Piece& piece);

  Context& context_;
  uint32_t type_ = 0;
  bool is_mapped_ = false, is_cached_ = false;
  uint64_t capacity_ = 0, block_bytes_, alignment_;

  mutable std::mutex mutex_;
  std::vector<std::unique_ptr<Block>> blocks_;
  uint64_t held_bytes_ = 0, releases_ = 0;
  std::map<uint64_t, std::weak_ptr<const Allocation>> live_;  // By address.
};

}  // namespace plait::vulkan
