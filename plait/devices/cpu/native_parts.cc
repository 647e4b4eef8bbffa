// The ids are dealt into parts by their hash, in order, and each part is labelled on its own with a
// table that fits the cache. That gives each distinct id a *slot*. Dealing again finds each id's
// slot, and meets the slots in order of first appearance. Threads share nothing, and wait for each
// other only a few times.
#include "plait/devices/cpu/native_parts.h"

#include <bit>
#include <cstring>
#include <utility>
#include <vector>

#include "plait/devices/cpu/native_loops.h"
#include "plait/devices/cpu/native_tables.h"

namespace plait::cpu::native {
namespace {

int part_bits(int64_t count) {
  return std::clamp<int>(std::bit_width<uint64_t>(count) - 16, 6, 11);
}

// Room for twice a part's share, were all the ids distinct.
int64_t most_in_table(int64_t count) { return 2 * (count >> part_bits(count)) + 2 * kBlock; }

int table_count(int64_t count, int threads) { return std::min(threads, 1 << part_bits(count)); }

template <typename Id>
size_t table_bytes(int64_t count) {
  return (HashTable<Id>::bytes_for(most_in_table(count)) + 63) / 64 * 64;
}

template <typename Id>
class Parts {
 public:
  Parts(const Id* ids, int64_t count, Id* labels, Id* distinct, std::byte* workspace, int threads)
      : ids_(ids),
        count_(count),
        labels_(labels),
        distinct_(distinct),
        threads_(table_count(count, threads)),
        parts_(int64_t{1} << part_bits(count)),
        pieces_(threads, count, kLeastStreamed),
        tables_(workspace),
        slots_(reinterpret_cast<uint32_t*>(workspace + threads_ * table_bytes<Id>(count))),
        label_of_slot_(slots_ + count),
        part_of_(reinterpret_cast<uint16_t*>(label_of_slot_ + count)),
        cursors_((pieces_.size() + 1) * parts_) {}

  std::optional<int64_t> run() {
    deal();
    if (!fill_slots()) return std::nullopt;
    std::vector<int64_t> firsts(pieces_.size() + 1);
    for (int64_t piece = 0; piece < pieces_.size(); ++piece) {
      firsts[piece + 1] = firsts[piece];
      for (int64_t part = 0; part < parts_; ++part)
        firsts[piece + 1] += cursor(piece + 1, part).slot - cursor(piece, part).slot;
    }
    pieces_.run([&](int64_t piece, int64_t begin, int64_t end) {
      number_slots(&cursor(piece, 0), begin, end, firsts[piece]);
    });
    pieces_.run([labels = labels_, table = label_of_slot_](int64_t, int64_t begin, int64_t end) {
      for (int64_t i = begin; i < end; ++i) {
        __builtin_prefetch(table + labels[std::min(i + kAhead, end - 1)]);
        labels[i] = table[labels[i]];
      }
    });
    return firsts.back();
  }

 private:
  // Where a piece of the ids starts within a part. A part's slots start where its places do.
  struct Cursor {
    uint32_t place, slot;
  };

  Cursor& cursor(int64_t piece, int64_t part) { return cursors_[piece * parts_ + part]; }

  // The parts lie in `labels_` until their slots are known.
  void deal() {
    pieces_.run([&](int64_t piece, int64_t begin, int64_t end) {
      with_host_vectors([=, ids = ids_, part_of = part_of_, counts = &cursor(piece + 1, 0),
                         seed = ~hash_seed(), shift = 64 - part_bits(count_)] {
        for (int64_t i = begin; i < end; ++i)
          ++counts[part_of[i] = static_cast<uint16_t>(hash(ids[i], seed) >> shift)].place;
      });
    });
    for (uint32_t part = 0, total = 0; part < parts_; ++part) {
      cursor(0, part).place = total;
      for (int64_t piece = 1; piece <= pieces_.size(); ++piece)
        total = cursor(piece, part).place += total;
    }
    pieces_.run([&, ids = ids_, part_of = part_of_](int64_t piece, int64_t begin, int64_t end) {
      std::vector<Id*> places(parts_);
      for (int64_t part = 0; part < parts_; ++part)
        places[part] = labels_ + cursor(piece, part).place;
      Id** const next = places.data();
      for (int64_t i = begin; i < end; ++i) {
        Id* const place = next[part_of[i]]++;
        *place = ids[i];
        __builtin_prefetch(reinterpret_cast<const char*>(place) + 128, 1, 2);
      }
    });
  }

  // Parts have about as many distinct ids as each other, so a thread's last one sizes its next.
  bool fill_slots() {
    const int64_t most = most_in_table(count_);
    std::vector<int64_t> expected(threads_, most / 2);
    std::atomic<bool> fitted = true;
    parallel_for(threads_, parts_, [&](int64_t part, int worker) {
      std::byte* memory = tables_ + worker * table_bytes<Id>(count_);
      const int64_t capacity = std::min(expected[worker] * 5 / 4 + kBlock, most);
      if (!fill_slots(part, memory, capacity) && !fill_slots(part, memory, most)) fitted = false;
      expected[worker] = cursor(pieces_.size(), part).slot - cursor(0, part).slot;
    });
    return fitted;
  }

  [[gnu::flatten]] bool fill_slots(int64_t part, std::byte* memory, int64_t capacity) {
    std::memset(memory, 0xff, HashTable<Id>::bytes_for(capacity));
    const HashTable<Id> table(memory, capacity, hash_seed());
    uint32_t slot = cursor(0, part).slot = cursor(0, part).place;
    const int64_t limit = slot + capacity;
    for (int64_t piece = 0; piece < pieces_.size(); ++piece) {
      const int64_t end = cursor(piece + 1, part).place;
      for (int64_t begin = cursor(piece, part).place; begin < end; begin += kBlock) {
        const int64_t count = std::min(kBlock, end - begin);
        if (slot + count > limit) return false;
        const Id* const ids = labels_ + begin;
        uint32_t* const slots = slots_ + begin;
        Misses misses;
        misses.collect(table, ids, count, [=](int64_t i, uint32_t home) {
          return (slots[i] = table.peek(home, ids[i])) == kEmpty;
        });
        misses.for_each([&](int64_t i, uint32_t home) {
          const uint32_t given = slots[i] = table.enter(home, ids[i], slot);
          slot += given == slot;
        });
      }
      cursor(piece + 1, part).slot = slot;
    }
    return true;
  }

  // Leaves each id's slot in `labels_`. An id is new if it has the next slot of its part.
  void number_slots(Cursor* cursors, int64_t begin, int64_t end, int64_t label) const {
    Id* const labels = labels_;
    const uint32_t* const slots = slots_;
    const uint16_t* const part_of = part_of_;
    std::array<uint32_t, kBlock> firsts;
    for (; begin < end; begin += kBlock) {
      int64_t count = 0;
      for (int64_t i = begin, stop = std::min(begin + kBlock, end); i < stop; ++i) {
        Cursor& next = cursors[part_of[i]];
        __builtin_prefetch(slots + next.place + 32);
        const uint32_t slot = slots[next.place++];
        const bool is_new = slot == next.slot;
        next.slot += is_new;
        labels[i] = slot;
        firsts[count] = static_cast<uint32_t>(i);
        count += is_new;
      }
      for (const uint32_t first : std::span(firsts).first(count)) {
        __builtin_prefetch(label_of_slot_ + labels[first] + 16, 1);
        label_of_slot_[labels[first]] = static_cast<uint32_t>(label);
        distinct_[label++] = ids_[first];
      }
    }
  }

  const Id* ids_;
  int64_t count_;
  Id* labels_;
  Id* distinct_;
  int threads_;
  int64_t parts_;
  Pieces pieces_;
  std::byte* tables_;  // One for each thread.
  uint32_t* slots_;    // By place in the parts.
  uint32_t* label_of_slot_;
  uint16_t* part_of_;            // By position.
  std::vector<Cursor> cursors_;  // By piece and then part. The last piece is where the parts end.
};

}  // namespace

template <typename Id>
size_t parts_workspace(int64_t count, int threads) {
  return table_count(count, threads) * table_bytes<Id>(count) +
         count * (2 * sizeof(uint32_t) + sizeof(uint16_t));
}

template <typename Id>
std::optional<int64_t> factorize_in_parts(const Id* ids, int64_t count, Id* labels, Id* distinct,
                                          std::byte* workspace, int threads) {
  return Parts<Id>(ids, count, labels, distinct, workspace, threads).run();
}

template size_t parts_workspace<uint32_t>(int64_t, int);
template size_t parts_workspace<uint64_t>(int64_t, int);
template std::optional<int64_t> factorize_in_parts(const uint32_t*, int64_t, uint32_t*, uint32_t*,
                                                   std::byte*, int);
template std::optional<int64_t> factorize_in_parts(const uint64_t*, int64_t, uint64_t*, uint64_t*,
                                                   std::byte*, int);

}  // namespace plait::cpu::native
