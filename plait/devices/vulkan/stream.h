// One thread's work on a device, in order. Commands gather in a batch until something needs their
// results.
#pragma once

#include <cstddef>
#include <cstdint>
#include <deque>
#include <memory>
#include <span>
#include <vector>

#include "plait/devices/common/messages.h"
#include "plait/devices/common/thread_streams.h"
#include "plait/devices/plugin.h"
#include "plait/devices/vulkan/batch.h"
#include "plait/devices/vulkan/context.h"
#include "plait/devices/vulkan/heap.h"
#include "plait/devices/vulkan/pipelines.h"

namespace plait::vulkan {

class Stream;

// What a device's streams and kernels share. Once a stream has been used, it is never destroyed.
struct Resources {
  explicit Resources(Adapter adapter);
  ~Resources();

  // The calling thread's. Throws `kDevice` if the device cannot work.
  Stream& stream();
  // The same, whatever state the device is in.
  Stream& own_stream();

  Context context;
  Heap tensors, exchange, uniforms;
  Pipelines pipelines;
  Place nothing;  // Stands for an empty buffer, which Vulkan cannot bind.
  common::ThreadStreams streams;
};

class Stream final : public common::ThreadStream {
 public:
  explicit Stream(Resources& resources);

  // Of the device's own memory. If there is none, waits for pending work to let go of some.
  Place allocate(uint64_t bytes);

  // Comes before a launch's dispatches. What it then takes from `messages` lasts through them all.
  void start_launch();
  common::Messages& messages() { return messages_; }
  // Of memory that those have given.
  Place place_of_message(const std::byte* mapped) const;

  // The pipeline is built by the time that it is needed, with others on up to `threads` threads.
  void dispatch(const std::shared_ptr<Pipeline>& pipeline, uint32_t groups,
                std::span<const Range> ranges, std::span<const uint64_t> words, int threads);

  void upload(const Place& to, const std::byte* from, uint64_t bytes);
  void download(std::byte* to, const Place& from, uint64_t bytes);
  void copy(const Place& to, const Place& from, uint64_t bytes);
  void fill(const Place& to, uint64_t bytes, std::byte value);

  void flush();
  // Even if it throws, the stream is done with every launch's `fault` and `signals`.
  void synchronize();
  void leave() noexcept override;

 private:
  struct Flight {
    Batch batch;
    Ticket ticket = 0;
  };

  Place take(Heap& heap, uint64_t bytes);
  void release_unused();
  bool is_idle() const { return batch_.size() == 0 && flights_.empty(); }
  bool is_busy_with(const Access& access) const;
  void make_room();
  // Submits the queued commands, and waits only as much as it must.
  void send();
  Ticket submit(Batch& batch);
  void wait(Ticket ticket);
  void wait_for_flights();
  void finish();

  Resources& resources_;
  Context& context_;
  Recordings recordings_;
  std::vector<Place> message_places_;
  common::Messages messages_;
  Batch batch_;
  std::vector<std::shared_ptr<Pipeline>> unbuilt_;
  int threads_ = 1;
  std::deque<Flight> flights_;
  Ticket completed_ = 0;
  uint64_t staged_bytes_ = 0, allocated_bytes_ = 0;  // Since it was last idle.
};

}  // namespace plait::vulkan
