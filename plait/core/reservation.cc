#include "plait/core/reservation.h"

#include <fcntl.h>
#include <pthread.h>
#include <sys/mman.h>
#include <sys/sysinfo.h>
#include <unistd.h>

#include <algorithm>
#include <cstring>
#include <memory>
#include <mutex>
#include <unordered_map>

#include "plait/core/error.h"

namespace plait {
namespace {

// Less is not worth a mapping of its own.
constexpr size_t kLeastReserved = size_t{64} << 10;
constexpr size_t kKeptBytes = size_t{4} << 20;
constexpr size_t kPagesAtOnce = size_t{1} << 16;

size_t page_bytes() { return static_cast<size_t>(getpagesize()); }
size_t pages_in(size_t bytes) { return (bytes + page_bytes() - 1) / page_bytes(); }

// The size of each reservation, by its start. A launch knows only addresses.
struct Registry {
  // Never destroyed: tensors may outlive static objects.
  static Registry& instance() {
    static Registry* const registry = [] {
      const auto unlock = [] { instance().mutex.unlock(); };
      pthread_atfork([] { instance().mutex.lock(); }, unlock, unlock);
      return new Registry();
    }();
    return *registry;
  }

  std::mutex mutex;
  std::unordered_map<const void*, size_t> sizes;
};

class ReservedStorage : public Storage {
 public:
  explicit ReservedStorage(size_t bytes) : Storage(map(bytes), bytes) {
    const std::lock_guard lock(Registry::instance().mutex);
    Registry::instance().sizes[data()] = bytes;
  }
  ~ReservedStorage() {
    const std::lock_guard lock(Registry::instance().mutex);
    Registry::instance().sizes.erase(data());
    munmap(data(), bytes());
  }

 private:
  static void* map(size_t bytes) {
    void* data = mmap(nullptr, bytes, PROT_READ | PROT_WRITE,
                      MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    if (data == MAP_FAILED) {
      fail(ErrorKind::kMemory, "cannot reserve ",
           format_bytes(static_cast<int64_t>(std::min<size_t>(bytes, INT64_MAX))),
           " of address space: a pointer level with a smaller capacity needs less");
    }
    // With huge pages, one write would take 2 MiB.
    madvise(data, bytes, MADV_NOHUGEPAGE);
    return data;
  }
};

bool is_zeros(const std::byte* data, size_t bytes) {
  return data[0] == std::byte{0} && std::memcmp(data, data + 1, bytes - 1) == 0;
}

// Sets bit 0 for each page that may have been written. It is set wherever the system will not say.
void find_touched(std::byte* start, std::vector<unsigned char>& touched) {
  const size_t pages = touched.size();
  // `mincore` is the faster, but takes a page that is in swap for one that was never touched.
  if (struct sysinfo system{}; sysinfo(&system) == 0 && system.totalswap == 0 &&
                               mincore(start, pages * page_bytes(), touched.data()) == 0) {
    return;
  }
  std::ranges::fill(touched, 1);
  std::vector<uint64_t> entries(pages);
  const int file = open("/proc/self/pagemap", O_RDONLY | O_CLOEXEC);
  if (file < 0) return;
  const auto wanted = static_cast<ssize_t>(pages * sizeof(uint64_t));
  const uintptr_t offset = reinterpret_cast<uintptr_t>(start) / page_bytes() * sizeof(uint64_t);
  if (pread(file, entries.data(), wanted, static_cast<off_t>(offset)) == wanted) {
    // The top two bits say "present" and "in swap".
    for (size_t i = 0; i < pages; ++i) touched[i] = entries[i] >> 62 != 0 ? 1 : 0;
  }
  close(file);
}

// The runs of pages from `first` up to `last` that hold more than zeros.
std::vector<ByteSpan> written_pages(std::byte* start, size_t first, size_t last) {
  const size_t page = page_bytes();
  std::vector<ByteSpan> spans;
  std::vector<unsigned char> touched;
  for (; first < last; first += kPagesAtOnce) {
    touched.resize(std::min(kPagesAtOnce, last - first));
    find_touched(start + first * page, touched);
    if (is_zeros(reinterpret_cast<const std::byte*>(touched.data()), touched.size())) continue;
    for (size_t i = 0; i < touched.size(); ++i) {
      const size_t offset = (first + i) * page;
      if ((touched[i] & 1) == 0 || is_zeros(start + offset, page)) continue;
      if (spans.empty() || spans.back().offset + spans.back().bytes != offset)
        spans.push_back({offset, 0});
      spans.back().bytes += page;
    }
  }
  return spans;
}

}  // namespace

std::shared_ptr<Storage> Storage::reserve(size_t bytes) {
  if (bytes < kLeastReserved) return zeros(bytes);
  std::shared_ptr<Storage> storage = std::make_shared<ReservedStorage>(bytes);
  storage->reserved_ = true;
  return storage;
}

std::vector<ByteSpan> written_spans(const Storage& storage) {
  PLAIT_CHECK(storage.is_reserved());
  std::vector<ByteSpan> spans = written_pages(storage.data(), 0, pages_in(storage.bytes()));
  for (ByteSpan& span : spans) {
    span.bytes = std::min(span.bytes, storage.bytes() - span.offset);
    while (span.bytes > 0 && storage.data()[span.offset + span.bytes - 1] == std::byte{0})
      --span.bytes;
  }
  return spans;
}

void clear_reserved(const Storage& storage) {
  PLAIT_CHECK(storage.is_reserved());
  if (madvise(storage.data(), storage.bytes(), MADV_DONTNEED) == 0) return;
  // The process has locked its pages.
  for (const auto& [offset, bytes] : written_spans(storage))
    std::memset(storage.data() + offset, 0, bytes);
}

void release_rows(const void* start, uint64_t first, uint64_t last, uint64_t rows) {
  std::unique_lock lock(Registry::instance().mutex);
  const auto found = Registry::instance().sizes.find(start);
  if (found == Registry::instance().sizes.end() || first >= last || last > rows) return;
  const size_t bytes = found->second;
  lock.unlock();
  // Both ends move, since the last release kept as much beyond what is now `last`.
  const auto page_at = [&](uint64_t row) {
    const auto offset = static_cast<size_t>(static_cast<__uint128_t>(bytes) * row / rows);
    return pages_in(std::min(offset + kKeptBytes, bytes));
  };
  auto* data = static_cast<std::byte*>(const_cast<void*>(start));
  std::vector<ByteSpan> kept = written_pages(data, page_at(first), page_at(last));
  kept.push_back({page_at(last) * page_bytes(), 0});
  size_t from = page_at(first) * page_bytes();
  for (const ByteSpan& span : kept) {
    if (span.offset > from) madvise(data + from, span.offset - from, MADV_DONTNEED);
    from = span.offset + span.bytes;
  }
}

}  // namespace plait
