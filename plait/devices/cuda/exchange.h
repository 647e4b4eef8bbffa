// Orders Plait's streams with those of other libraries whose memory it shares. The host never
// waits.
//
// A producer makes one stream of the device's wait for its own. That stream does nothing else, and
// each of Plait's waits for it in turn, so a tensor may come in on one thread and be used on
// another.
#pragma once

#include <atomic>
#include <cstdint>
#include <mutex>

#include "plait/devices/cuda/driver.h"

namespace plait::cuda {

// Thread-safe. The first three are as in `PlaitPlugin`.
class Exchange {
 public:
  explicit Exchange(Context& context) : context_(context) {}

  int64_t receiving_stream();
  void receive(uint64_t address, size_t bytes);
  void lend(int64_t stream);
  // Has `stream` wait for all that has been received. `seen` is the stream's own, and starts as 0.
  void catch_up(CUstream stream, uint64_t& seen);

 private:
  Context& context_;
  std::once_flag made_;
  CUstream stream_ = nullptr;
  CUevent event_ = nullptr;
  std::atomic<uint64_t> received_ = 0;
};

}  // namespace plait::cuda
