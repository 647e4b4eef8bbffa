#include "plait/core/storage.h"

#include <malloc.h>
#include <pthread.h>
#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <bit>
#include <cstdint>
#include <cstdlib>
#include <cstring>
#include <mutex>
#include <utility>
#include <vector>

#include "plait/core/error.h"

namespace plait {
namespace {

constexpr size_t kLargeBytes = size_t{128} << 10;  // From here, malloc would map fresh pages.
constexpr size_t kHugePage = size_t{2} << 20;
constexpr size_t kPoolBytes = size_t{512} << 20;
constexpr size_t kPoolBlocks = 128;
constexpr size_t kMostBytes = size_t{1} << 60;

// Eight classes to each power of two, so that sizes which differ a little share blocks. The excess
// is address space alone until it is touched.
size_t size_class(size_t bytes) {
  const size_t step = std::bit_floor(bytes) / 8;
  return (bytes + step - 1) / step * step;
}

void* map_block(size_t bytes) {
  const size_t slack = bytes >= kHugePage ? kHugePage : 0;
  void* mapped =
      mmap(nullptr, bytes + slack, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (mapped == MAP_FAILED) return nullptr;
  if (slack == 0) return mapped;
  const size_t lead = (kHugePage - reinterpret_cast<uintptr_t>(mapped) % kHugePage) % kHugePage;
  std::byte* block = static_cast<std::byte*>(mapped) + lead;
  if (lead > 0) munmap(mapped, lead);
  munmap(block + bytes, slack - lead);
#ifdef MADV_HUGEPAGE
  madvise(block, bytes, MADV_HUGEPAGE);
#endif
  return block;
}

struct Block {
  void* data;
  size_t bytes;
};

// The large blocks most recently dropped.
class Pool {
 public:
  // Never destroyed: tensors may outlive static objects.
  static Pool& instance() {
    static Pool* const pool = [] {
      const auto unlock = [] { instance().mutex_.unlock(); };
      pthread_atfork([] { instance().mutex_.lock(); }, unlock, unlock);
      return new Pool();
    }();
    return *pool;
  }

  // The smallest block that will do, and the warmest of those. One of up to twice the size will,
  // since data of ever different sizes would seldom find its own class. `data` is null on failure.
  Block take(size_t bytes) {
    const std::lock_guard lock(mutex_);
    auto best = blocks_.end();
    for (auto block = blocks_.begin(); block != blocks_.end(); ++block) {
      if (block->bytes >= bytes &&
          block->bytes <= (best == blocks_.end() ? 2 * bytes : best->bytes))
        best = block;
    }
    if (best != blocks_.end()) {
      const Block block = *best;
      bytes_ -= block.bytes;
      blocks_.erase(best);
      return block;
    }
    bytes = size_class(bytes);
    if (void* data = map_block(bytes)) return {data, bytes};
    while (!blocks_.empty()) drop_oldest();
    return {map_block(bytes), bytes};
  }

  void clear() {
    const std::lock_guard lock(mutex_);
    while (!blocks_.empty()) drop_oldest();
  }

  void give(Block block) {
    if (block.bytes > kPoolBytes) {
      munmap(block.data, block.bytes);
      return;
    }
    const std::lock_guard lock(mutex_);
    while (bytes_ + block.bytes > kPoolBytes || blocks_.size() == kPoolBlocks) drop_oldest();
    blocks_.push_back(block);
    bytes_ += block.bytes;
  }

 private:
  Pool() { blocks_.reserve(kPoolBlocks); }

  void drop_oldest() {
    munmap(blocks_.front().data, blocks_.front().bytes);
    bytes_ -= blocks_.front().bytes;
    blocks_.erase(blocks_.begin());
  }

  std::mutex mutex_;
  std::vector<Block> blocks_;
  size_t bytes_ = 0;
};

[[noreturn]] void fail_allocation(size_t bytes) {
  fail(ErrorKind::kMemory, "cannot allocate ",
       format_bytes(static_cast<int64_t>(std::min<size_t>(bytes, INT64_MAX))));
}

class PooledStorage : public Storage {
 public:
  explicit PooledStorage(size_t bytes) : PooledStorage(take(bytes), bytes) {}
  ~PooledStorage() { Pool::instance().give(block_); }

 private:
  PooledStorage(Block block, size_t bytes) : Storage(block.data, bytes), block_(block) {}

  static Block take(size_t bytes) {
    const Block block = bytes < kMostBytes ? Pool::instance().take(bytes) : Block();
    if (block.data == nullptr) fail_allocation(bytes);
    return block;
  }

  Block block_;
};

// Blocks start on pages, so the same element of many arrays would compete for one set of each
// cache. These offsets, all below `limit`, are spread far apart both within a page and over pages.
size_t next_stagger(size_t limit) {
  constexpr size_t kLinesApart = 19 * 64 + 39;
  static std::atomic<size_t> count = 0;
  return count.fetch_add(1, std::memory_order_relaxed) * kLinesApart * kAlignment % limit;
}

// Pages that nothing has touched. They go back to the system, since the next block of zeros could
// not use them.
class FreshStorage : public Storage {
 public:
  FreshStorage(Block block, size_t offset, size_t bytes)
      : Storage(static_cast<std::byte*>(block.data) + offset, bytes), block_(block) {}
  ~FreshStorage() { munmap(block_.data, block_.bytes); }

 private:
  Block block_;
};

// Puts `bytes` of aligned data behind the object, so that small storage is one plain `malloc`.
template <typename T>
struct WithData {
  using value_type = T;  // NOLINT(readability-identifier-naming): the standard's name.

  WithData(size_t bytes, void** data) : bytes(bytes), data(data) {}
  template <typename Other>
  explicit WithData(const WithData<Other>& other) : bytes(other.bytes), data(other.data) {}

  T* allocate(size_t count) {
    size_t room = bytes + kAlignment;
    void* object = std::malloc(count * sizeof(T) + room);
    if (object == nullptr) fail_allocation(bytes);
    *data = static_cast<T*>(object) + count;
    std::align(kAlignment, bytes, *data, room);
    return static_cast<T*>(object);
  }
  void deallocate(T* object, size_t /*count*/) { std::free(object); }
  template <typename Other>
  bool operator==(const WithData<Other>& /*other*/) const {
    return true;
  }

  size_t bytes;
  void** data;
};

}  // namespace

std::shared_ptr<Storage> Storage::allocate(size_t bytes) {
  if (bytes >= kLargeBytes) return std::make_shared<PooledStorage>(bytes);
  void* data = nullptr;
  auto storage = std::allocate_shared<Storage>(WithData<Storage>(bytes, &data), nullptr, bytes);
  storage->data_ = data;
  return storage;
}

std::shared_ptr<Storage> Storage::zeros(size_t bytes) {
  const auto page = static_cast<size_t>(getpagesize());
  if (bytes < kHugePage) {
    // Clearing warm memory is far cheaper than faulting in small pages.
    const size_t offset = bytes < kLargeBytes ? 0 : next_stagger(page);
    std::shared_ptr<Storage> storage = allocate(offset + bytes);
    std::memset(storage->data() + offset, 0, bytes);
    return offset == 0 ? storage : part_of(std::move(storage), offset, bytes);
  }
  if (bytes >= kMostBytes) fail_allocation(bytes);
  const size_t offset = next_stagger(kLargeBytes);
  Block block{nullptr, (offset + bytes + page - 1) / page * page};
  block.data = map_block(block.bytes);
  if (block.data == nullptr) {
    Pool::instance().clear();
    block.data = map_block(block.bytes);
  }
  if (block.data == nullptr) fail_allocation(bytes);
  return std::make_shared<FreshStorage>(block, offset, bytes);
}

std::shared_ptr<Storage> Storage::borrow(void* data, size_t bytes,
                                         std::shared_ptr<const void> owner, bool writable,
                                         std::string device) {
  auto storage = std::make_shared<Storage>(data, bytes);
  storage->owner_ = std::move(owner);
  storage->writable_ = writable;
  storage->on_host_ = device == "cpu";
  storage->device_ = std::move(device);
  return storage;
}

std::shared_ptr<Storage> Storage::map(int descriptor, size_t offset, size_t bytes) {
  auto storage = std::make_shared<Storage>(nullptr, bytes);
  void* data = mmap(nullptr, bytes, PROT_READ, MAP_PRIVATE, descriptor, static_cast<off_t>(offset));
  if (data == MAP_FAILED) return nullptr;
  storage->data_ = data;
  storage->mapped_ = true;
  storage->writable_ = false;
  return storage;
}

std::shared_ptr<Storage> Storage::part_of(std::shared_ptr<Storage> whole, size_t offset,
                                          size_t bytes) {
  auto part = borrow(whole->data() + offset, bytes, nullptr, whole->writable_, whole->device_);
  part->mapped_ = whole->mapped_;
  part->owner_ = std::move(whole);
  return part;
}

void Storage::release_unused() {
  Pool::instance().clear();
#ifdef __GLIBC__
  malloc_trim(0);
#endif
}

void Storage::release_pages() const {
  if (!mapped_) return;
  const size_t lead = reinterpret_cast<uintptr_t>(data_) % getpagesize();
  madvise(data() - lead, lead + bytes_, MADV_DONTNEED);
}

Storage::Storage(void* data, size_t bytes, std::string device)
    : data_(data), bytes_(bytes), reserved_(true), on_host_(false), device_(std::move(device)) {}

Storage::~Storage() {
  if (mapped_ && owner_ == nullptr) munmap(data_, bytes_);
}

}  // namespace plait
