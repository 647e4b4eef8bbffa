// Gives each thread a stream of its own on a device.
#pragma once

#include <functional>
#include <memory>
#include <mutex>
#include <utility>
#include <vector>

namespace plait::common {

class ThreadStream {
 public:
  virtual ~ThreadStream() = default;

  // Its thread is ending. It finishes its work, and may then serve another.
  virtual void leave() noexcept = 0;
};

// Thread-safe. Once it has been used, it must never be destroyed.
class ThreadStreams {
 public:
  explicit ThreadStreams(std::function<std::unique_ptr<ThreadStream>()> make)
      : make_(std::move(make)) {}

  // The calling thread's.
  ThreadStream& own();
  // The same, or null if it has none yet.
  ThreadStream* find() const;

 private:
  using Held = std::vector<std::pair<ThreadStreams*, std::unique_ptr<ThreadStream>>>;

  static Held& held_by_thread();

  std::function<std::unique_ptr<ThreadStream>()> make_;
  std::mutex mutex_;
  std::vector<std::unique_ptr<ThreadStream>> spare_;  // Of threads that have ended.
};

}  // namespace plait::common
