// The yardstick of the `matmul` benchmark: `float32` multiply-adds that touch no memory, in the
// widest vectors that the processor has, on the same pool. Each line of input asks for a number of
// them, whose seconds it prints.
#include <immintrin.h>

#include <chrono>
#include <cstdint>
#include <iostream>
#include <string>
#include <vector>

#include "plait/core/thread_pool.h"

namespace {

// Two units with a latency of up to five cycles need ten independent sums. Twelve leave room for
// the factors in sixteen registers.
constexpr int kChains = 12;
// A task is short, so a thread that is late or slow does not hold up the others. Its sums stay
// exact.
constexpr int kTurns = 1 << 15;

// Each adds `one * one` to every lane of every chain at each turn, and gives one lane's total.
// The empty `asm` hides values from the compiler, which could otherwise merge the chains.

[[gnu::target("avx512f")]] float add_in_512_bits(float one) {
  const __m512 factor = _mm512_set1_ps(one);
  __m512 sums[kChains] = {};
  for (int turn = 0; turn < kTurns; ++turn) {
#pragma GCC unroll kChains
    for (__m512& sum : sums) {
      sum = _mm512_fmadd_ps(factor, factor, sum);
      asm volatile("" : "+v"(sum));
    }
  }
  __m512 total = {};
#pragma GCC unroll kChains
  for (const __m512& sum : sums) total += sum;
  return total[0];
}

[[gnu::target("fma")]] float add_in_256_bits(float one) {
  const __m256 factor = _mm256_set1_ps(one);
  __m256 sums[kChains] = {};
  for (int turn = 0; turn < kTurns; ++turn) {
#pragma GCC unroll kChains
    for (__m256& sum : sums) {
      sum = _mm256_fmadd_ps(factor, factor, sum);
      asm volatile("" : "+x"(sum));
    }
  }
  __m256 total = {};
#pragma GCC unroll kChains
  for (const __m256& sum : sums) total += sum;
  return total[0];
}

float add_in_128_bits(float one) {
  __m128 factor = _mm_set1_ps(one);
  __m128 sums[kChains] = {};
  for (int turn = 0; turn < kTurns; ++turn) {
#pragma GCC unroll kChains
    for (__m128& sum : sums) {
      asm volatile("" : "+x"(factor));
      sum += factor * factor;
    }
  }
  __m128 total = {};
#pragma GCC unroll kChains
  for (const __m128& sum : sums) total += sum;
  return total[0];
}

struct Method {
  float (*add)(float one);
  int lanes;
};

Method widest() {
  if (__builtin_cpu_supports("avx512f")) return {add_in_512_bits, 16};
  if (__builtin_cpu_supports("fma")) return {add_in_256_bits, 8};
  return {add_in_128_bits, 4};
}

}  // namespace

int main(int argc, char** argv) {
  if (argc != 2) {
    std::cerr << "usage: peak THREADS\n";
    return 2;
  }
  const int threads = std::stoi(argv[1]);
  const Method method = widest();
  const int64_t each = int64_t{kTurns} * kChains * method.lanes;
  const auto one = static_cast<float>(argc - 1);

  for (std::string line; std::getline(std::cin, line);) {
    const int64_t asked = std::stoll(line), tasks = (asked + each - 1) / each;
    std::vector<float> totals(tasks);
    const auto start = std::chrono::steady_clock::now();
    plait::parallel_for(threads, tasks, [&](int64_t task, int) { totals[task] = method.add(one); });
    const std::chrono::duration<double> seconds = std::chrono::steady_clock::now() - start;
    for (const float total : totals) {
      if (total != kTurns * kChains) return 1;
    }
    const double share = static_cast<double>(asked) / static_cast<double>(tasks * each);
    std::cout << seconds.count() * share << '\n' << std::flush;
  }
}
