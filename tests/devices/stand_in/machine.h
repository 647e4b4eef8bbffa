// The GPUs that the stand-in pretends to have. docs/cuda.md says what it checks, and its variables.
//
// It does nothing until it must: a stream's work runs only when something waits for it. So a wait
// that is missing gives stale data every time, and not just now and then.
#pragma once

#include <cuda.h>

#include <atomic>
#include <condition_variable>
#include <cstddef>
#include <cstdint>
#include <deque>
#include <functional>
#include <memory>
#include <mutex>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

namespace stand_in {

// Ends the process, for what NVIDIA's documentation forbids or leaves undefined.
[[noreturn]] void misuse(std::string_view what);
inline void expect(bool condition, std::string_view otherwise) {
  if (!condition) misuse(otherwise);
}

// Of the variable STAND_IN_NAME, now.
std::string setting(std::string_view name, std::string_view unset = "");
// Counts a call, and gives the status that a test has asked it to fail with, or 0.
int note_call(std::string_view function);

using Task = std::function<void()>;
struct Gpu;

class Stream {
 public:
  explicit Stream(Gpu& gpu) : gpu(gpu) {}

  // To the capture, if there is one.
  void add(Task task);
  uint64_t added();
  // Runs its first `count` tasks on this thread, unless they have run.
  void run(uint64_t count);
  // Whether all have run. If not, another thread starts on them.
  bool query();

  Gpu& gpu;
  std::optional<std::vector<Task>> capture;

 private:
  std::mutex mutex_, running_;
  std::condition_variable wake_;
  std::deque<Task> tasks_;
  uint64_t added_ = 0, wanted_ = 0;
  std::atomic<uint64_t> done_ = 0;
  bool has_worker_ = false;
};

// Its address is that of its one context.
struct Gpu {
  Stream& new_stream();
  void run_all();

  int ordinal = 0, architecture = 0;
  size_t bytes = 0;
  std::atomic<size_t> used = 0;
  std::atomic<CUresult> sticky = CUDA_SUCCESS;
  std::atomic<int> captures = 0;
  std::mutex mutex;
  std::deque<Stream> streams;  // The first is the default one.
};

// Such a thread may not allocate or free.
inline thread_local bool is_capturing = false;

std::deque<Gpu>& gpus();
// That of the thread's context, which it must have.
Gpu& current_gpu();
// It must be of the current context.
Stream& stream_of(CUstream handle);
// Starts a call that needs a context. Gives what it must fail with, if anything.
CUresult enter(std::string_view function);

// A device's addresses are none that the host can follow. This gives where the bytes really are, if
// they lie within one allocation of that GPU's or one that is pinned, and else null.
std::byte* find_memory(const Gpu& gpu, uint64_t address, size_t bytes);
// The same for bytes that must.
std::byte* memory_at(const Gpu& gpu, uint64_t address, size_t bytes);

}  // namespace stand_in

#define STAND_IN_ENTER() \
  if (const CUresult entered = ::stand_in::enter(__func__); entered != CUDA_SUCCESS) return entered
