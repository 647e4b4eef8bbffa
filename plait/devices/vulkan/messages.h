// What a stream's kernels tell the host, and the host them: faults, reports and the word to stop.
#pragma once

#include <cstdint>
#include <deque>
#include <vector>

#include "plait/devices/plugin.h"
#include "plait/devices/vulkan/heap.h"

namespace plait::vulkan {

class Messages {
 public:
  Messages(Heap& exchange, uint64_t binding_alignment);

  // If not, the stream must finish its work and `settle`.
  bool can_take_launch() const;
  // Zeroed `FaultWords`, which `settle` passes on to `fault`.
  Place fault_words(int64_t* fault);

  const Place& mailbox();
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
  // Throws `kDevice` if a kernel that has been settled found a loop cut short.
  void check_loops();

 private:
  struct Report {
    PlaitSignals* signals;
    int64_t site;
    std::vector<uint64_t> words;
  };

  Heap& exchange_;
  uint64_t fault_stride_;
  Place fault_words_, mailbox_;
  std::vector<int64_t*> faults_;
  std::vector<PlaitSignals*> listeners_;  // By tag.
  std::deque<Report> reports_;
  bool has_stopped_ = false, loop_was_cut_ = false;
};

}  // namespace plait::vulkan
