// What a routine has started on devices with memory of their own, and has not yet waited for.
//
// The host waits only where it would otherwise act on, or show, what follows a fault. So a run
// raises the fault of its earliest launch, as it does where each launch has ended on return.
#pragma once

#include <deque>
#include <memory>
#include <vector>

#include "plait/runtime/routine.h"

namespace plait {

// Throws what `fault` records of a launch of `kernel`.
[[noreturn]] void raise_fault(const Executable::Kernel& kernel, const loops::FaultRecord& fault);

// It must end before the memory that its launches use.
class Streams {
 public:
  explicit Streams(RunState& state);
  Streams(const Streams&) = delete;
  Streams& operator=(const Streams&) = delete;
  // Stops and waits for what is pending, if the run has thrown.
  ~Streams();

  void launch(int memory, const Executable::Kernel& compiled, const PreparedKernel& kernel,
              PlaitLaunch launch);
  void fill(int memory, std::byte* to, size_t bytes, std::byte value);
  // One of the two memories is the host's.
  void transfer(int to_memory, std::byte* to, int from_memory, const std::byte* from, size_t bytes);
  // Of a value that decides what runs next.
  void read(int memory, void* host, const std::byte* from, size_t bytes);
  // Has the devices work while the host runs `kernel`.
  void hand_over(const Executable::Kernel& kernel);
  // After each turn of a loop, so that the host is never far ahead, and can be interrupted.
  void keep_pace();
  // Until nothing is pending. Throws the earliest failure.
  void wait();

  // Holds memory that a launch of this thread uses until that has ended.
  static void keep(std::shared_ptr<Storage> storage);

 private:
  struct Watched {
    const Executable::Kernel* kernel;
    loops::FaultRecord fault{};
  };

  // The memory, whose device is about to be given work. That which another holds back is started.
  const Memory& turn_to(int memory);
  void wait_for_failures();
  Signals& signals();

  RunState& state_;
  Streams* outer_;
  std::vector<bool> is_pending_;  // By memory.
  int unflushed_ = passes::kHost;
  std::deque<Watched> watched_;
  loops::FaultRecord unwatched_;  // For the launches that cannot fault.
  bool is_listening_ = false;
  std::vector<std::shared_ptr<Storage>> kept_;
  size_t started_ = 0;  // Since the last wait.
  size_t batch_;
};

}  // namespace plait
