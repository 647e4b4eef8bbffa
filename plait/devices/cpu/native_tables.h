// Tables from ids to 32-bit words.
//
// An id's word is its label. But while threads share a table, a new id's word is the least position
// at which it has been seen. The two cannot be confused: the positions being worked on start at
// some `begin`, and the ids before that have used no more than `begin` labels.
//
// `DirectTable` and `HashTable` have these members, where `home` is what `home(id)` gives:
//   peek(home, id)                   Its word, or `kEmpty` if finding that would take a branch.
//   enter(home, id, label)           For one thread. Its label, which is `label` if it is new.
//   share(home, ids, begin, position)  For many. Where the word of `ids[position]` is, having
//                                    lowered it to `position`.
#pragma once

#include <algorithm>
#include <array>
#include <atomic>
#include <chrono>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>
#include <type_traits>

#include "plait/devices/cpu/native_loops.h"

namespace plait::cpu::native {

// No label or position is this, and so no id has to be set aside to mark an empty slot.
inline constexpr uint32_t kEmpty = UINT32_MAX;

// Ids are looked up in blocks, and the table is prefetched some ids ahead.
inline constexpr int64_t kBlock = 1024;
inline constexpr int64_t kAhead = 64;

template <typename T>
T load_relaxed(T& shared) {
  return std::atomic_ref(shared).load(std::memory_order_relaxed);
}

// Gives what `word` held, which is `expected` if it now holds `desired`.
inline uint32_t exchange_if(uint32_t& word, uint32_t expected, uint32_t desired) {
  std::atomic_ref(word).compare_exchange_strong(expected, desired, std::memory_order_relaxed);
  return expected;
}

inline uint32_t* lower(uint32_t& word, uint32_t position) {
  while (true) {
    const uint32_t seen = load_relaxed(word);
    if (seen <= position || exchange_if(word, seen, position) == seen) return &word;
  }
}

// Takes the line from other caches ahead of an atomic write, which would otherwise wait for that.
// The compiler's own prefetch does so only when it builds for a newer processor; older ones ignore
// it.
inline void prefetch_to_write(const void* address) { asm("prefetchw (%0)" : : "r"(address)); }

template <typename Id>
struct Range {
  using Signed = std::make_signed_t<Id>;

  static Range of(const Id* ids, int64_t begin, int64_t end) {
    return with_host_vectors([=] {
      auto lowest = static_cast<Signed>(ids[begin]), highest = lowest;
      for_lanes(begin, end, [&](int64_t i) {
        lowest = std::min(lowest, static_cast<Signed>(ids[i]));
        highest = std::max(highest, static_cast<Signed>(ids[i]));
      });
      return Range{lowest, highest};
    });
  }

  static Range join(Range a, Range b) {
    return {std::min(a.lowest, b.lowest), std::max(a.highest, b.highest)};
  }

  // Of at least one id, if its width is less than `most`. The first few ids often tell that it is
  // not.
  static std::optional<Range> below(uint64_t most, const Id* ids, int64_t count, int threads) {
    constexpr int64_t kSample = 64;
    if (of(ids, 0, std::min(count, kSample)).width() >= most) return std::nullopt;
    const auto of_piece = [ids](int64_t begin, int64_t end) { return of(ids, begin, end); };
    const Range range = Pieces(threads, count, kLeastStreamed).reduce(of_piece, join);
    return range.width() < most ? std::optional(range) : std::nullopt;
  }

  uint64_t width() const { return static_cast<Id>(highest) - static_cast<Id>(lowest); }

  Signed lowest, highest;
};

// A word for each id of a small range.
template <typename Id>
class DirectTable {
 public:
  static constexpr bool kGrows = false;

  DirectTable(std::byte* memory, Id lowest)
      : words_(reinterpret_cast<uint32_t*>(memory)), lowest_(lowest) {}

  uint32_t home(Id id) const { return static_cast<uint32_t>(id - lowest_); }
  void prefetch(uint32_t home) const { __builtin_prefetch(words_ + home); }
  void prefetch_miss(uint32_t home) const { prefetch_to_write(words_ + home); }

  uint32_t peek(uint32_t home, Id /*id*/) const { return load_relaxed(words_[home]); }

  uint32_t enter(uint32_t home, Id /*id*/, uint32_t label) const {
    return words_[home] = std::min(words_[home], label);
  }

  uint32_t* share(uint32_t home, const Id* /*ids*/, uint32_t /*begin*/, uint32_t position) const {
    return lower(words_[home], position);
  }

 private:
  uint32_t* words_;
  Id lowest_;
};

// No result depends on it, and without it ids cannot be chosen to collide.
inline uint64_t hash_seed() {
  static const uint64_t seed =
      (std::chrono::steady_clock::now().time_since_epoch().count() * 0x9e3779b97f4a7c15) ^
      reinterpret_cast<uintptr_t>(&seed);
  return seed;
}

// Its high bits are the good ones. One multiplication would leave some strides in a few buckets;
// folding a whole product lets each bit of the id reach all of the second one's.
inline uint64_t hash(uint64_t id, uint64_t seed) {
  const auto product = static_cast<__uint128_t>(id ^ seed) * 0x9e3779b97f4a7c15;
  return static_cast<uint64_t>(product ^ product >> 64) * 0xd6e8feb86659fd93;
}

// Buckets that each lie within a cache line, fill from the front, and overflow into the next.
template <typename Id>
class HashTable {
 public:
  static constexpr bool kGrows = true;

  static size_t bytes_for(int64_t capacity) { return buckets_for(capacity) * sizeof(Bucket); }

  // `memory` is filled with `kEmpty` before use.
  HashTable(std::byte* memory, int64_t capacity, uint64_t seed)
      : buckets_(reinterpret_cast<Bucket*>(memory)), size_(buckets_for(capacity)), seed_(seed) {}

  uint32_t home(Id id) const {
    return static_cast<uint32_t>((hash(id, seed_) >> 32) * size_ >> 32);
  }
  void prefetch(uint32_t home) const { __builtin_prefetch(buckets_ + home); }
  void prefetch_miss(uint32_t home) const { prefetch_to_write(buckets_ + home + is_full(home)); }

  bool is_full(uint32_t home) const { return load_relaxed(buckets_[home].words.back()) != kEmpty; }
  uint32_t next(uint32_t home) const { return home + 1 == size_ ? 0 : home + 1; }

  // The first match wins, since a slot that is empty or just taken may show any id.
  uint32_t peek(uint32_t home, Id id) const {
    Bucket& bucket = buckets_[home];
    uint32_t found = kEmpty;
#pragma GCC unroll 8
    for (int slot = kSlots - 1; slot >= 0; --slot) {
      const uint32_t word = load_relaxed(bucket.words[slot]);
      const bool matches = load_relaxed(bucket.ids[slot]) == id;
      found = __builtin_expect_with_probability(matches, true, 0.5) ? word : found;
    }
    return found;
  }

  uint32_t enter(uint32_t home, Id id, uint32_t label) const {
    for (;; home = next(home)) {
      if (const uint32_t word = peek(home, id); word != kEmpty) return word;
      if (const int slot = count_below(home, kEmpty); slot < kSlots) {
        buckets_[home].ids[slot] = id;
        return buckets_[home].words[slot] = label;
      }
    }
  }

  // A slot is taken by its word alone. Its id may not be there yet, but its position leads to the
  // id, so no thread waits for another.
  uint32_t* share(uint32_t home, const Id* ids, uint32_t begin, uint32_t position) const {
    const Id id = ids[position];
    for (;; home = next(home)) {
      Bucket& bucket = buckets_[home];
      if (const uint32_t word = peek(home, id); word < begin) {
        return &*std::ranges::find_if(bucket.words,
                                      [&](uint32_t& held) { return load_relaxed(held) == word; });
      }
      for (int slot = count_below(home, begin); slot < kSlots; ++slot) {
        const uint32_t held = take(bucket, slot, id, position);
        if (held == kEmpty) return &bucket.words[slot];
        if (ids[held] == id) return lower(bucket.words[slot], position);
      }
    }
  }

  // For many threads, each with ids that the table does not have.
  void add(uint32_t home, Id id, uint32_t label) const {
    for (;; home = next(home)) {
      for (int slot = count_below(home, kEmpty); slot < kSlots; ++slot) {
        if (take(buckets_[home], slot, id, label) == kEmpty) return;
      }
    }
  }

 private:
  static constexpr int kSlots = sizeof(Id) == 8 ? 5 : 4;

  struct alignas(8 * sizeof(Id)) Bucket {
    std::array<Id, kSlots> ids;
    std::array<uint32_t, kSlots> words;
  };

  // A full table has two slots of each bucket to spare, so that about one id in twenty overflows.
  static uint64_t buckets_for(int64_t capacity) { return capacity / (kSlots - 2) + 1; }

  // Gives the slot's word, or `kEmpty` if it was free and is now the id's.
  static uint32_t take(Bucket& bucket, int slot, Id id, uint32_t word) {
    uint32_t held = load_relaxed(bucket.words[slot]);
    if (held == kEmpty) held = exchange_if(bucket.words[slot], kEmpty, word);
    if (held == kEmpty) std::atomic_ref(bucket.ids[slot]).store(id, std::memory_order_relaxed);
    return held;
  }

  int count_below(uint32_t home, uint32_t bound) const {
    int count = 0;
#pragma GCC unroll 8
    for (uint32_t& word : buckets_[home].words) count += load_relaxed(word) < bound;
    return count;
  }

  Bucket* buckets_;
  uint64_t size_;
  uint64_t seed_;
};

// The ids of a block that a look at their home in a table does not settle.
class Misses {
 public:
  // Keeps those for which `misses(offset, home)` holds, without a branch.
  template <typename Table, typename Id, typename Look>
  void collect(const Table table, const Id* ids, int64_t count, Look misses) {
    int64_t kept = 0;
    const auto fetch = [&](int64_t i) { table.prefetch(homes_[i] = table.home(ids[i])); };
    const auto read = [&](int64_t i) {
      offsets_[kept] = static_cast<uint16_t>(i);
      kept += misses(i, homes_[i]);
    };
    const int64_t lead = std::min(kAhead, count);
    for (int64_t i = 0; i < lead; ++i) fetch(i);
    for (int64_t i = lead; i < count; ++i) {
      fetch(i);
      read(i - lead);
    }
    for (int64_t i = count - lead; i < count; ++i) read(i);
    count_ = kept;
  }

  // Calls `function(offset, home)` for each, in order.
  template <typename Function>
  void for_each(Function function) const {
    for (const uint16_t offset : std::span(offsets_).first(count_))
      function(offset, homes_[offset]);
  }

 private:
  std::array<uint32_t, kBlock> homes_;
  std::array<uint16_t, kBlock> offsets_;
  int64_t count_;
};

// A bit for each id of the candidates' range, and one that is never set for all other ids.
template <typename Id>
class Bitmap {
 public:
  Bitmap(std::byte* memory, Range<Id> range, std::span<const Id> candidates, int threads)
      : words_(reinterpret_cast<uint64_t*>(memory)),
        lowest_(range.lowest),
        outside_(range.width() + 1) {
    std::fill_n(words_, outside_ / 64 + 1, 0);
    Pieces(threads, std::ssize(candidates), kLeastStreamed)
        .run([&](int64_t, int64_t begin, int64_t end) {
          for (const Id id : candidates.subspan(begin, end - begin)) {
            const uint64_t bit = place(id), mask = uint64_t{1} << bit % 64;
            if (threads == 1) {
              words_[bit / 64] |= mask;
            } else if ((load_relaxed(words_[bit / 64]) & mask) == 0) {
              std::atomic_ref(words_[bit / 64]).fetch_or(mask, std::memory_order_relaxed);
            }
          }
        });
  }

  bool has(Id id) const { return (words_[place(id) / 64] >> place(id) % 64 & 1) != 0; }

 private:
  uint64_t place(Id id) const {
    return std::min<uint64_t>(static_cast<Id>(id - lowest_), outside_);
  }

  uint64_t* words_;
  Id lowest_;
  uint64_t outside_;
};

}  // namespace plait::cpu::native
