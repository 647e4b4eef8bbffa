#include "plait/devices/cpu/native_scan.h"

#include <emmintrin.h>

#include <bit>
#include <type_traits>
#include <utility>

#include "plait/devices/cpu/native_loops.h"

namespace plait::cpu::native {
namespace {

constexpr int64_t kBlockBytes = 32 << 10;
constexpr int64_t kBlocksPerThread = 8;  // In a round, whose terms are read twice from the cache.
constexpr int64_t kLeastPerThread = 64 << 10;

// Any byte but 0 is true.
struct Flag {
  template <typename T>
  explicit operator T() const {
    return byte != 0;
  }

  uint8_t byte;
};

template <typename Function>
void with_terms(const void* terms, DType dtype, const Function& function) {
  const auto of_width = [&]<typename T>(T) {
    return dtype.is_signed() ? function(static_cast<const T*>(terms))
                             : function(static_cast<const std::make_unsigned_t<T>*>(terms));
  };
  if (dtype.is_bool()) return function(static_cast<const Flag*>(terms));
  if (dtype.bits() == 8) return of_width(int8_t{});
  if (dtype.bits() == 16) return of_width(int16_t{});
  return dtype.bits() == 32 ? of_width(int32_t{}) : of_width(int64_t{});
}

int useful_threads(int64_t work, int threads) {
  return static_cast<int>(std::clamp<int64_t>(work / kLeastPerThread, 1, threads));
}

// Calls `write(begin, end, before, after)` for each block, with the totals up to its two ends.
// `total(begin, end)` is that of one block, and `add` combines two. Gives the total of all.
template <typename Total, typename Add, typename Write>
uint64_t scan_blocks(int threads, int64_t count, int64_t longest, const Total& total,
                     const Add& add, const Write& write) {
  const int64_t most = threads * kBlocksPerThread;
  const int64_t length = std::clamp<int64_t>((count + most - 1) / most, 1, longest);
  std::vector<uint64_t> totals(most + 1);
  for (int64_t start = 0; start < count; start += most * length) {
    const int64_t blocks = std::min(most, (count - start - 1) / length + 1);
    const auto edge = [&](int64_t block) { return std::min(start + block * length, count); };
    parallel_for(threads, blocks, [&](int64_t block, int) {
      totals[block + 1] = total(edge(block), edge(block + 1));
    });
    std::partial_sum(totals.begin(), totals.begin() + blocks + 1, totals.begin(), add);
    parallel_for(threads, blocks, [&](int64_t block, int) {
      write(edge(block), edge(block + 1), totals[block], totals[block + 1]);
    });
    totals[0] = totals[blocks];
  }
  return totals[0];
}

// For a block at most, so that terms of a byte cannot overflow the narrower lanes that they get.
template <typename Term>
uint64_t sum(const Term* terms, int64_t begin, int64_t end) {
  return with_host_vectors([=] {
    std::conditional_t<sizeof(Term) == 1, int32_t, uint64_t> total = 0;
    for_lanes(begin, end, [&](int64_t i) { total += static_cast<decltype(total)>(terms[i]); });
    return static_cast<uint64_t>(total);
  });
}

template <typename Term, typename Result>
void running_sum_of(const Term* terms, int64_t count, Result* result, int threads) {
  const auto write = [=](int64_t begin, int64_t end, uint64_t total, uint64_t /*after*/) {
#pragma GCC unroll 4
    for (int64_t i = begin; i < end; ++i)
      result[i] = static_cast<Result>(total += static_cast<uint64_t>(terms[i]));
  };
  threads = useful_threads(count, threads);
  if (threads == 1) return write(0, count, 0, 0);
  const auto total = [=](int64_t begin, int64_t end) { return sum(terms, begin, end); };
  scan_blocks(threads, count, kBlockBytes / sizeof(Term), total, std::plus<>(), write);
}

// What one block of counts writes: the places from `next` on, and none from `limit` on.
struct Places {
  int64_t* next;
  int64_t* limit;
};

Places repeat(const Flag* mask, int64_t begin, int64_t end, Places places) {
  return with_host_vectors([=]() mutable {
    int64_t* next = places.next;
    for (; end - begin >= 64 && places.limit - next >= 64; begin += 64) {
      uint64_t picked = 0;
#pragma GCC unroll 4
      for (int first = 0; first < 64; first += 16) {
        const __m128i bytes =
            _mm_loadu_si128(reinterpret_cast<const __m128i*>(mask + begin + first));
        const int zeros = _mm_movemask_epi8(_mm_cmpeq_epi8(bytes, _mm_setzero_si128()));
        picked |= static_cast<uint64_t>(zeros ^ 0xffff) << first;
      }
      // Eight at a time, so that the loop's end can be predicted. The excess is overwritten.
      int64_t* place = next;
      for (next += std::popcount(picked); place < next; place += 8) {
#pragma GCC unroll 8
        for (int k = 0; k < 8; ++k, picked &= picked - 1)
          place[k] = begin + std::countr_zero(picked);
      }
    }
    for (; begin < end && next < places.limit; ++begin) {
      *next = begin;
      next += mask[begin].byte != 0;
    }
    return Places{next, places.limit};
  });
}

// Without a branch, since counts of 0 are common.
template <typename Count>
uint64_t at_least_zero(Count count) {
  if constexpr (std::is_unsigned_v<Count>) return count;
  return count & ~(static_cast<int64_t>(count) >> 63);
}

template <typename Count>
int64_t bounded(Count count, int64_t most) {
  return static_cast<int64_t>(std::min<uint64_t>(at_least_zero(count), most));
}

template <typename Count>
Places repeat(const Count* counts, int64_t begin, int64_t end, Places places) {
  return with_host_vectors([=]() mutable {
    constexpr int64_t kStride = 8;
    for (int64_t i = begin; i < end; ++i) {
      const int64_t room = places.limit - places.next, count = bounded(counts[i], room);
      if (room - count < kStride) [[unlikely]] {
        std::fill_n(places.next, count, i);
      } else {  // Whole strides, so that a short run takes no branch. The excess is overwritten.
        int64_t done = 0;
        do {
#pragma GCC unroll 8
          for (int64_t k = 0; k < kStride; ++k) places.next[done + k] = i;
        } while ((done += kStride) < count);
      }
      places.next += count;
    }
    return places;
  });
}

template <typename Count>
void repetitions_of(const Count* counts, int64_t count, int64_t* result, int64_t size,
                    int threads) {
  threads = useful_threads(count / 4 + size, threads);
  Places rest = {result, result + size};
  if (threads == 1) {
    rest = repeat(counts, 0, count, rest);
  } else {
    const auto add = [size](uint64_t a, uint64_t b) { return std::min<uint64_t>(a + b, size); };
    const auto total = [=](int64_t begin, int64_t end) {
      if constexpr (std::is_same_v<Count, Flag>) {
        return sum(counts, begin, end);
      } else {
        __uint128_t places = 0;
        for (int64_t i = begin; i < end; ++i) places += at_least_zero(counts[i]);
        return static_cast<uint64_t>(std::min<__uint128_t>(places, size));
      }
    };
    const auto write = [&](int64_t begin, int64_t end, uint64_t before, uint64_t after) {
      repeat(counts, begin, end, {result + before, result + after});
    };
    rest.next += scan_blocks(threads, count, kBlockBytes / sizeof(Count), total, add, write);
  }
  Pieces(threads, rest.limit - rest.next, kLeastStreamed)
      .run([&](int64_t, int64_t begin, int64_t end) {
        std::fill(rest.next + begin, rest.next + end, count);
      });
}

}  // namespace

void running_sum(const void* terms, DType dtype, int64_t count, void* result, DType result_dtype,
                 int threads) {
  if (result_dtype.bits() == 32) {
    return running_sum_of(static_cast<const uint32_t*>(terms), count,
                          static_cast<uint32_t*>(result), threads);
  }
  with_terms(terms, dtype, [&](const auto* typed) {
    running_sum_of(typed, count, static_cast<uint64_t*>(result), threads);
  });
}

void repetitions(const void* counts, DType dtype, int64_t count, int64_t* result, int64_t size,
                 int threads) {
  with_terms(counts, dtype,
             [&](const auto* typed) { repetitions_of(typed, count, result, size, threads); });
}

}  // namespace plait::cpu::native
