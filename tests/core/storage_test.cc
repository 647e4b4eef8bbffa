#include "plait/core/storage.h"

#include <gtest/gtest.h>
#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <cstdint>
#include <set>
#include <vector>

#include "tests/support/errors.h"

namespace plait {
namespace {

constexpr size_t kMiB = size_t{1} << 20;

size_t resident_bytes(const Storage& storage) {
  const auto page = static_cast<size_t>(getpagesize());
  const size_t lead = reinterpret_cast<uintptr_t>(storage.data()) % page;
  std::vector<unsigned char> pages((lead + storage.bytes() + page - 1) / page);
  EXPECT_EQ(mincore(storage.data() - lead, lead + storage.bytes(), pages.data()), 0);
  return std::ranges::count_if(pages, [](unsigned char state) { return (state & 1) != 0; }) * page;
}

TEST(Zeros, ReadAsZerosWhereMemoryWasUsedBefore) {
  for (const size_t bytes : {size_t{0}, size_t{5}, kMiB / 8, kMiB + 3, 2 * kMiB, 5 * kMiB + 1}) {
    for (int round = 0; round < 3; ++round) {
      std::fill_n(Storage::allocate(bytes)->data(), bytes, std::byte{0xAB});
      const auto storage = Storage::zeros(bytes);
      ASSERT_EQ(storage->bytes(), bytes);
      EXPECT_EQ(reinterpret_cast<uintptr_t>(storage->data()) % kAlignment, 0);
      EXPECT_EQ(std::count(storage->data(), storage->data() + bytes, std::byte{0}), bytes);
      std::fill_n(storage->data(), bytes, std::byte{0xCD});
    }
  }
}

TEST(Zeros, TakeMemoryOnlyWhereTheyAreWritten) {
  for (int round = 0; round < 300; ++round) {
    const auto storage = Storage::zeros(256 * kMiB);
    if (round % 50 != 0) continue;
    EXPECT_EQ(resident_bytes(*storage), 0);
    storage->data()[100 * kMiB] = std::byte{1};
    EXPECT_GT(resident_bytes(*storage), 0);
    EXPECT_LE(resident_bytes(*storage), 2 * kMiB);
  }
}

TEST(Zeros, StartAtDifferentPlacesWithinAPage) {
  for (const size_t bytes : {kMiB, 4 * kMiB}) {
    std::set<uintptr_t> starts;
    for (int i = 0; i < 16; ++i)
      starts.insert(reinterpret_cast<uintptr_t>(Storage::zeros(bytes)->data()) % 4096);
    EXPECT_EQ(starts.size(), 16);
  }
}

TEST(Zeros, RefuseMoreThanThereIs) {
  EXPECT_THAT([] { Storage::zeros(size_t{1} << 55); },
              Fails(ErrorKind::kMemory, "cannot allocate"));
  EXPECT_THAT([] { Storage::zeros(SIZE_MAX); }, Fails(ErrorKind::kMemory, "cannot allocate"));
}

}  // namespace
}  // namespace plait
