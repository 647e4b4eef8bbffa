// A call deals its tasks out in equal runs, one to each thread, so that the same data meets the
// same cache from one kernel to the next. A thread takes from the front of its own run, and then
// from the back of the others'. The call ends when the tasks are done, not when the workers have
// reported, so one that is asleep or has lost its CPU delays nobody.
#include "plait/core/thread_pool.h"

#include <immintrin.h>
#include <linux/futex.h>
#include <pthread.h>
#include <sched.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <chrono>
#include <csignal>
#include <ctime>
#include <exception>
#include <memory>
#include <optional>
#include <thread>
#include <utility>

#include "plait/core/cgroup.h"

namespace plait {
namespace {

using Clock = std::chrono::steady_clock;
using std::chrono::microseconds;

constexpr int kMaxThreads = 1024;
constexpr size_t kCacheLine = 64;
// Long enough to bridge the serial kernels of a run, and short enough that an idle process is idle.
constexpr microseconds kSpinTime{300};
// After this, a spinning worker offers its CPU to anything else that wants it.
constexpr microseconds kGreedyTime{20};
// Waking a thread takes a system call, so each thread wakes only this many others.
constexpr int kWakeFanOut = 4;
constexpr timespec kIdleInterval{.tv_sec = 0, .tv_nsec = 5'000'000};

thread_local const WhileWaiting* while_waiting = nullptr;

// Spins until `ready()`, and returns whether that happened within `limit`.
template <typename Ready>
bool spin_until(microseconds limit, microseconds yield_after, const Ready& ready) {
  for (std::optional<Clock::time_point> start;;) {
    for (int round = 0; round < 32; ++round) {
      if (ready()) return true;
      _mm_pause();
    }
    const Clock::time_point now = Clock::now();
    if (!start) start = now;
    if (now - *start >= limit) return false;
    if (now - *start >= yield_after) sched_yield();
  }
}

// Where one thread sleeps. Waking it costs a load unless it is really asleep.
class Sleeper {
 public:
  // Whoever makes `ready()` true calls `wake` afterwards. Both use sequentially consistent order.
  template <typename Ready>
  void sleep_until(const Ready& ready, const WhileWaiting* waiting = nullptr) {
    for (asleep_ = 1; !ready(); asleep_ = 1) {
      futex(FUTEX_WAIT_PRIVATE, waiting != nullptr ? &kIdleInterval : nullptr);
      if (waiting != nullptr) waiting->idle();
    }
    asleep_ = 0;
  }
  void wake() {
    if (asleep_ != 0 && asleep_.exchange(0) != 0) futex(FUTEX_WAKE_PRIVATE);
  }

 private:
  void futex(int operation, const timespec* timeout = nullptr) {
    syscall(SYS_futex, &asleep_, operation, 1, timeout, nullptr, 0);
  }

  std::atomic<uint32_t> asleep_ = 0;
};

// The batches of tasks that one thread has left. It names the call's thread count so that a worker
// that arrives late, during a later call with fewer threads, can tell that it is not wanted.
struct Run {
  uint64_t threads : 12, begin : 26, end : 26;
};
constexpr int64_t kMaxBatches = (int64_t{1} << 26) - 1;
static_assert(std::atomic<Run>::is_always_lock_free);

class Pool {
 public:
  // Returns false, having run nothing, if another call has the pool.
  bool try_run(int threads, int64_t count, Task task, void* context) {
    if (busy_.exchange(true, std::memory_order_acquire)) return false;
    threads = start_workers(threads);
    const int64_t batch_size = (count - 1) / kMaxBatches + 1;
    const int64_t batches = (count - 1) / batch_size + 1;
    call_ = {task, context, count, batch_size, _mm_getcsr()};
    unfinished_.store(batches, std::memory_order_relaxed);
    for (int thread = threads - 1; thread >= 0; --thread) {
      const Run run{static_cast<uint64_t>(threads),
                    static_cast<uint64_t>(batches * thread / threads),
                    static_cast<uint64_t>(batches * (thread + 1) / threads)};
      Seat& seat = seats_[thread];
      seat.run.store(run, std::memory_order_release);
      seat.calls.store(seat.calls.load(std::memory_order_relaxed) + 1, std::memory_order_release);
    }
    std::atomic_thread_fence(std::memory_order_seq_cst);

    take_part(0);
    const auto finished = [&] { return unfinished_ == 0; };
    const microseconds limit = spin_time(threads);
    if (!spin_until(limit, limit, finished)) caller_.sleep_until(finished, while_waiting);

    const std::exception_ptr error = failed_ ? std::exchange(error_, nullptr) : nullptr;
    if (error) failed_ = false;
    busy_.store(false, std::memory_order_release);
    if (error) std::rethrow_exception(error);
    return true;
  }

 private:
  struct Call {
    Task task;
    void* context;
    int64_t count;
    int64_t batch_size;
    unsigned float_mode;
  };

  // Seat 0 is the caller's.
  struct alignas(kCacheLine) Seat {
    std::atomic<Run> run{};
    std::atomic<uint64_t> calls = 0;
    Sleeper sleeper;
  };

  // With more threads than CPUs, one that spins keeps another from working.
  microseconds spin_time(int threads) const {
    return threads <= cpus_ ? kSpinTime : microseconds{};
  }

  // Returns how many threads there are to use: fewer than asked if the system refuses more.
  int start_workers(int threads) {
    if (threads <= started_) return threads;
    // The host's signal handlers expect the host's threads. A worker inherits this mask.
    sigset_t blocked, previous;
    sigfillset(&blocked);
    for (const int fault : {SIGSEGV, SIGBUS, SIGFPE, SIGILL}) sigdelset(&blocked, fault);
    pthread_sigmask(SIG_SETMASK, &blocked, &previous);
    try {
      for (; started_ < threads; ++started_) std::thread(&Pool::serve, this, started_).detach();
    } catch (const std::exception&) {
      threads = started_;
    }
    pthread_sigmask(SIG_SETMASK, &previous, nullptr);
    return threads;
  }

  [[noreturn]] void serve(int worker) {
    pthread_setname_np(pthread_self(), "plait-worker");
    Seat& seat = seats_[worker];
    uint64_t seen = 0;
    const auto called = [&] { return seat.calls != seen; };
    for (int threads = 0;;) {
      if (!spin_until(spin_time(threads), kGreedyTime, called)) seat.sleeper.sleep_until(called);
      seen = seat.calls;
      threads = take_part(worker);
    }
  }

  // Runs batches until none is left to take. Returns the call's thread count.
  int take_part(int worker) {
    const int threads = seats_[worker].run.load().threads;
    const int first = worker * kWakeFanOut + 1;
    for (int other = first; other < std::min(first + kWakeFanOut, threads); ++other) {
      seats_[other].sleeper.wake();
    }
    int64_t done = 0;
    for (int step = 0; step < threads; ++step) {
      Seat& seat = seats_[(worker + step) % threads];
      for (; const std::optional<int64_t> batch = take(seat, worker, step == 0); ++done) {
        // The call cannot end while `done` is unreported, so only now is `call_` safe to read.
        if (done == 0 && worker != 0) adopt_float_mode();
        run_batch(*batch, worker);
      }
    }
    if (done > 0 && unfinished_.fetch_sub(done) == done) caller_.wake();
    return threads;
  }

  static std::optional<int64_t> take(Seat& seat, int worker, bool from_front) {
    for (Run run = seat.run; run.begin < run.end && worker < static_cast<int>(run.threads);) {
      Run rest = run;
      const int64_t batch = from_front ? rest.begin++ : --rest.end;
      if (seat.run.compare_exchange_weak(run, rest)) return batch;
    }
    return std::nullopt;
  }

  // A result must not depend on which thread computed it, even if the host flushes subnormals.
  void adopt_float_mode() const {
    if (((_mm_getcsr() ^ call_.float_mode) & ~_MM_EXCEPT_MASK) != 0) _mm_setcsr(call_.float_mode);
  }

  void run_batch(int64_t batch, int worker) {
    if (failed_.load(std::memory_order_relaxed)) return;
    const int64_t begin = batch * call_.batch_size;
    const int64_t end = begin + std::min(call_.batch_size, call_.count - begin);
    try {
      for (int64_t task = begin; task < end; ++task) call_.task(call_.context, task, worker);
    } catch (...) {
      if (!failed_.exchange(true)) error_ = std::current_exception();
    }
  }

  // Only the thread that holds `busy_` touches these.
  alignas(kCacheLine) std::atomic<bool> busy_ = false;
  int started_ = 1;

  alignas(kCacheLine) Call call_{};
  std::atomic<bool> failed_ = false;
  std::exception_ptr error_;

  alignas(kCacheLine) std::atomic<int64_t> unfinished_ = 0;
  Sleeper caller_;

  alignas(kCacheLine) const int cpus_ = available_threads();
  std::array<Seat, kMaxThreads> seats_;
};

// Never destroyed, since a thread may be using it while the process exits.
std::atomic<Pool*> the_pool = nullptr;

// A forked child has none of the workers, so it starts a pool of its own.
[[maybe_unused]] const int kForkHandler =
    pthread_atfork(nullptr, nullptr, [] { the_pool = nullptr; });

Pool& pool() {
  Pool* existing = the_pool.load(std::memory_order_acquire);
  if (existing != nullptr) return *existing;
  auto fresh = std::make_unique<Pool>();
  return the_pool.compare_exchange_strong(existing, fresh.get()) ? *fresh.release() : *existing;
}

}  // namespace

WhileWaiting::WhileWaiting(void (*idle)(void* context), void* context)
    : idle_(idle), context_(context), outer_(std::exchange(while_waiting, this)) {}

WhileWaiting::~WhileWaiting() { while_waiting = outer_; }

int available_threads() {
  static const int quota = cgroup_cpu_limit().value_or(kMaxThreads);
  std::array<cpu_set_t, 8> mask;  // One set holds only 1,024 CPUs.
  const int allowed = sched_getaffinity(0, sizeof(mask), mask.data()) == 0
                          ? CPU_COUNT_S(sizeof(mask), mask.data())
                          : static_cast<int>(std::thread::hardware_concurrency());
  return std::clamp(std::min(allowed, quota), 1, kMaxThreads);
}

void parallel_for(int threads, int64_t count, Task task, void* context) {
  const int64_t useful = std::min<int64_t>({threads, count, kMaxThreads});
  if (useful > 1 && pool().try_run(static_cast<int>(useful), count, task, context)) return;
  for (int64_t index = 0; index < count; ++index) task(context, index, 0);
}

}  // namespace plait
