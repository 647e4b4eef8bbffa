// Each id costs one visit to a table that may be far larger than the cache. So ids are taken in
// blocks: a loop without branches prefetches and looks them all up, and only those that it misses
// take a slower path.
//
// Threads share the table, and go through the ids together in rounds of a few blocks each. Ids from
// earlier rounds have their labels. For a new one the threads agree on its first position, and a
// running sum over the blocks turns first positions into labels while all is still in the cache.
#include "plait/devices/cpu/native_factorize.h"

#include <chrono>
#include <cstring>
#include <optional>
#include <span>
#include <type_traits>
#include <utility>

#include "plait/devices/cpu/native_loops.h"
#include "plait/devices/cpu/native_tables.h"

namespace plait::cpu::native {
namespace {

constexpr int64_t kBlock = 1024;
constexpr int64_t kBlocksPerThread = 16;  // In a round.
constexpr int64_t kAhead = 64;            // How many ids ahead a table is prefetched.
constexpr int64_t kLeastPerThread = 64 << 10;
// A shared table that fits the caches bounces between them, which more than doubles the work.
constexpr int64_t kMostCached = 2 << 20;
constexpr int kLeastThreadsIfCached = 4;
// Up to this many ids, clearing a table for all of them costs less than growing it might.
constexpr int64_t kLeastCapacity = 256 << 10;

// What a block's ids have left to do in a round.
struct alignas(64) Pending {
  struct Entry {
    uint32_t* word;
    uint32_t position;
    uint32_t first;  // The first position of its id.
  };

  uint32_t count;
  uint32_t firsts;
  uint32_t first_label;
  std::array<Entry, kBlock> entries;
  std::array<uint16_t, kBlock> ranks;  // By offset, for first positions: how many come before.
};

int useful_threads(int64_t count, int threads) {
  const auto useful = static_cast<int>(std::clamp<int64_t>(count / kLeastPerThread, 1, threads));
  return count <= kMostCached && useful < kLeastThreadsIfCached ? 1 : useful;
}

size_t pending_bytes(int threads) {
  return threads == 1 ? 0 : threads * kBlocksPerThread * sizeof(Pending);
}

// No result depends on it, and without it ids cannot be chosen to collide.
uint64_t hash_seed() {
  static const uint64_t seed =
      (std::chrono::steady_clock::now().time_since_epoch().count() * 0x9e3779b97f4a7c15) ^
      reinterpret_cast<uintptr_t>(&seed);
  return seed;
}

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

  uint64_t width() const { return static_cast<Id>(highest) - static_cast<Id>(lowest); }

  Signed lowest, highest;
};

template <typename Id>
class Factorizer {
 public:
  Factorizer(const Id* ids, int64_t count, Id* labels, Id* distinct, std::byte* workspace,
             int threads)
      : ids_(ids),
        count_(count),
        labels_(labels),
        distinct_(distinct),
        threads_(threads),
        pending_(reinterpret_cast<Pending*>(workspace)),
        memory_(workspace + pending_bytes(threads)) {}

  int64_t run() {
    if (const std::optional<Range<Id>> range = narrow_range()) {
      clear((range->width() + 1) * sizeof(uint32_t));
      label_all(DirectTable<Id>(memory_, range->lowest));
    } else {
      label_all(rebuild(std::clamp(count_ / 8, std::min(count_, kLeastCapacity), count_)));
    }
    return found_;
  }

 private:
  // The ids' range, if a direct table for it is no larger than a hash table might become.
  std::optional<Range<Id>> narrow_range() const {
    const uint64_t most =
        std::min<uint64_t>(HashTable<Id>::bytes_for(count_) / sizeof(uint32_t), kEmpty);
    constexpr int64_t kSample = 64;
    if (Range<Id>::of(ids_, 0, std::min(count_, kSample)).width() >= most) return std::nullopt;
    const Range<Id> range =
        Pieces(threads_, count_, kLeastStreamed)
            .reduce([&](int64_t begin, int64_t end) { return Range<Id>::of(ids_, begin, end); },
                    Range<Id>::join);
    return range.width() < most ? std::optional(range) : std::nullopt;
  }

  void clear(size_t bytes) const {
    Pieces(threads_, static_cast<int64_t>(bytes), 8 * kLeastStreamed)
        .run([&](int64_t, int64_t begin, int64_t end) {
          std::memset(memory_ + begin, 0xff, end - begin);
        });
  }

  // The labelled ids are all in `distinct_`, so a new table can take the old one's memory.
  HashTable<Id> rebuild(int64_t capacity) {
    capacity_ = capacity;
    clear(HashTable<Id>::bytes_for(capacity));
    const HashTable<Id> table(memory_, capacity, hash_seed());
    Pieces(threads_, found_, kBlock).run([&](int64_t, int64_t begin, int64_t end) {
      for (int64_t label = begin; label < end; ++label) {
        table.prefetch(table.home(distinct_[std::min(label + kAhead, end - 1)]));
        table.add(table.home(distinct_[label]), distinct_[label], label);
      }
    });
    return table;
  }

  template <typename Table>
  void label_all(Table table) {
    const int64_t round = threads_ * kBlocksPerThread * kBlock;
    for (int64_t begin = 0, fresh = round; begin < count_; begin += round) {
      const int64_t end = std::min(begin + round, count_);
      if constexpr (Table::kGrows) {
        if (const int64_t needed = found_ + end - begin; needed > capacity_) {
          // New ids seldom come faster than they have in the last round.
          const int64_t expected = needed + fresh * ((count_ - begin) / round);
          table = rebuild(std::min(std::max(expected, 2 * capacity_), found_ + count_ - begin));
        }
      }
      const int64_t before = found_;
      if (threads_ == 1) {
        for (int64_t at = begin; at < end; at += kBlock) label_alone(table, at);
      } else {
        label_together(table, begin, end);
      }
      fresh = found_ - before;
    }
  }

  // Labels those ids of the block at `begin` whose words are at hand and below `bound`. Calls
  // `miss(home, position)` for the others, in order.
  template <typename Table, typename Miss>
  void look_up(const Table table, int64_t begin, uint32_t bound, Miss miss) const {
    const Id* const ids = ids_ + begin;
    Id* const labels = labels_ + begin;
    const int64_t count = std::min(kBlock, count_ - begin);
    std::array<uint32_t, kBlock> homes;
    std::array<uint16_t, kBlock> missed;
    int64_t misses = 0;
    const auto fetch = [&](int64_t i) { table.prefetch(homes[i] = table.home(ids[i])); };
    const auto read = [&](int64_t i) {
      const uint32_t word = table.peek(homes[i], ids[i]);
      labels[i] = word;
      missed[misses] = static_cast<uint16_t>(i);
      misses += word >= bound;
    };
    const int64_t lead = std::min(kAhead, count);
    for (int64_t i = 0; i < lead; ++i) fetch(i);
    for (int64_t i = lead; i < count; ++i) {
      fetch(i);
      read(i - lead);
    }
    for (int64_t i = count - lead; i < count; ++i) read(i);
    for (int64_t k = 0; k < misses; ++k) table.prefetch_miss(homes[missed[k]]);
    for (int64_t k = 0; k < misses; ++k) miss(homes[missed[k]], begin + missed[k]);
  }

  template <typename Table>
  [[gnu::flatten]] void label_alone(const Table table, int64_t begin) {
    auto found = static_cast<uint32_t>(found_);
    const auto enter = [&, ids = ids_, labels = labels_, distinct = distinct_](uint32_t home,
                                                                               int64_t position) {
      const Id id = ids[position];
      const uint32_t label = table.enter(home, id, found);
      labels[position] = label;
      distinct[found] = id;
      found += label == found;
    };
    if (begin == 0) {  // An empty table would miss them all.
      for (int64_t i = 0; i < std::min(kBlock, count_); ++i) enter(table.home(ids_[i]), i);
    } else {
      look_up(table, begin, kEmpty, enter);
    }
    found_ = found;
  }

  template <typename Table>
  void label_together(const Table table, int64_t begin, int64_t end) {
    const std::span<Pending> blocks(pending_, (end - begin - 1) / kBlock + 1);
    const auto each_block = [&](const auto& function) {
      parallel_for(threads_, std::ssize(blocks),
                   [&](int64_t block, int) { function(blocks[block], begin + block * kBlock); });
    };
    each_block([&](Pending& block, int64_t start) { share(table, block, start, begin); });
    if (std::ranges::all_of(blocks, [](const Pending& block) { return block.count == 0; })) return;
    each_block(rank);
    for (Pending& block : blocks) block.first_label = std::exchange(found_, found_ + block.firsts);
    each_block([&](const Pending& block, int64_t) { settle(block, begin); });
  }

  template <typename Table>
  [[gnu::flatten]] void share(const Table table, Pending& block, int64_t start,
                              uint32_t begin) const {
    uint32_t count = 0;
    look_up(table, start, begin, [&](uint32_t home, uint32_t position) {
      uint32_t* word = table.share(home, ids_, begin, position);
      const uint32_t held = load_relaxed(*word);
      labels_[position] = held;
      block.entries[count] = {word, position};
      count += held >= begin;
    });
    block.count = count;
  }

  static void rank(Pending& block, int64_t start) {
    uint16_t firsts = 0;
    for (Pending::Entry& entry : std::span(block.entries).first(block.count)) {
      entry.first = *entry.word;
      block.ranks[entry.position - start] = firsts;
      firsts += entry.first == entry.position;
    }
    block.firsts = firsts;
  }

  void settle(const Pending& block, int64_t begin) const {
    for (const Pending::Entry& entry : std::span(block.entries).first(block.count)) {
      const uint64_t offset = entry.first - begin;
      const Pending& owner = pending_[offset / kBlock];
      const uint32_t label = owner.first_label + owner.ranks[offset % kBlock];
      labels_[entry.position] = label;
      if (entry.first != entry.position) continue;
      *entry.word = label;
      distinct_[label] = ids_[entry.position];
    }
  }

  const Id* ids_;
  int64_t count_;
  Id* labels_;
  Id* distinct_;
  int threads_;
  Pending* pending_;
  std::byte* memory_;  // The table's.
  int64_t capacity_ = 0;
  int64_t found_ = 0;
};

}  // namespace

template <typename Id>
size_t factorize_workspace(int64_t count, int threads) {
  return pending_bytes(useful_threads(count, threads)) + HashTable<Id>::bytes_for(count);
}

template <typename Id>
int64_t factorize(const Id* ids, int64_t count, Id* labels, Id* distinct, std::byte* workspace,
                  int threads) {
  if (count == 0) return 0;
  return Factorizer<Id>(ids, count, labels, distinct, workspace, useful_threads(count, threads))
      .run();
}

template size_t factorize_workspace<uint32_t>(int64_t, int);
template size_t factorize_workspace<uint64_t>(int64_t, int);
template int64_t factorize(const uint32_t*, int64_t, uint32_t*, uint32_t*, std::byte*, int);
template int64_t factorize(const uint64_t*, int64_t, uint64_t*, uint64_t*, std::byte*, int);

}  // namespace plait::cpu::native
