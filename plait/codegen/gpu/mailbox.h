// The memory through which kernels and the host talk while those run. Both must see each other's
// stores without a flush.
#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <span>

namespace plait::codegen::gpu {

// As `loops::FaultRecord`.
struct FaultWords {
  // In place of a node: the driver ended a loop before its time.
  static constexpr uint32_t kLoopCut = UINT32_MAX;

  uint32_t raised, site;
  int64_t index, extent;
};

// A few words, and then a ring of reports. A thread whose report finds no room waits for the host.
class Mailbox {
 public:
  enum Word : uint8_t {
    kStopped = 0,  // Kernels that users wrote end as soon as they see this. A fatal report sets it.
    kWarned = 1,
    // How many words of the ring threads have taken, and the host has read. They wrap. Each has a
    // cache line to itself, since the two sides write them at once.
    kReserved = 32,
    kConsumed = 64,
    kRing = 96,
  };
  static constexpr uint32_t kByHost = 2;  // A bit of `kStopped`: nothing more will be read.
  static constexpr uint32_t kRingWords = 1 << 20;
  static constexpr size_t kBytes = (kRing + kRingWords) * sizeof(uint32_t);

  using Reader = std::function<void(uint32_t tag, int64_t site, std::span<const uint64_t> words)>;

  // `memory` has `kBytes`, and starts as zeros.
  explicit Mailbox(void* memory) : words_(static_cast<uint32_t*>(memory)) {}

  // Hands over some of the reports that have come whole, in order. False if there were none.
  bool drain(const Reader& read);
  void stop();
  // For when no kernel runs, after the last `drain`.
  void reset();

 private:
  uint32_t* words_;
};

}  // namespace plait::codegen::gpu
