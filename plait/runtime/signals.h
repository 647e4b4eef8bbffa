// The host's side of `PlaitSignals`: what a run does with its kernels' prints, warnings and
// failures.
//
// Any of a launch's threads may report, but only the one that started the run calls a handler. So
// prints gather in a buffer, which that thread empties when it polls, and when the launch ends. No
// exception may pass through a kernel, so the first is kept, and stops the launch.
#pragma once

#include <array>
#include <atomic>
#include <chrono>
#include <exception>
#include <forward_list>
#include <mutex>
#include <string>
#include <thread>
#include <vector>

#include "plait/devices/device.h"
#include "plait/graph/attributes.h"
#include "plait/runtime/interruption.h"

namespace plait {

// Serves one run.
class Signals {
 public:
  explicit Signals(Interruption& interruption) : interruption_(interruption), attended_(*this) {}
  Signals(const Signals&) = delete;
  Signals& operator=(const Signals&) = delete;

  // Launches a kernel that holds a user's code, and waits for it. Its reports are worded by `code`.
  // Throws what stopped it, after passing on all that it printed.
  void attend(const lang::Code& code, const Device& device, const PreparedKernel& kernel,
              PlaitLaunch launch);

  // For a launch that is not waited for at once. They last until `conclude`.
  PlaitSignals* listen(const lang::Code& code);
  // Asks every launch that is pending to end.
  void cancel() noexcept;
  // When none is pending any more: passes on what they reported, and throws what stopped them.
  void conclude();

 private:
  using Clock = std::chrono::steady_clock;

  // What one launch is given.
  struct Listener : PlaitSignals {
    explicit Listener(Signals& owner)
        : PlaitSignals{sizeof(PlaitSignals), 0, 0, on_report, on_poll}, owner(owner) {}

    Signals& owner;
    const lang::Code* code = nullptr;
  };

  static void on_report(PlaitSignals* signals, int64_t site, const uint64_t* words,
                        size_t count) noexcept;
  static void on_poll(PlaitSignals* signals) noexcept;

  void poll() noexcept;
  void take_report(Listener& listener, int64_t site, std::span<const uint64_t> words);
  void print(const std::string& text);
  // For the thread that started the run. A handler that throws stops the launch.
  void flush() noexcept;
  // Within a `catch`.
  void stop() noexcept;
  bool is_stopped() { return std::atomic_ref(attended_.stopped).load() != 0; }
  bool is_starter() const { return std::this_thread::get_id() == starter_; }

  Interruption& interruption_;
  Listener attended_;  // Its flags are those of the whole run.
  std::thread::id starter_;
  Clock::time_point flush_due_;
  std::atomic<bool> has_news_ = false, is_flushing_ = false;

  std::mutex mutex_;  // Guards the rest.
  std::string printed_, warning_;
  size_t most_printed_ = size_t{1} << 20;  // With more waiting, a thread that prints waits too.
  std::exception_ptr failure_;
  std::vector<std::array<uint64_t, 3>> releases_;  // The hints of this launch.
  std::forward_list<Listener> pending_;
};

// While one lives, the runs that this thread starts count as one, and so warn once between them.
class OneRun {
 public:
  OneRun();
  OneRun(const OneRun&) = delete;
  OneRun& operator=(const OneRun&) = delete;
  ~OneRun();

 private:
  friend class Signals;

  OneRun* outer_;
  bool warned_ = false;
};

}  // namespace plait
