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
  // An atomic of a GPU's is not one to the host, so no line of the cache has both a word that the
  // host stores and one that kernels change. But `kStopped` only ever becomes 1, whoever sets it.
  enum Word : uint8_t {
    kStopped = 0,  // Kernels that users wrote end as soon as they see this. A fatal report sets it.
    kWarned = 32,
    // How many words of the ring threads have taken, and the host has read. They wrap.
    kReserved = 64,
    kConsumed = 96,
    kClosed = 97,  // Nothing more will be read.
    kRing = 128,
  };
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
