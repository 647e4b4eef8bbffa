// Where the code of a handwritten kernel looks whether to stop.
//
// A thread has a budget of instructions. Loops that may run long spend it, and when it is gone the
// thread polls the host and gets another. Work whose size has a small bound spends nothing itself:
// the loop around it counts it in, or the device polls between tasks.
#pragma once

#include <cstdint>
#include <optional>
#include <unordered_map>

#include "plait/graph/loops/kernel.h"

namespace plait::cpu {

// Some tens of microseconds' worth.
inline constexpr int64_t kInstructionsBetweenPolls = int64_t{1} << 18;

struct Pace {
  enum class Kind : uint8_t {
    kFree,      // It spends nothing.
    kEachTurn,  // It pays between turns, which are long or cannot be counted beforehand.
    kAtEnd,     // It has few enough turns to pay for all at once.
    kInStrips,  // It pays after each `strip` turns, so that the loop itself stays as it was.
  };

  Kind kind = Kind::kFree;
  int64_t cost = 0;  // Of a turn, without the loops in it that pay for themselves.
  int64_t strip = 0;
  // It may be waiting for another thread to write to memory, so must read that again after a poll.
  bool waits = false;
};

class Pacing {
 public:
  explicit Pacing(const loops::Kernel& kernel);

  Pace of(const loops::Instruction& loop) const;
  // What a call spends, or 0 if the kernel never polls.
  int64_t cost_of(const loops::Function& function) const;

 private:
  // The most instructions that it can take. Nothing if that is unknown or far too many.
  std::optional<int64_t> bound(const loops::Block& block);
  std::optional<int64_t> bound(const loops::Instruction& instruction);
  std::optional<int64_t> most_turns(const loops::Instruction& loop);
  // Paces the loops that may take more than `most_free`. Gives the cost of the rest.
  int64_t pace(const loops::Block& block, int64_t most_free);
  bool reads_results(const loops::Block& block) const;

  const loops::Kernel& kernel_;
  std::unordered_map<const loops::Instruction*, std::optional<int64_t>> turns_;
  std::unordered_map<const loops::Instruction*, Pace> paces_;
  std::unordered_map<const loops::Function*, int64_t> costs_;
};

}  // namespace plait::cpu
