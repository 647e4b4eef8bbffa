// The yardstick of the `chain` benchmark: a loop that reads and writes the same bytes with next to
// no arithmetic, on the same pool and kind of memory. Each line of input asks for one pass, whose
// seconds it prints.
#include <chrono>
#include <cstdint>
#include <iostream>
#include <string>

#include "plait/core/storage.h"
#include "plait/core/thread_pool.h"

namespace {

[[gnu::target_clones("avx2", "default")]]
void add_one(const float* __restrict x, float* __restrict y, int64_t count) {
  // At -O2, the compiler vectorises only a loop that leaves no remainder.
  const int64_t whole = count & ~int64_t{7};
  for (int64_t i = 0; i < whole; ++i) y[i] = x[i] + 1;
  for (int64_t i = whole; i < count; ++i) y[i] = x[i] + 1;
}

}  // namespace

int main(int argc, char** argv) {
  if (argc != 3) {
    std::cerr << "usage: plain_loop FLOATS THREADS\n";
    return 2;
  }
  const int64_t count = std::stoll(argv[1]);
  const int threads = std::stoi(argv[2]);
  const auto source = plait::Storage::allocate(count * sizeof(float));
  const auto target = plait::Storage::allocate(count * sizeof(float));
  auto* x = reinterpret_cast<float*>(source->data());
  auto* y = reinterpret_cast<float*>(target->data());
  for (int64_t i = 0; i < count; ++i) x[i] = static_cast<float>(i % 1000);

  bool checked = false;
  for (std::string line; std::getline(std::cin, line); checked = true) {
    const auto start = std::chrono::steady_clock::now();
    plait::parallel_for(threads, threads, [&](int64_t part, int) {
      const int64_t begin = count * part / threads, end = count * (part + 1) / threads;
      add_one(x + begin, y + begin, end - begin);
    });
    const std::chrono::duration<double> seconds = std::chrono::steady_clock::now() - start;
    for (int64_t i = 0; !checked && i < count; ++i) {
      if (y[i] != x[i] + 1) return 1;
    }
    std::cout << seconds.count() << '\n' << std::flush;
  }
}
