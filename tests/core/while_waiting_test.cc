#include <gtest/gtest.h>

#include <atomic>
#include <thread>

#include "plait/core/thread_pool.h"

namespace plait {
namespace {

void count(void* counter) { ++*static_cast<std::atomic<int>*>(counter); }

// The worker's task ends only once the caller, whose own task is done, has been idle three times.
void wait_for_idling(const std::atomic<int>& idled) {
  const int before = idled;
  std::atomic<bool> started = false;
  parallel_for(2, 2, [&](int64_t /*task*/, int worker) {
    if (worker != 0) started = true;
    while (worker == 0 ? !started : idled < before + 3) std::this_thread::yield();
  });
}

TEST(WhileWaiting, RunsAsTheCallerWaitsAndNests) {
  std::atomic<int> outer = 0, inner = 0;
  const WhileWaiting waiting(count, &outer);
  {
    const WhileWaiting nested(count, &inner);
    wait_for_idling(inner);
    EXPECT_EQ(outer, 0);
  }
  const int inner_total = inner;
  wait_for_idling(outer);
  EXPECT_EQ(inner, inner_total);
}

}  // namespace
}  // namespace plait
