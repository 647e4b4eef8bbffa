// What the native kernels share: work cut into pieces for the pool, and loops that use the host's
// vectors although Plait is built for the oldest processors.
#pragma once

#include <algorithm>
#include <cstdint>
#include <numeric>
#include <vector>

#include "plait/core/thread_pool.h"

namespace plait::cpu::native {

// The positions below `count`, in pieces of equal length but for the last.
class Pieces {
 public:
  // Each thread gets several, so that a slow one can be relieved, but none shorter than `least`.
  Pieces(int threads, int64_t count, int64_t least) : threads_(threads), count_(count) {
    if (threads == 1 || count < 2 * least) return;
    constexpr int64_t kEach = 4;
    pieces_ = std::min(threads * kEach, count / least);
    if (pieces_ > threads) pieces_ -= pieces_ % threads;
    length_ = (count - 1) / pieces_ + 1;
    pieces_ = (count - 1) / length_ + 1;
  }

  int64_t size() const { return pieces_; }

  // Calls `function(piece, begin, end)` for each.
  template <typename Function>
  void run(const Function& function) const {
    if (pieces_ == 1) return function(int64_t{0}, int64_t{0}, count_);
    parallel_for(threads_, pieces_, [&](int64_t piece, int /*worker*/) {
      function(piece, piece * length_, std::min((piece + 1) * length_, count_));
    });
  }

  // Gives `function(begin, end)` of the pieces, combined in order.
  template <typename Function, typename Combine>
  auto reduce(const Function& function, const Combine& combine) const {
    if (pieces_ == 1) return function(int64_t{0}, count_);
    std::vector<decltype(function(count_, count_))> parts(pieces_);
    run([&](int64_t piece, int64_t begin, int64_t end) { parts[piece] = function(begin, end); });
    return std::accumulate(parts.begin() + 1, parts.end(), parts.front(), combine);
  }

 private:
  int threads_;
  int64_t count_;
  int64_t pieces_ = 1;
  int64_t length_ = 0;
};

// A piece of a pass that streams through memory: a shorter one is not worth a thread.
inline constexpr int64_t kLeastStreamed = 16 << 10;

template <typename Function>
[[gnu::target("avx2,bmi,bmi2,popcnt"), gnu::flatten]] auto with_avx2(Function function) {
  return function();
}

// Runs `function`, compiled for AVX2 if the processor has it. It should capture by value, since a
// store might change what a reference shows.
template <typename Function>
auto with_host_vectors(Function function) {
  const bool modern = __builtin_cpu_supports("avx2") && __builtin_cpu_supports("bmi2");
  return modern ? with_avx2(function) : function();
}

// Calls `function(i)` from `begin` up to `end`. No turn may read what another stores. At -O2 GCC
// vectorises only a loop that leaves no remainder, so the remainder has a loop of its own.
template <typename Function>
[[gnu::always_inline]] inline void for_lanes(int64_t begin, int64_t end, Function function) {
  const uint64_t whole = static_cast<uint64_t>(end - begin) & ~uint64_t{31};
#ifndef __clang__
#pragma GCC ivdep
#endif
  for (uint64_t i = 0; i < whole; ++i) function(begin + static_cast<int64_t>(i));
  for (int64_t i = begin + static_cast<int64_t>(whole); i < end; ++i) function(i);
}

}  // namespace plait::cpu::native
