#include "plait/runtime/streams.h"

#include <algorithm>
#include <chrono>
#include <utility>

#include "plait/graph/op.h"

namespace plait {
namespace {

// How many launches a loop may be ahead of the devices. A wait leaves them idle for a moment, so
// the number grows while the waits are short.
constexpr size_t kFirstBatch = 64;
constexpr size_t kLargestBatch = 4096;
constexpr std::chrono::milliseconds kShortWait(25), kLongWait(200);

thread_local Streams* innermost = nullptr;

}  // namespace

void raise_fault(const Executable::Kernel& kernel, const loops::FaultRecord& fault) {
  const NodeSummary& node = kernel.nodes.at(fault.site);
  if (const OpDef::FaultRule& rule = node.op->fault_rule())
    fail(node.op->fault_kind(), node.describe(), ": ", rule(fault.index, fault.extent));
  // An index within the axis faults only as the start of a slice.
  const bool within = fault.index >= -fault.extent && fault.index < fault.extent;
  fail(ErrorKind::kIndex, node.describe(), ": index ", fault.index,
       fault.index == INT64_MAX ? " or more" : "",
       within ? " starts a slice that overruns" : " is out of range for", " an axis of extent ",
       fault.extent);
}

Streams::Streams(RunState& state)
    : state_(state),
      outer_(std::exchange(innermost, this)),
      is_pending_(state.executable.memory_count()),
      batch_(kFirstBatch) {}

Streams::~Streams() {
  innermost = outer_;
  if (is_listening_) signals().cancel();
  for (int memory = 0; std::cmp_less(memory, is_pending_.size()); ++memory) {
    try {
      if (is_pending_[memory]) state_.executable.memory(memory).wait();
    } catch (...) {  // NOLINT(bugprone-empty-catch): the run reports its first failure.
    }
  }
}

void Streams::launch(int memory, const Executable::Kernel& compiled, const PreparedKernel& kernel,
                     PlaitLaunch launch) {
  if (compiled.may_speak) {
    wait_for_failures();
  } else if ((compiled.may_warn || compiled.may_not_end) && !watched_.empty()) {
    wait();
  }
  const Device& device = turn_to(memory).device();
  launch.fault =
      compiled.may_fault ? &watched_.emplace_back(&compiled).fault.raised : &unwatched_.raised;
  if (compiled.may_speak) {
    signals().attend(*compiled.user_code, device, kernel, launch);
    is_pending_[memory] = false;
    unflushed_ = passes::kHost;
    return wait_for_failures();
  }
  if (compiled.user_code != nullptr) {
    launch.signals = signals().listen(*compiled.user_code);
    is_listening_ = true;
  }
  kernel.launch(launch);
}

void Streams::fill(int memory, std::byte* to, size_t bytes, std::byte value) {
  turn_to(memory).fill(to, bytes, value);
}

void Streams::transfer(int to_memory, std::byte* to, int from_memory, const std::byte* from,
                       size_t bytes) {
  state_.wait();
  state_.transferred_bytes += static_cast<int64_t>(bytes);
  if (from_memory == passes::kHost) {
    turn_to(to_memory).write(to, from, bytes);
  } else {
    turn_to(from_memory).read(to, from, bytes);
  }
}

void Streams::read(int memory, void* host, const std::byte* from, size_t bytes) {
  (memory == passes::kHost ? state_.executable.memory(memory) : turn_to(memory))
      .read(host, from, bytes);
  wait_for_failures();
}

void Streams::hand_over(const Executable::Kernel& kernel) {
  if (kernel.may_warn || kernel.may_speak || kernel.may_not_end) wait_for_failures();
  turn_to(passes::kHost);
}

void Streams::keep_pace() {
  if (started_ < batch_) return;
  const auto start = std::chrono::steady_clock::now();
  wait();
  const auto waited = std::chrono::steady_clock::now() - start;
  if (waited < kShortWait) batch_ = std::min(2 * batch_, kLargestBatch);
  if (waited > kLongWait) batch_ = std::max<size_t>(batch_ / 4, 1);
  state_.interruption.check_if_due();
}

void Streams::wait() {
  for (int memory = 1; std::cmp_less(memory, is_pending_.size()); ++memory) {
    if (!is_pending_[memory]) continue;
    turn_to(memory).wait();
    is_pending_[memory] = false;
    unflushed_ = passes::kHost;
  }
  started_ = 0;
  kept_.clear();
  if (std::exchange(is_listening_, false)) signals().conclude();
  for (const Watched& launch : watched_) {
    if (launch.fault.raised != 0) raise_fault(*launch.kernel, launch.fault);
  }
  watched_.clear();
  PLAIT_CHECK(unwatched_.raised == 0, "a kernel that checks nothing has faulted");
}

void Streams::keep(std::shared_ptr<Storage> storage) {
  PLAIT_CHECK(innermost != nullptr);
  innermost->kept_.push_back(std::move(storage));
}

const Memory& Streams::turn_to(int memory) {
  if (unflushed_ != memory && unflushed_ != passes::kHost)
    state_.executable.memory(unflushed_).device().flush();
  unflushed_ = memory;
  if (memory != passes::kHost) {
    is_pending_[memory] = true;
    ++started_;
  }
  return state_.executable.memory(memory);
}

void Streams::wait_for_failures() {
  if (is_listening_ || !watched_.empty()) wait();
}

Signals& Streams::signals() {
  return state_.signals ? *state_.signals : state_.signals.emplace(state_.interruption);
}

}  // namespace plait
