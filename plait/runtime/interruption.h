// Lets the program that hosts Plait end a run whose loop goes on and on.
#pragma once

#include <chrono>
#include <cstdint>

namespace plait {

// Calls what `set_interruption_check` was given, now and then.
class Interruption {
 public:
  void note_turn() {
    if (++turns_ % kTurnsUntimed == 0) [[unlikely]]
      check_if_due();
  }
  // For turns that are known to be long.
  void check_if_due();

 private:
  // Reading the clock costs as much as a small turn.
  static constexpr uint64_t kTurnsUntimed = 16;

  uint64_t turns_ = 0;
  std::chrono::steady_clock::time_point due_;
};

}  // namespace plait
