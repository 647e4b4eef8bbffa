// Sorts unsigned words by their digits.
#pragma once

#include <cstdint>
#include <functional>

namespace plait::cpu::native {

// `Word` is `uint32_t` or `uint64_t`.
template <typename Word>
struct RadixSort {
  // Is told of each range that has reached its place, while that is still in the cache, and how
  // many threads it may use. It may change that range of both arrays.
  using Finish = std::function<void(int64_t begin, int64_t end, int threads)>;

  // Sorts a range of `words` that differ in no key bits but those of `varying`.
  void sort(int64_t begin, int64_t end, Word varying, int threads) const;

  Word* words;
  Word* spare;  // As long as `words`.
  // The high bits that need sorting. Words with equal keys are in order already, and are never in
  // two of the ranges that `finish` is told of.
  Word key_bits;
  const Finish* finish = nullptr;
};

// Up to this many words are sorted by comparing each with every other.
template <typename Word>
inline constexpr int64_t kMostRanked = sizeof(Word) == 4 ? 128 : 64;

// Sorts that few in place.
template <typename Word>
void sort_by_ranks(Word* words, int64_t count);

}  // namespace plait::cpu::native
