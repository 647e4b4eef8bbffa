// What a stream's kernels tell the host, and the host them: faults, reports and the word to stop.
#pragma once

#include <chrono>
#include <cstddef>
#include <cstdint>
#include <deque>
#include <functional>
#include <utility>
#include <vector>

#include "plait/devices/plugin.h"

namespace plait::common {

class Messages {
 public:
  // Gives lasting memory of the host's that kernels see too.
  using Allocate = std::function<std::byte*(size_t bytes)>;

  // How long a kernel has to end once it is told to.
  static constexpr std::chrono::seconds kGrace{3};

  // Each launch's fault words start at a multiple of `alignment`.
  Messages(Allocate allocate, uint64_t alignment);

  // If not, the stream must finish its work and `settle`.
  bool can_take_launch() const;
  // Zeroed `FaultWords`, which `settle` passes on to `fault`.
  std::byte* fault_words(int64_t* fault);

  std::byte* mailbox();
  // Gives the tag of the reports that go to `signals`.
  uint32_t listen(PlaitSignals* signals);
  // A kernel may then wait for the host, so whoever submits it must `attend` until it ends.
  bool has_listeners() const { return !listeners_.empty(); }

  // Passes on the reports that have come. False if there were none.
  bool deliver();
  // Lets each listener decide to stop. If one has, tells the kernels and gives true.
  bool poll();

  // For when no kernel is queued or running.
  void settle();
  // Drops every pointer that the host gave, and tells the kernels to stop.
  void forget();
  // Whether a kernel that has been settled since the last call found a loop cut short.
  bool take_cut_loop() { return std::exchange(loop_was_cut_, false); }

 private:
  struct Report {
    PlaitSignals* signals;
    int64_t site;
    std::vector<uint64_t> words;
  };

  Allocate allocate_;
  uint64_t fault_stride_;
  std::byte *fault_words_ = nullptr, *mailbox_ = nullptr;
  std::vector<int64_t*> faults_;
  std::vector<PlaitSignals*> listeners_;  // By tag.
  std::deque<Report> reports_;
  bool has_stopped_ = false, loop_was_cut_ = false;
};

}  // namespace plait::common
