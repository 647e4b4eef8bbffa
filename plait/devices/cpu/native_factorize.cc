// Each id costs one visit to a table that may be far larger than the cache. So ids are taken in
// blocks: a loop without branches prefetches and looks them all up, and only those that it misses
// take a slower path.
//
// Threads share the table, and go through the ids together in rounds of a few blocks each. Ids from
// earlier rounds have their labels. For a new one the threads agree on its first position, and a
// running sum over the blocks turns first positions into labels while all is still in the cache.
// New ids are what sharing makes costly, so if many come early, native_parts.h takes over.
#include "plait/devices/cpu/native_factorize.h"

#include <cstring>
#include <optional>
#include <span>
#include <utility>

#include "plait/devices/cpu/native_loops.h"
#include "plait/devices/cpu/native_parts.h"
#include "plait/devices/cpu/native_tables.h"

namespace plait::cpu::native {
namespace {

constexpr int64_t kBlocksPerThread = 16;  // In a round.
constexpr int64_t kLeastPerThread = 64 << 10;
// A shared table that fits the caches bounces between them, which more than doubles the work.
constexpr int64_t kMostCached = 2 << 20;
constexpr int kLeastThreadsIfCached = 4;
// With more distinct ids than this in the first quarter, threads do better with parts of their own.
constexpr int64_t kManyDistinct = 128 << 10;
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

bool may_take_parts(int64_t count, int threads) { return threads > 1 && count / 4 > kManyDistinct; }

size_t pending_bytes(int threads) {
  return threads == 1 ? 0 : threads * kBlocksPerThread * sizeof(Pending);
}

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

  // With `may_give_up`, gives nothing if the ids are better dealt into parts.
  std::optional<int64_t> run(bool may_give_up) {
    // A direct table may be as large as a hash table might become.
    const uint64_t most =
        std::min<uint64_t>(HashTable<Id>::bytes_for(count_) / sizeof(uint32_t), kEmpty);
    if (const auto range = Range<Id>::below(most, ids_, count_, threads_)) {
      clear((range->width() + 1) * sizeof(uint32_t));
      label_until(count_, DirectTable<Id>(memory_, range->lowest));
    } else if (may_give_up) {
      HashTable<Id> table = rebuild(kLeastCapacity);
      while (done_ < count_ / 4) {
        table = label_until(done_ + 1, table);
        if (found_ > kManyDistinct) return std::nullopt;
      }
      label_until(count_, table);
    } else {
      hash_all();
    }
    return found_;
  }

  HashTable<Id> hash_all() {
    return label_until(count_,
                       rebuild(std::clamp(count_ / 8, std::min(count_, kLeastCapacity), count_)));
  }

 private:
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

  // Goes on in whole rounds. Gives the table, which may have grown.
  template <typename Table>
  Table label_until(int64_t position, Table table) {
    const int64_t round = threads_ * kBlocksPerThread * kBlock;
    while (done_ < position) {
      const int64_t begin = done_, end = done_ = std::min(begin + round, count_);
      if constexpr (Table::kGrows) {
        if (const int64_t needed = found_ + end - begin; needed > capacity_) {
          // New ids seldom come faster than they have in the last round.
          const int64_t expected = needed + fresh_ * ((count_ - begin) / round);
          table = rebuild(std::min(std::max(expected, 2 * capacity_), found_ + count_ - begin));
        }
      }
      const int64_t before = found_;
      if (threads_ == 1) {
        for (int64_t at = begin; at < end; at += kBlock) label_alone(table, at);
      } else {
        label_together(table, begin, end);
      }
      fresh_ = found_ - before;
    }
    return table;
  }

  // Labels those ids of the block at `begin` whose words are at hand and below `bound`. Calls
  // `miss(home, position)` for the others, in order.
  template <typename Table, typename Miss>
  void look_up(const Table table, int64_t begin, uint32_t bound, Miss miss) const {
    const Id* const ids = ids_ + begin;
    Id* const labels = labels_ + begin;
    Misses misses;
    misses.collect(table, ids, std::min(kBlock, count_ - begin), [=](int64_t i, uint32_t home) {
      const uint32_t word = table.peek(home, ids[i]);
      labels[i] = word;
      return word >= bound;
    });
    misses.for_each([&](int64_t, uint32_t home) { table.prefetch_miss(home); });
    misses.for_each([&](int64_t i, uint32_t home) { miss(home, begin + i); });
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
  int64_t done_ = 0;   // Ids.
  int64_t found_ = 0;  // Labels.
  int64_t fresh_ = 0;  // Those of the last round.
};

template <typename Id>
[[gnu::flatten]] void find_hashed(const HashTable<Id> table, const Id* ids, int64_t count,
                                  bool* found) {
  Misses misses;
  misses.collect(table, ids, count, [=](int64_t i, uint32_t home) {
    const bool absent = table.peek(home, ids[i]) == kEmpty;
    found[i] = !absent;
    return absent & table.is_full(home);
  });
  misses.for_each([&](int64_t, uint32_t home) { table.prefetch(table.next(home)); });
  misses.for_each([&](int64_t i, uint32_t home) {
    do {
      home = table.next(home);
      found[i] = table.peek(home, ids[i]) != kEmpty;
    } while (!found[i] & table.is_full(home));
  });
}

}  // namespace

template <typename Id>
size_t factorize_workspace(int64_t count, int threads) {
  return std::max(pending_bytes(useful_threads(count, threads)) + HashTable<Id>::bytes_for(count),
                  may_take_parts(count, threads) ? parts_workspace<Id>(count, threads) : 0);
}

template <typename Id>
int64_t factorize(const Id* ids, int64_t count, Id* labels, Id* distinct, std::byte* workspace,
                  int threads) {
  if (count == 0) return 0;
  const auto in_one_table = [&](bool may_give_up) {
    return Factorizer<Id>(ids, count, labels, distinct, workspace, useful_threads(count, threads))
        .run(may_give_up);
  };
  std::optional<int64_t> found = in_one_table(may_take_parts(count, threads));
  if (!found) found = factorize_in_parts(ids, count, labels, distinct, workspace, threads);
  return found ? *found : *in_one_table(false);
}

// A bitmap may take what hashing would, or else a byte for each id that is looked for.
template <typename Id>
size_t isin_workspace(int64_t count, int64_t candidate_count, int threads) {
  const size_t hashing =
      factorize_workspace<Id>(candidate_count, threads) + 2 * candidate_count * sizeof(Id);
  return std::max<size_t>(hashing, count);
}

template <typename Id>
void isin(const Id* ids, int64_t count, const Id* candidates, int64_t candidate_count, bool* found,
          std::byte* workspace, int threads) {
  if (candidate_count == 0) {
    std::fill_n(found, count, false);
    return;
  }
  const Pieces pieces(threads, count, 4 * kBlock);
  const int builders = useful_threads(candidate_count, threads);
  const uint64_t bits = isin_workspace<Id>(count, candidate_count, threads) / 8 * 64;
  if (const auto range = Range<Id>::below(bits - 1, candidates, candidate_count, threads)) {
    const Bitmap<Id> bitmap(workspace, *range, std::span(candidates, candidate_count), builders);
    return pieces.run([&](int64_t, int64_t begin, int64_t end) {
      with_host_vectors([=] {
        for (int64_t i = begin; i < end; ++i) found[i] = bitmap.has(ids[i]);
      });
    });
  }
  Id* labels = reinterpret_cast<Id*>(workspace + factorize_workspace<Id>(candidate_count, threads));
  const HashTable<Id> table = Factorizer<Id>(candidates, candidate_count, labels,
                                             labels + candidate_count, workspace, builders)
                                  .hash_all();
  pieces.run([&](int64_t, int64_t begin, int64_t end) {
    for (; begin < end; begin += kBlock)
      find_hashed(table, ids + begin, std::min(kBlock, end - begin), found + begin);
  });
}

template size_t isin_workspace<uint32_t>(int64_t, int64_t, int);
template size_t isin_workspace<uint64_t>(int64_t, int64_t, int);
template void isin(const uint32_t*, int64_t, const uint32_t*, int64_t, bool*, std::byte*, int);
template void isin(const uint64_t*, int64_t, const uint64_t*, int64_t, bool*, std::byte*, int);
template size_t factorize_workspace<uint32_t>(int64_t, int);
template size_t factorize_workspace<uint64_t>(int64_t, int);
template int64_t factorize(const uint32_t*, int64_t, uint32_t*, uint32_t*, std::byte*, int);
template int64_t factorize(const uint64_t*, int64_t, uint64_t*, uint64_t*, std::byte*, int);

}  // namespace plait::cpu::native
