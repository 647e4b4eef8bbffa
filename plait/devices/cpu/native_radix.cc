// A range too large for the cache is split by its highest digit, and the parts are shared among the
// threads. One that fits is sorted lowest digit first, but only on as many high bits as it takes to
// tell most words apart; the few runs that are then out of order are sorted on their own. So random
// 64-bit words take three passes rather than eight, and each step uses up bits, whatever the data.
#include "plait/devices/cpu/native_radix.h"

#include <array>
#include <bit>
#include <cstring>
#include <limits>
#include <type_traits>
#include <utility>
#include <vector>

#include "plait/devices/cpu/native_loops.h"

namespace plait::cpu::native {
namespace {

constexpr int kMostDigitBits = 11;
constexpr int kMostPasses = 3;
constexpr int64_t kCachedBytes = 256 << 10;  // Two arrays of this size fit the second-level cache.
constexpr int64_t kPartBytes = 16 << 10;     // And two of this size fit the first.
constexpr int64_t kLeastShared = 16 << 10;   // Fewer words are not worth a second thread.
constexpr int64_t kMostInserted = 8;

int bits_of(uint64_t value) { return static_cast<int>(std::bit_width(value)); }

template <typename Word>
void sort_by_insertion(Word* words, int64_t count) {
  for (int64_t i = 1; i < count; ++i) {
    Word word = words[i];
    for (int64_t j = 0; j < i; ++j) {
      const Word other = words[j];
      words[j] = std::min(word, other);
      word = std::max(word, other);
    }
    words[i] = word;
  }
}

template <typename Word>
Word varying_bits(const Word* words, int64_t count, int threads) {
  const auto in_piece = [words](int64_t begin, int64_t end) {
    return with_host_vectors([=, first = words[0]] {
      Word varying = 0;
      for_lanes(begin, end, [&](int64_t i) { varying |= words[i] ^ first; });
      return varying;
    });
  };
  return Pieces(threads, count, kLeastStreamed).reduce(in_piece, std::bit_or<Word>());
}

// Sorts by `kPasses` digits of `width` bits from bit `low` on. Gives the array with the result.
template <int kPasses, typename Word>
[[gnu::noinline]] Word* sort_by_digits(Word* from, Word* to, int64_t count, int low, int width) {
  std::array<std::array<uint32_t, 1 << kMostDigitBits>, kPasses> starts;
  const uint32_t mask = (1 << width) - 1;
  for (auto& counts : starts) std::fill_n(counts.begin(), mask + 1, 0);
  return with_host_vectors([=, &starts]() mutable {
    for (int64_t i = 0; i < count; ++i) {
      Word digits = from[i] >> low;
#pragma GCC unroll 4
      for (int pass = 0; pass < kPasses; ++pass, digits >>= width) ++starts[pass][digits & mask];
    }
    std::array<uint32_t, kPasses> totals{};
    for (uint32_t digit = 0; digit <= mask; ++digit) {
#pragma GCC unroll 4
      for (int pass = 0; pass < kPasses; ++pass)
        totals[pass] += std::exchange(starts[pass][digit], totals[pass]);
    }
    for (int pass = 0; pass < kPasses; ++pass, low += width) {
      uint32_t* const next = starts[pass].data();
#pragma GCC unroll 4
      for (int64_t i = 0; i < count; ++i) {
        const Word word = from[i];
        to[next[word >> low & mask]++] = word;
      }
      std::swap(from, to);
    }
    return from;
  });
}

// Sorts what `from` holds into `result`, which is either `from` or `other`.
template <typename Word>
void sort_in_cache(Word* from, Word* other, Word* result, int64_t count, Word varying,
                   Word key_bits) {
  const int high = bits_of(varying), span = high - std::countr_zero(varying);
  const int widest = std::min(bits_of(count) + 1, kMostDigitBits);
  // These many bits leave about one word in thirty out of order, if they are evenly spread.
  const int wanted = std::min(span, bits_of(count) + 4);
  int passes = (wanted - 1) / widest + 1;
  if (span <= kMostPasses * widest && span <= (passes + 1) * widest && span > passes * widest)
    ++passes;
  const bool whole = span <= passes * widest;
  const int width = ((whole ? span : std::min(passes * widest, wanted + 2)) - 1) / passes + 1;
  const int low = std::max(high - passes * width, 0);
  const Word* sorted = passes == 1   ? sort_by_digits<1>(from, other, count, low, width)
                       : passes == 2 ? sort_by_digits<2>(from, other, count, low, width)
                                     : sort_by_digits<3>(from, other, count, low, width);
  if (sorted != result) std::copy_n(sorted, count, result);
  if (whole) return;

  Word* const spare = result == from ? other : from;
  for (int64_t i = 1; i < count; ++i) {
    if (result[i - 1] <= result[i]) [[likely]]
      continue;
    const Word digits = result[i] >> low;
    int64_t begin = i - 1;
    while (begin > 0 && result[begin - 1] >> low == digits) --begin;
    while (i + 1 < count && result[i + 1] >> low == digits) ++i;
    Word* const run = result + begin;
    if (const int64_t length = i + 1 - begin; length == 2) {
      std::swap(run[0], run[1]);
    } else if (length <= kMostRanked<Word>) {
      sort_by_ranks(run, length);
    } else {
      sort_in_cache(run, spare, run, length, varying_bits(run, length, 1) & key_bits, key_bits);
    }
  }
}

// Moves the words into parts by one digit, in their order. Gives where each part ends.
template <typename Word>
std::vector<int64_t> split(const Word* from, Word* to, int64_t count, int low, int width,
                           int threads) {
  const int64_t parts = int64_t{1} << width;
  const Word mask = parts - 1;
  const Pieces pieces(threads, count, kLeastShared / 2);
  std::vector<int64_t> starts(pieces.size() * parts);
  pieces.run([&](int64_t piece, int64_t begin, int64_t end) {
    with_host_vectors([=, counts = &starts[piece * parts]] {
#pragma GCC unroll 4
      for (int64_t i = begin; i < end; ++i) ++counts[from[i] >> low & mask];
    });
  });
  for (int64_t part = 0, total = 0; part < parts; ++part) {
    for (int64_t piece = 0; piece < pieces.size(); ++piece)
      total += std::exchange(starts[piece * parts + part], total);
  }
  pieces.run([&](int64_t piece, int64_t begin, int64_t end) {
    with_host_vectors([=, next = &starts[piece * parts]] {
#pragma GCC unroll 4
      for (int64_t i = begin; i < end; ++i) {
        const Word word = from[i];
        Word* const place = to + next[word >> low & mask]++;
        *place = word;
        // There are too many streams for the processor to follow.
        __builtin_prefetch(reinterpret_cast<const char*>(place) + 64, 1, 2);
      }
    });
  });
  starts.erase(starts.begin(), starts.end() - parts);
  return starts;
}

// The range's words are in `from`, which is either of the job's arrays.
template <typename Word>
void sort_range(const RadixSort<Word>& job, Word* from, int64_t begin, int64_t end, Word varying,
                int threads) {
  const int64_t count = end - begin, bytes = count * static_cast<int64_t>(sizeof(Word));
  Word* const other = from == job.words ? job.spare : job.words;
  if (count < kLeastShared) threads = 1;
  if (varying == 0 || count <= kMostRanked<Word>) {
    if (from != job.words) {
      Pieces(threads, count, kLeastStreamed).run([&](int64_t, int64_t first, int64_t last) {
        std::copy(from + begin + first, from + begin + last, job.words + begin + first);
      });
    }
    if (varying != 0) sort_by_ranks(job.words + begin, count);
  } else if (threads == 1 && bytes <= kCachedBytes) {
    sort_in_cache(from + begin, other + begin, job.words + begin, count, varying, job.key_bits);
  } else {
    const int high = bits_of(varying), span = high - std::countr_zero(varying);
    const int width = std::min({span, std::max(bits_of(bytes / kPartBytes), 6), kMostDigitBits});
    const std::vector<int64_t> ends =
        split(from + begin, other + begin, count, high - width, width, threads);
    // A part that would hold up the others gets all the threads, afterwards.
    const int64_t large = threads == 1 ? count : std::max(count / (4 * threads), kLeastShared);
    const auto sort_part = [&](int64_t part, int helpers) {
      const int64_t first = part == 0 ? 0 : ends[part - 1], length = ends[part] - first;
      if (length == 0 || (length > large) != (helpers > 1)) return;
      const Word rest = width == span ? 0 : varying_bits(other + begin + first, length, helpers);
      sort_range(job, other, begin + first, begin + ends[part], rest & job.key_bits, helpers);
    };
    parallel_for(threads, std::ssize(ends), [&](int64_t part, int) { sort_part(part, 1); });
    for (int64_t part = 0; threads > 1 && part < std::ssize(ends); ++part) sort_part(part, threads);
    return;
  }
  if (job.finish != nullptr) (*job.finish)(begin, end, threads);
}

}  // namespace

template <typename Word>
void RadixSort<Word>::sort(int64_t begin, int64_t end, Word varying, int threads) const {
  sort_range(*this, words, begin, end, varying, threads);
}

// A word's place is the number of smaller ones, which vectors count without a branch.
template <typename Word>
void sort_by_ranks(Word* words, int64_t count) {
  if (count <= kMostInserted) return sort_by_insertion(words, count);
  with_host_vectors([=] {
    using Signed = std::make_signed_t<Word>;  // Vectors have no comparison of unsigned integers.
    using Vector [[gnu::vector_size(32)]] = Signed;
    constexpr int64_t kLanes = sizeof(Vector) / sizeof(Word);
    constexpr Word kSign = std::numeric_limits<Signed>::min();
    std::array<Signed, kMostRanked<Word>> keys, ranks;
    std::array<uint8_t, kMostRanked<Word>> taken{};
    std::memset(&keys[(count - 1) & -(2 * kLanes)], 0, 2 * sizeof(Vector));
    for_lanes(0, count, [&](int64_t i) { keys[i] = static_cast<Signed>(words[i] ^ kSign); });
    for (int64_t i = 0; i < count; i += 2 * kLanes) {
      Vector first, second, first_ranks{}, second_ranks{};
      std::memcpy(&first, &keys[i], sizeof(Vector));
      std::memcpy(&second, &keys[i + kLanes], sizeof(Vector));
#pragma GCC unroll 2
      for (int64_t j = 0; j < count; ++j) {
        first_ranks -= first > keys[j];
        second_ranks -= second > keys[j];
      }
      std::memcpy(&ranks[i], &first_ranks, sizeof(Vector));
      std::memcpy(&ranks[i + kLanes], &second_ranks, sizeof(Vector));
    }
    for (int64_t i = 0; i < count; ++i) words[ranks[i] + taken[ranks[i]]++] = keys[i] ^ kSign;
  });
}

template struct RadixSort<uint32_t>;
template struct RadixSort<uint64_t>;
template void sort_by_ranks(uint32_t*, int64_t);
template void sort_by_ranks(uint64_t*, int64_t);

}  // namespace plait::cpu::native
