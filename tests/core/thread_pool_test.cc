#include "plait/core/thread_pool.h"

#include <gtest/gtest.h>
#include <sched.h>
#include <unistd.h>
#include <xmmintrin.h>

#include <atomic>
#include <chrono>
#include <cstdlib>
#include <filesystem>
#include <fstream>
#include <map>
#include <random>
#include <stdexcept>
#include <thread>
#include <vector>

#include "plait/core/cgroup.h"

namespace plait {
namespace {

// Checks the whole contract of one call: each task once, and each worker number one at a time.
bool runs_correctly(int threads, int count) {
  std::vector<int> runs(count);
  std::vector<std::atomic<bool>> in_use(threads);
  std::atomic<bool> ok = true;
  parallel_for(threads, count, [&](int64_t task, int worker) {
    if (worker < 0 || worker >= threads || in_use[worker].exchange(true)) {
      ok = false;
      return;
    }
    ++runs[task];
    in_use[worker] = false;
  });
  return ok && runs == std::vector<int>(count, 1);
}

// Runs `function(task, worker)` in each of `threads` tasks once all have started, which takes that
// many threads. Returns false if they never meet.
template <typename Function>
bool on_every_thread(int threads, Function function) {
  const auto deadline = std::chrono::steady_clock::now() + std::chrono::seconds(60);
  std::atomic<int> arrived = 0;
  std::atomic<bool> met = true;
  parallel_for(threads, threads, [&](int64_t task, int worker) {
    for (++arrived; arrived < threads && met; std::this_thread::yield()) {
      if (std::chrono::steady_clock::now() > deadline) met = false;
    }
    function(task, worker);
  });
  return met;
}

TEST(ThreadPool, RunsEachTaskOnceWhateverCameBefore) {
  std::mt19937 random(1);
  for (int call = 0; call < 5000; ++call) {
    const int threads = 1 + random() % 7, count = random() % 40;
    ASSERT_TRUE(runs_correctly(threads, count)) << threads << " threads, " << count << " tasks";
  }
  EXPECT_TRUE(runs_correctly(3, 100003));
}

TEST(ThreadPool, GivesEachThreadItsOwnTaskAfterSleepingToo) {
  for (const int threads : {2, 7, 23, 2}) {
    EXPECT_TRUE(
        on_every_thread(threads, [](int64_t task, int worker) { EXPECT_EQ(task, worker); }));
    std::this_thread::sleep_for(std::chrono::milliseconds(5));
  }
}

TEST(ThreadPool, TakesOverTheTasksOfAThreadThatIsHeldUp) {
  for (const int slow : {0, 50}) {
    std::atomic<int> done = 0;
    const auto deadline = std::chrono::steady_clock::now() + std::chrono::seconds(60);
    parallel_for(2, 100, [&](int64_t task, int) {
      while (task == slow && done < 99 && std::chrono::steady_clock::now() < deadline) {
        std::this_thread::yield();
      }
      EXPECT_TRUE(task != slow || done == 99);
      ++done;
    });
  }
}

TEST(ThreadPool, WaitsForATaskThatOutlastsItsSpinning) {
  std::atomic<bool> finished = false;
  EXPECT_TRUE(on_every_thread(2, [&](int64_t, int worker) {
    if (worker == 0) return;
    std::this_thread::sleep_for(std::chrono::milliseconds(20));
    finished = true;
  }));
  EXPECT_TRUE(finished);
}

TEST(ThreadPool, ServesConcurrentAndNestedCalls) {
  std::vector<std::jthread> callers;
  for (int caller = 0; caller < 4; ++caller) {
    callers.emplace_back([] {
      for (int call = 0; call < 300; ++call) {
        EXPECT_TRUE(runs_correctly(3, 17));
        parallel_for(2, 3, [](int64_t, int) { EXPECT_TRUE(runs_correctly(2, 5)); });
      }
    });
  }
}

TEST(ThreadPool, RethrowsAWorkersExceptionAndCarriesOn) {
  const auto throw_on_workers = [](int64_t, int worker) {
    if (worker != 0) throw std::range_error("from a task");
  };
  EXPECT_THROW(on_every_thread(3, throw_on_workers), std::range_error);
  EXPECT_TRUE(runs_correctly(3, 20));
}

TEST(ThreadPool, WorkersRoundAsTheCallerDoes) {
  for (const unsigned mode : {_MM_FLUSH_ZERO_OFF, _MM_FLUSH_ZERO_ON, _MM_FLUSH_ZERO_OFF}) {
    _MM_SET_FLUSH_ZERO_MODE(mode);
    EXPECT_TRUE(
        on_every_thread(3, [&](int64_t, int) { EXPECT_EQ(_MM_GET_FLUSH_ZERO_MODE(), mode); }));
  }
}

TEST(ThreadPool, WorksInAForkedChildAndLetsItExit) {
  ASSERT_TRUE(runs_correctly(3, 10));
  const auto child = [] { std::exit(on_every_thread(3, [](int64_t, int) {}) ? 0 : 1); };
  EXPECT_EXIT(child(), testing::ExitedWithCode(0), "");
}

TEST(ThreadPool, CountsOnlyTheCpusInTheAffinityMask) {
  std::jthread([] {
    cpu_set_t one;
    CPU_ZERO(&one);
    CPU_SET(sched_getcpu(), &one);
    ASSERT_EQ(sched_setaffinity(0, sizeof(one), &one), 0);
    EXPECT_EQ(available_threads(), 1);
  });
}

// The limit, or 0 for none, on a machine whose files are these.
int limit_with(const std::map<std::string, std::string>& files) {
  const std::string root = testing::TempDir() + "plait-cgroup-" + std::to_string(getpid());
  for (const auto& [path, text] : files) {
    std::filesystem::create_directories(std::filesystem::path(root + path).parent_path());
    std::ofstream(root + path) << text;
  }
  const int limit = cgroup_cpu_limit(root).value_or(0);
  std::filesystem::remove_all(root);
  return limit;
}

TEST(Cgroup, TakesTheTightestAncestorInVersion2) {
  std::map<std::string, std::string> files = {
      {"/proc/self/mountinfo", "30 23 0:26 / /cg rw shared:4 - cgroup2 cgroup2 rw,nsdelegate\n"},
      {"/proc/self/cgroup", "0::/a/b:c/d\n"},
      {"/cg/a/b:c/d/cpu.max", "max 100000\n"}};
  EXPECT_EQ(limit_with(files), 0);
  files["/cg/a/b:c/cpu.max"] = "800000 100000\n";
  EXPECT_EQ(limit_with(files), 8);
  files["/cg/a/cpu.max"] = "250000 100000\n";
  EXPECT_EQ(limit_with(files), 3);
  files["/cg/cpu.max"] = "1000 100000\n";
  EXPECT_EQ(limit_with(files), 1);
}

TEST(Cgroup, FindsAVersion1GroupBelowAContainersMount) {
  std::map<std::string, std::string> files = {
      {"/proc/self/mountinfo",
       "39 36 0:35 /pod/x /cg/cpuset rw - cgroup cgroup rw,cpuset\n"
       "37 36 0:33 /pod/x /cg/cpu,cpuacct rw - cgroup cgroup rw,cpu,cpuacct\n"},
      {"/proc/self/cgroup", "3:cpuset:/pod/x\n2:cpu,cpuacct:/pod/x/job\n0::/\n"},
      {"/cg/cpu,cpuacct/cpu.cfs_quota_us", "-1\n"},
      {"/cg/cpu,cpuacct/cpu.cfs_period_us", "100000\n"}};
  EXPECT_EQ(limit_with(files), 0);
  files["/cg/cpu,cpuacct/cpu.cfs_quota_us"] = "400000\n";
  EXPECT_EQ(limit_with(files), 4);
  files["/cg/cpu,cpuacct/job/cpu.cfs_quota_us"] = "100000\n";
  files["/cg/cpu,cpuacct/job/cpu.cfs_period_us"] = "50000\n";
  EXPECT_EQ(limit_with(files), 2);
}

TEST(Cgroup, SetsNoLimitWhenFilesAreMissingOrGarbled) {
  EXPECT_EQ(limit_with({}), 0);
  EXPECT_EQ(limit_with({{"/proc/self/mountinfo", "junk\n - \n1 2 0:1 / /cg rw - cgroup2 none rw\n"},
                        {"/proc/self/cgroup", "junk\n0::relative\n"},
                        {"/cg/cpu.max", "5 0\n"}}),
            0);
}

}  // namespace
}  // namespace plait
