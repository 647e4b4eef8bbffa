// One thread's work on a device, in order. Commands gather in a batch until something needs their
// results, so that a batch which comes again can be replayed.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>
#include <vector>

#include "plait/codegen/gpu/source.h"
#include "plait/core/processor.h"
#include "plait/devices/common/code_cache.h"
#include "plait/devices/common/messages.h"
#include "plait/devices/common/thread_streams.h"
#include "plait/devices/cuda/exchange.h"
#include "plait/devices/cuda/module.h"
#include "plait/devices/cuda/pool.h"
#include "plait/devices/cuda/replay.h"

namespace plait::cuda {

class Stream;

// What a device's streams and kernels share. Once a stream has been used, it is never destroyed.
struct Resources {
  Resources(const Adapter& adapter, bool replays);

  // The calling thread's. Throws `kDevice` if the device cannot work.
  Stream& stream();
  // The same, whatever state the device is in, or null if it has none.
  Stream* find_stream() const;

  Context context;
  Gpu gpu;
  codegen::gpu::Features features;
  bool replays;
  Compiler compiler;
  common::CodeCache<Module> modules;
  Pool pool;
  Exchange exchange;
  std::shared_ptr<const Work> copy, fill;
  common::ThreadStreams streams;
};

// Some of the device's memory. If it ends while this thread has work pending, it is not used again
// until that is done. No other thread may have any pending on it.
class Allocation {
 public:
  // Throws `kMemory`.
  Allocation(Resources& resources, size_t bytes);
  Allocation(const Allocation&) = delete;
  Allocation& operator=(const Allocation&) = delete;
  ~Allocation();

  uint64_t address() const { return address_; }

 private:
  Resources& resources_;
  uint64_t address_;
};

class Stream final : public common::ThreadStream {
 public:
  explicit Stream(Resources& resources);

  // Comes before a launch's commands. What it then takes from `messages` lasts through them all.
  void start_launch();
  common::Messages& messages() { return messages_; }

  // As `Batch::add`.
  void add(std::shared_ptr<const Work> work, std::span<const uint64_t> words, size_t first_address,
           size_t end_address);
  // The module is built by the time that it is needed, with others on up to `threads` threads.
  void will_need(const std::shared_ptr<Module>& module, int threads);

  void upload(uint64_t to, const std::byte* from, size_t bytes);
  void download(std::byte* to, uint64_t from, size_t bytes);
  void copy(uint64_t to, uint64_t from, size_t bytes);
  void fill(uint64_t to, size_t bytes, std::byte value);

  void flush();
  // Even if it throws, the stream is done with every launch's `fault` and `signals`.
  void synchronize();
  void leave() noexcept override;

 private:
  friend class Allocation;

  // Pinned memory, through which the host copies one piece while the device copies another.
  struct Piece {
    std::byte* memory = nullptr;
    CUevent done = nullptr;
    size_t used = 0;         // By uploads that may be pending.
    bool is_closed = false;  // `done` follows the last of those.
  };

  bool is_idle() const { return batch_.size() == 0 && !is_running_; }
  // Loading a kernel, or getting memory, may wait for the whole device. A kernel whose report is
  // being handled may in turn be waiting for this thread.
  void finish_speakers();
  void issue();
  // The same, but it does not leave a kernel running that may be waiting for the host.
  void send();
  // For a call that the driver is given at once.
  void start_call();
  // The present piece if that has room, or else the next.
  Piece& piece_for(size_t bytes);
  Piece& made(Piece& piece);
  void wait();
  void attend();
  void note_idle();

  Resources& resources_;
  Context& context_;
  CUstream handle_;
  Replays replays_;
  common::Messages messages_;
  Batch batch_;
  std::vector<std::shared_ptr<Module>> unbuilt_;
  int threads_ = 1;
  bool is_running_ = false;  // The driver has been given work since the last wait.
  uint64_t received_ = 0;
  std::array<Piece, 2> pieces_;
  size_t present_ = 0;
  std::vector<uint64_t> freed_;  // Blocks that wait for the pending work.
};

}  // namespace plait::cuda
