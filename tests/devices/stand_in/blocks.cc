#include "tests/devices/stand_in/blocks.h"

#include <sys/mman.h>
#include <ucontext.h>

#include <algorithm>
#include <cstring>
#include <string>
#include <vector>

#include "tests/devices/stand_in/machine.h"

namespace stand_in {
namespace {

constexpr size_t kStackBytes = 1 << 20, kGuardBytes = 4096;

// Where to go on. `swapcontext` would make a system call at each switch.
using Point = std::array<void*, 5>;

[[gnu::noinline, noreturn]] void jump(Point& to) { __builtin_longjmp(to.data(), 1); }

[[gnu::noinline]] void switch_to(Point& from, Point& to) {
  if (__builtin_setjmp(from.data()) == 0) jump(to);
}

struct Fiber {
  ~Fiber() { munmap(stack, kStackBytes); }

  void* stack = nullptr;
  Point point{};
};

struct Thread {
  enum class State : uint8_t { kReady, kAtBarrier, kInWarp, kEnded };

  State state = State::kReady;
  Fiber* fiber = nullptr;
  int line = 0;  // Of its barrier.
  Part part{};
};
using State = Thread::State;

class Scheduler;
thread_local Scheduler* running = nullptr;

// A call, so that a fiber which has moved to another thread does not keep the old one's.
[[gnu::noipa]] Scheduler& scheduler() { return *running; }

class Scheduler {
 public:
  void run_block(const Kernel& kernel, const uint64_t* words, unsigned count, bool backwards) {
    running = this;
    kernel_ = &kernel;
    words_ = words;
    backwards_ = backwards;
    threads_.assign(count, {});
    std::fill(kernel.shared_begin, kernel.shared_end, std::byte{0xFF});
    const size_t warps = (count + kWarp - 1) / kWarp;
    do {
      for (size_t i = 0; i < warps; ++i) {
        const size_t first = in_order(i, warps) * kWarp;
        run_warp(std::span(threads_).subspan(first, std::min<size_t>(kWarp, count - first)));
      }
    } while (has_more());
  }

  const Kernel& kernel() const { return *kernel_; }
  Thread& thread() const { return threads_[*kernel_->thread_index]; }

  void pause(State state) {
    thread().state = state;
    switch_to(thread().fiber->point, own_);
  }

 private:
  size_t in_order(size_t i, size_t count) const { return backwards_ ? count - 1 - i : i; }

  static void serve() {
    for (;;) {
      Scheduler& owner = scheduler();
      owner.kernel_->entry(owner.words_);
      owner.pause(State::kEnded);
    }
  }

  [[gnu::noinline]] void start_fiber(Thread& thread) {
    thread.fiber = &fibers_.emplace_back();
    void* stack = thread.fiber->stack = mmap(nullptr, kStackBytes, PROT_READ | PROT_WRITE,
                                             MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    expect(stack != MAP_FAILED && mprotect(stack, kGuardBytes, PROT_NONE) == 0,
           "the host has no room for a stack");
    ucontext_t context;
    getcontext(&context);
    context.uc_stack = {.ss_sp = stack, .ss_size = kStackBytes};
    makecontext(&context, serve, 0);
    if (__builtin_setjmp(own_.data()) == 0) setcontext(&context);
  }

  void resume(Thread& thread) {
    *kernel_->thread_index = &thread - threads_.data();
    if (thread.fiber == nullptr && !spare_.empty()) {
      thread.fiber = spare_.back();
      spare_.pop_back();
    }
    thread.fiber == nullptr ? start_fiber(thread) : switch_to(own_, thread.fiber->point);
    if (thread.state == State::kEnded) spare_.push_back(thread.fiber);
  }

  // Whether the lanes that `leader` waits for have come, which then go on.
  static bool meet(std::span<Thread> warp, const Part leader) {
    expect(uint64_t{leader.mask} >> warp.size() == 0,
           "a mask names a lane that the block does not have");
    std::array<Part*, kWarp> parts{};
    for (size_t lane = 0; lane < warp.size(); ++lane) {
      Thread& thread = warp[lane];
      if ((leader.mask >> lane & 1) == 0 || thread.state == State::kEnded) continue;
      if (thread.state != State::kInWarp || thread.part.complete != leader.complete ||
          thread.part.mask != leader.mask || thread.part.text != leader.text)
        return false;
      parts[lane] = &thread.part;
    }
    leader.complete(parts);
    for (size_t lane = 0; lane < warp.size(); ++lane) {
      if (parts[lane] != nullptr) warp[lane].state = State::kReady;
    }
    return true;
  }

  void run_warp(std::span<Thread> warp) {
    for (bool met = true; std::exchange(met, false);) {
      for (size_t i = 0; i < warp.size(); ++i) {
        if (Thread& thread = warp[in_order(i, warp.size())]; thread.state == State::kReady)
          resume(thread);
      }
      for (const Thread& thread : warp)
        met |= thread.state == State::kInWarp && meet(warp, thread.part);
    }
  }

  // Opens the barrier, if all that are left have come to it.
  bool has_more() {
    if (std::ranges::find(threads_, State::kReady, &Thread::state) != threads_.end()) return true;
    int line = 0;
    for (Thread& thread : threads_) {
      if (thread.state == State::kEnded) continue;
      expect(thread.state == State::kAtBarrier, "a lane waits for another that never comes");
      expect(line == 0 || line == thread.line, "a block's threads wait at different barriers");
      line = thread.line;
      thread.state = State::kReady;
    }
    return line != 0;
  }

  const Kernel* kernel_ = nullptr;
  const uint64_t* words_ = nullptr;
  bool backwards_ = false;
  mutable std::vector<Thread> threads_;
  std::deque<Fiber> fibers_;
  std::vector<Fiber*> spare_;
  Point own_{};
};

// Any thread may come to run a kernel, even as it ends, so these are lent out.
std::mutex mutex;
std::vector<Scheduler*>& idle = *new std::vector<Scheduler*>;

Scheduler* borrow_scheduler() {
  const std::lock_guard lock(mutex);
  if (idle.empty()) return new Scheduler;
  Scheduler* scheduler = idle.back();
  idle.pop_back();
  return scheduler;
}

}  // namespace

void run_grid(const Kernel& kernel, const uint64_t* words, unsigned blocks, unsigned threads) {
  Scheduler* scheduler = borrow_scheduler();
  for (unsigned i = 0; i < blocks; ++i) {
    *kernel.block_index = blocks % 2 == 0 ? i : blocks - 1 - i;
    scheduler->run_block(kernel, words, threads, i % 2 == 0);
  }
  const std::lock_guard lock(mutex);
  idle.push_back(scheduler);
}

const Kernel& running_kernel() { return scheduler().kernel(); }

void take_part(Part part) {
  expect((part.mask >> *running_kernel().thread_index % kWarp & 1) != 0,
         "a mask leaves out its own lane");
  scheduler().thread().part = part;
  scheduler().pause(State::kInWarp);
}

extern "C" {

void stand_in_barrier(int line) {
  scheduler().thread().line = line;
  scheduler().pause(State::kAtBarrier);
}

// Lets the block's other threads run, as around an atomic.
void stand_in_yield() { scheduler().pause(State::kReady); }

}  // extern "C"

}  // namespace stand_in
