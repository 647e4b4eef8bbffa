#include "plait/devices/common/thread_streams.h"

#include <pthread.h>

#include "plait/devices/common/liveness.h"

namespace plait::common {

// A key rather than a `thread_local`, which the main thread would destroy before its statics.
ThreadStreams::Held& ThreadStreams::held_by_thread() {
  static const pthread_key_t key = [] {
    pthread_key_t made = 0;
    const auto on_thread_end = [](void* value) {
      if (!driver_is_alive()) return;
      const std::unique_ptr<Held> held(static_cast<Held*>(value));
      for (auto& [owner, stream] : *held) {
        stream->leave();
        const std::lock_guard lock(owner->mutex_);
        owner->spare_.push_back(std::move(stream));
      }
    };
    if (pthread_key_create(&made, on_thread_end) != 0) throw std::bad_alloc();
    return made;
  }();
  if (void* held = pthread_getspecific(key)) return *static_cast<Held*>(held);
  auto held = std::make_unique<Held>();
  if (pthread_setspecific(key, held.get()) != 0) throw std::bad_alloc();
  return *held.release();
}

ThreadStream* ThreadStreams::find() const {
  for (const auto& [owner, stream] : held_by_thread()) {
    if (owner == this) return stream.get();
  }
  return nullptr;
}

ThreadStream& ThreadStreams::own() {
  if (ThreadStream* stream = find()) return *stream;
  std::unique_ptr<ThreadStream> stream;
  // In the child of a fork, the lock may be held for ever.
  if (driver_is_alive()) {
    const std::lock_guard lock(mutex_);
    if (!spare_.empty()) {
      stream = std::move(spare_.back());
      spare_.pop_back();
    }
  }
  if (stream == nullptr) stream = make_();
  return *held_by_thread().emplace_back(this, std::move(stream)).second;
}

}  // namespace plait::common
