// The process's one thread pool, which generated kernels and libraries share.
#pragma once

#include <cstdint>

namespace plait {

// The CPUs that this process may keep busy: its affinity mask, capped by its cgroup's quota.
int available_threads();

// `worker` is below the call's `threads`, and no two tasks of one call run at once with the same.
using Task = void (*)(void* context, int64_t task, int worker);

// Runs tasks 0 to `count` - 1 on up to `threads` threads, the caller among them, and returns when
// all are done. A task must not wait for another: when the pool is busy, or within a task, the
// caller runs them all. The first exception that a task throws is rethrown.
void parallel_for(int threads, int64_t count, Task task, void* context);

// The same with `function(task, worker)`.
template <typename Function>
void parallel_for(int threads, int64_t count, Function function) {
  const Task call = [](void* context, int64_t task, int worker) {
    (*static_cast<Function*>(context))(task, worker);
  };
  parallel_for(threads, count, call, &function);
}

// While one lives, a `parallel_for` on this thread calls `idle(context)` now and then as it waits
// for the other threads' tasks. It must not throw.
class WhileWaiting {
 public:
  WhileWaiting(void (*idle)(void* context), void* context);
  WhileWaiting(const WhileWaiting&) = delete;
  WhileWaiting& operator=(const WhileWaiting&) = delete;
  ~WhileWaiting();

  void idle() const { idle_(context_); }

 private:
  void (*idle_)(void*);
  void* context_;
  const WhileWaiting* outer_;
};

}  // namespace plait
