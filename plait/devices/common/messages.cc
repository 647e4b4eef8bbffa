#include "plait/devices/common/messages.h"

#include <algorithm>
#include <array>
#include <atomic>
#include <bit>
#include <cstring>
#include <utility>

#include "plait/codegen/gpu/mailbox.h"
#include "plait/devices/common/liveness.h"

namespace plait::common {
namespace {

using codegen::gpu::FaultWords;
using codegen::gpu::Mailbox;

// Of the launches that may fault between two waits.
constexpr size_t kMostFaults = 1024;

}  // namespace

Messages::Messages(Allocate allocate, uint64_t alignment)
    : allocate_(std::move(allocate)),
      fault_stride_(std::max<uint64_t>(alignment, std::bit_ceil(sizeof(FaultWords)))) {}

bool Messages::can_take_launch() const { return !has_stopped_ && faults_.size() < kMostFaults; }

std::byte* Messages::fault_words(int64_t* fault) {
  if (fault_words_ == nullptr) fault_words_ = allocate_(kMostFaults * fault_stride_);
  std::byte* place = fault_words_ + faults_.size() * fault_stride_;
  std::memset(place, 0, sizeof(FaultWords));
  faults_.push_back(fault);
  return place;
}

std::byte* Messages::mailbox() {
  if (mailbox_ == nullptr) {
    mailbox_ = allocate_(Mailbox::kBytes);
    std::memset(mailbox_, 0, Mailbox::kBytes);
  }
  return mailbox_;
}

uint32_t Messages::listen(PlaitSignals* signals) {
  mailbox();
  if (listeners_.empty() || listeners_.back() != signals) listeners_.push_back(signals);
  return listeners_.size() - 1;
}

// A handler may itself use the device, and so come back here. Nothing is held across a call of one.
bool Messages::deliver() {
  if (!has_listeners()) return false;
  const bool any =
      Mailbox(mailbox_).drain([&](uint32_t tag, int64_t site, std::span<const uint64_t> words) {
        if (tag < listeners_.size() && listeners_[tag] != nullptr)
          reports_.push_back({listeners_[tag], site, {words.begin(), words.end()}});
      });
  while (!reports_.empty()) {
    const Report report = std::move(reports_.front());
    reports_.pop_front();
    report.signals->report(report.signals, report.site, report.words.data(), report.words.size());
  }
  return any;
}

bool Messages::poll() {
  bool stopped = false;
  // A handler may change the list.
  for (size_t tag = 0; tag < listeners_.size(); ++tag) {
    PlaitSignals* signals = listeners_[tag];
    if (signals == nullptr) continue;
    signals->poll(signals);
    stopped |= std::atomic_ref(signals->stopped).load() != 0;
  }
  if (stopped && has_listeners()) Mailbox(mailbox_).stop();
  return stopped;
}

void Messages::settle() {
  while (deliver()) {
  }
  if (has_listeners()) Mailbox(mailbox_).reset();
  listeners_.clear();
  has_stopped_ = false;
  for (size_t i = 0; i < faults_.size(); ++i) {
    FaultWords words{};
    std::memcpy(&words, fault_words_ + i * fault_stride_, sizeof(words));
    int64_t* fault = faults_[i];
    if (words.raised == 0) continue;
    if (words.site == FaultWords::kLoopCut) {
      loop_was_cut_ = true;
    } else if (fault != nullptr && fault[0] == 0) {
      std::ranges::copy(std::array<int64_t, 4>{1, words.site, words.index, words.extent}, fault);
    }
  }
  faults_.clear();
}

void Messages::forget() {
  std::ranges::fill(faults_, nullptr);
  std::ranges::fill(listeners_, nullptr);
  reports_.clear();
  has_stopped_ = true;
  if (has_listeners() && driver_is_alive()) Mailbox(mailbox_).stop();
}

}  // namespace plait::common
