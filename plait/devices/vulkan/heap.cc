#include "plait/devices/vulkan/heap.h"

#include <vma/vk_mem_alloc.h>

#include <algorithm>
#include <atomic>
#include <bit>
#include <optional>
#include <tuple>

#include "plait/core/error.h"
#include "plait/core/storage.h"

namespace plait::vulkan {
namespace {

// No pointer is as high, so the host cannot read the device's memory by mistake. Yet alias analysis
// can count its bits.
constexpr uint64_t kFirstAddress = uint64_t{1} << 49;
constexpr uint64_t kBlockAlignment = 64 << 10;
constexpr uint64_t kMostUnusedBytes = uint64_t{1} << 30;

uint64_t round_up(uint64_t bytes, uint64_t unit) { return (bytes + unit - 1) / unit * unit; }

uint64_t take_addresses(uint64_t bytes) {
  static std::atomic<uint64_t> next = kFirstAddress;
  return next.fetch_add(round_up(bytes, kBlockAlignment) + kBlockAlignment);
}

uint64_t block_bytes_for(Heap::Use use) {
  return use == Heap::Use::kTensors ? 64 << 20 : use == Heap::Use::kExchange ? 16 << 20 : 1 << 20;
}

constexpr VkMemoryPropertyFlags kMappable =
    VK_MEMORY_PROPERTY_HOST_VISIBLE_BIT | VK_MEMORY_PROPERTY_HOST_COHERENT_BIT;

// Higher is better. A small heap that both sides can reach is a window, and no place for tensors.
std::optional<std::tuple<bool, uint64_t, bool, bool>> merit(Heap::Use use,
                                                            VkMemoryPropertyFlags flags,
                                                            uint64_t heap_bytes) {
  constexpr VkMemoryPropertyFlags kKnown =
      kMappable | VK_MEMORY_PROPERTY_DEVICE_LOCAL_BIT | VK_MEMORY_PROPERTY_HOST_CACHED_BIT;
  if ((flags & ~kKnown) != 0) return std::nullopt;
  const bool local = (flags & VK_MEMORY_PROPERTY_DEVICE_LOCAL_BIT) != 0;
  const bool mappable = (flags & kMappable) == kMappable;
  const bool cached = (flags & VK_MEMORY_PROPERTY_HOST_CACHED_BIT) != 0;
  if (use == Heap::Use::kTensors) return {{local, heap_bytes, mappable, cached}};
  if (!mappable) return std::nullopt;
  if (use == Heap::Use::kExchange) return {{cached, local ? 0 : heap_bytes, false, false}};
  return {{local, heap_bytes, false, false}};
}

}  // namespace

struct Heap::Block {
  Block() = default;
  Block(const Block&) = delete;
  Block& operator=(const Block&) = delete;
  ~Block() { vmaDestroyVirtualBlock(ranges); }

  bool is_empty() const { return vmaIsVirtualBlockEmpty(ranges) != 0; }

  Owned<VkDeviceMemory> memory;
  Owned<VkBuffer> buffer;
  Allocation whole{};
  VmaVirtualBlock ranges = VK_NULL_HANDLE;
  uint64_t last_release = 0;
};

struct Heap::Piece : Allocation {
  explicit Piece(Heap& heap) : Allocation{}, heap(heap) {}
  Piece(const Piece&) = delete;
  Piece& operator=(const Piece&) = delete;
  ~Piece() {
    // In the child of a fork, a thread that is no longer there may hold the lock.
    if (block == nullptr || !driver_is_alive()) return;
    const std::lock_guard lock(heap.mutex_);
    heap.release(*this);
  }

  bool take_from(Block& source, uint64_t size) {
    const VmaVirtualAllocationCreateInfo info = {
        .size = size, .flags = VMA_VIRTUAL_ALLOCATION_CREATE_STRATEGY_MIN_MEMORY_BIT};
    if (vmaVirtualAllocate(source.ranges, &info, &range, &offset) != VK_SUCCESS) return false;
    block = &source;
    buffer = source.whole.buffer;
    bytes = size;
    address = source.whole.address + offset;
    if (source.whole.device_address != 0) device_address = source.whole.device_address + offset;
    if (source.whole.mapped != nullptr) mapped = source.whole.mapped + offset;
    return true;
  }

  Heap& heap;
  Block* block = nullptr;
  VmaVirtualAllocation range = VK_NULL_HANDLE;
};

Heap::Heap(Context& context, Use use)
    : context_(context),
      block_bytes_(block_bytes_for(use)),
      alignment_(std::max({uint64_t{kAlignment}, context.limits().binding_alignment,
                           context.limits().uniform_alignment})) {
  // All buffers of one usage may lie in the same types of memory.
  const Owned<VkBuffer> sample = context.make(api().vkCreateBuffer, buffer_info(alignment_),
                                              api().vkDestroyBuffer, "create a buffer");
  VkMemoryRequirements needs;
  api().vkGetBufferMemoryRequirements(context.device(), sample.get(), &needs);
  VkPhysicalDeviceMemoryProperties memory;
  api().vkGetPhysicalDeviceMemoryProperties(context.adapter().handle, &memory);

  decltype(merit(use, 0, 0)) best;
  for (uint32_t type = 0; type < memory.memoryTypeCount; ++type) {
    const VkMemoryPropertyFlags flags = memory.memoryTypes[type].propertyFlags;
    const uint64_t heap_bytes = memory.memoryHeaps[memory.memoryTypes[type].heapIndex].size;
    const auto candidate = merit(use, flags, heap_bytes);
    if ((needs.memoryTypeBits >> type & 1) == 0 || candidate <= best) continue;
    best = candidate;
    type_ = type;
    capacity_ = heap_bytes;
    is_mapped_ =
        (flags & kMappable) == kMappable && (use != Use::kTensors || context.adapter().mapping);
    is_cached_ = is_mapped_ && (flags & VK_MEMORY_PROPERTY_HOST_CACHED_BIT) != 0;
  }
  if (!best) fail(ErrorKind::kDevice, "the device has no memory that its buffers can use");
}

Heap::~Heap() = default;

uint64_t Heap::most_bytes() const {
  // Without addresses, a shader reaches no further than a binding does.
  const Limits& limits = context_.limits();
  const uint64_t reach = context_.adapter().addresses ? UINT64_MAX : limits.binding_bytes;
  return std::min({limits.allocation_bytes, capacity_, reach}) / alignment_ * alignment_;
}

Place Heap::allocate(uint64_t bytes) {
  if (bytes > most_bytes()) {
    fail(ErrorKind::kMemory, "cannot allocate ",
         format_bytes(static_cast<int64_t>(std::min<uint64_t>(bytes, INT64_MAX))),
         ": the most that the device gives at once is ",
         format_bytes(static_cast<int64_t>(most_bytes())));
  }
  // With sizes that are all multiples of the alignment, so are the offsets.
  bytes = round_up(std::max<uint64_t>(bytes, 1), alignment_);
  const auto piece = std::make_shared<Piece>(*this);
  const std::lock_guard lock(mutex_);
  // A small allocation would keep a block that was made for a large one from being given back.
  const auto take = [&](const std::unique_ptr<Block>& block) {
    return block->whole.bytes <= std::max(block_bytes_, 2 * bytes) &&
           piece->take_from(*block, bytes);
  };
  if (std::ranges::none_of(blocks_, take)) PLAIT_CHECK(piece->take_from(add_block(bytes), bytes));
  live_[piece->address] = piece;
  return {piece};
}

Place Heap::find(uint64_t address) const {
  std::shared_ptr<const Allocation> found;
  {
    const std::lock_guard lock(mutex_);
    if (const auto after = live_.upper_bound(address); after != live_.begin())
      found = std::prev(after)->second.lock();
  }
  if (found == nullptr || address - found->address >= found->bytes)
    fail(ErrorKind::kValue, "it was given a buffer that does not lie in its memory");
  const uint64_t offset = address - found->address;
  return {std::move(found), offset};
}

void Heap::release_unused() {
  const std::lock_guard lock(mutex_);
  keep_unused(0);
}

VkBufferCreateInfo Heap::buffer_info(uint64_t bytes) const {
  VkBufferUsageFlags usage = VK_BUFFER_USAGE_STORAGE_BUFFER_BIT |
                             VK_BUFFER_USAGE_UNIFORM_BUFFER_BIT | VK_BUFFER_USAGE_TRANSFER_SRC_BIT |
                             VK_BUFFER_USAGE_TRANSFER_DST_BIT;
  if (context_.adapter().addresses) usage |= VK_BUFFER_USAGE_SHADER_DEVICE_ADDRESS_BIT;
  return {.sType = VK_STRUCTURE_TYPE_BUFFER_CREATE_INFO, .size = bytes, .usage = usage};
}

std::unique_ptr<Heap::Block> Heap::make_block(uint64_t bytes) {
  const std::string action = cat("allocate ", format_bytes(static_cast<int64_t>(bytes)));
  // Some drivers promise more than they have, and the system then ends the process.
  if (held_bytes_ + bytes > capacity_) {
    fail(ErrorKind::kMemory, "cannot ", action, ": the device is out of memory, with ",
         format_bytes(static_cast<int64_t>(held_bytes_)), " of its ",
         format_bytes(static_cast<int64_t>(capacity_)), " in use");
  }
  VkDevice device = context_.device();
  const bool addresses = context_.adapter().addresses;
  auto block = std::make_unique<Block>();
  block->buffer =
      context_.make(api().vkCreateBuffer, buffer_info(bytes), api().vkDestroyBuffer, action);
  VkMemoryRequirements needs;
  api().vkGetBufferMemoryRequirements(device, block->buffer.get(), &needs);
  const VkMemoryAllocateFlagsInfo flags = {.sType = VK_STRUCTURE_TYPE_MEMORY_ALLOCATE_FLAGS_INFO,
                                           .flags = VK_MEMORY_ALLOCATE_DEVICE_ADDRESS_BIT};
  block->memory = context_.make(
      api().vkAllocateMemory,
      {VK_STRUCTURE_TYPE_MEMORY_ALLOCATE_INFO, addresses ? &flags : nullptr, needs.size, type_},
      api().vkFreeMemory, action);
  context_.check(api().vkBindBufferMemory(device, block->buffer.get(), block->memory.get(), 0),
                 action);

  block->whole = {.buffer = block->buffer.get(), .bytes = bytes, .address = take_addresses(bytes)};
  if (addresses) {
    const VkBufferDeviceAddressInfo info = {.sType = VK_STRUCTURE_TYPE_BUFFER_DEVICE_ADDRESS_INFO,
                                            .buffer = block->buffer.get()};
    block->whole.device_address = api().vkGetBufferDeviceAddress(device, &info);
  }
  if (is_mapped_) {
    void* mapped = nullptr;
    context_.check(api().vkMapMemory(device, block->memory.get(), 0, VK_WHOLE_SIZE, 0, &mapped),
                   action);
    block->whole.mapped = static_cast<std::byte*>(mapped);
  }
  const VmaVirtualBlockCreateInfo ranges = {.size = bytes};
  context_.check(vmaCreateVirtualBlock(&ranges, &block->ranges), action);
  return block;
}

Heap::Block& Heap::add_block(uint64_t bytes) {
  // With a little to spare, a large block also serves the next request that is a little larger.
  const uint64_t roomy = std::max(block_bytes_, round_up(bytes, std::bit_floor(bytes) / 8));
  std::unique_ptr<Block> block;
  try {
    block = make_block(std::min(roomy, most_bytes()));
  } catch (const Error& error) {
    if (error.kind() != ErrorKind::kMemory) throw;
    keep_unused(0);
    block = make_block(bytes);
  }
  blocks_.push_back(std::move(block));
  held_bytes_ += blocks_.back()->whole.bytes;
  return *blocks_.back();
}

void Heap::keep_unused(uint64_t most_bytes) {
  while (true) {
    uint64_t unused = 0;
    auto oldest = blocks_.end();
    for (auto block = blocks_.begin(); block != blocks_.end(); ++block) {
      if (!(*block)->is_empty()) continue;
      unused += (*block)->whole.bytes;
      if (oldest == blocks_.end() || (*block)->last_release < (*oldest)->last_release)
        oldest = block;
    }
    if (unused <= most_bytes) return;
    held_bytes_ -= (*oldest)->whole.bytes;
    blocks_.erase(oldest);
  }
}

void Heap::release(const Piece& piece) {
  live_.erase(piece.address);
  vmaVirtualFree(piece.block->ranges, piece.range);
  piece.block->last_release = ++releases_;
  if (piece.block->is_empty())
    keep_unused(std::max(block_bytes_, std::min(kMostUnusedBytes, capacity_ / 8)));
}

}  // namespace plait::vulkan
