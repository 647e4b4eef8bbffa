#include "plait/runtime/signals.h"

#include <cstdio>
#include <utility>

#include "plait/core/reservation.h"
#include "plait/core/thread_pool.h"
#include "plait/graph/lang/messages.h"
#include "plait/runtime/explanation.h"
#include "plait/runtime/session.h"

namespace plait {
namespace {

using std::chrono::milliseconds;
using Handler = void (*)(std::string_view);

// The most that a print waits to be seen, so that a handler is called for many lines at once.
constexpr milliseconds kFlushInterval(20);
// After this long with no room and no handler at work, the device is taken not to poll.
constexpr milliseconds kPatience(500);
// Of the hints of one launch. A pool gives one.
constexpr size_t kMostReleases = 64;

void print_to_output(std::string_view text) {
  if (std::fwrite(text.data(), 1, text.size(), stdout) != text.size() || std::fflush(stdout) != 0)
    fail(ErrorKind::kFile, "cannot write to standard output");
}

void print_warning(std::string_view message) {
  std::fputs(cat("plait: warning: ", printable_text(std::string(message)), '\n').c_str(), stderr);
}

std::atomic<Handler> print_handler = print_to_output;
std::atomic<Handler> warning_handler = print_warning;

thread_local OneRun* one_run = nullptr;

}  // namespace

void set_print_handler(Handler handler) {
  print_handler = handler != nullptr ? handler : print_to_output;
}

void set_warning_handler(Handler handler) {
  warning_handler = handler != nullptr ? handler : print_warning;
}

OneRun::OneRun() : outer_(std::exchange(one_run, this)) {}

OneRun::~OneRun() { one_run = outer_; }

void Signals::attend(const lang::Code& code, const Device& device, const PreparedKernel& kernel,
                     PlaitLaunch launch) {
  attended_.code = &code;
  starter_ = std::this_thread::get_id();
  launch.signals = &attended_;
  try {
    const WhileWaiting waiting([](void* self) { static_cast<Signals*>(self)->poll(); }, this);
    kernel.launch(launch);
    device.synchronize();
  } catch (...) {
    stop();
  }
  if (has_news_) flush();
  if (failure_) std::rethrow_exception(failure_);
  if (!releases_.empty() && !device.info().host_memory) releases_.clear();
  for (const auto& [first, last, rows] : releases_) {
    for (const PlaitBufferView& view : std::span(launch.buffers, launch.buffer_count))
      release_rows(static_cast<std::byte*>(view.buffer) + view.offset, first, last, rows);
  }
  releases_.clear();
}

PlaitSignals* Signals::listen(const lang::Code& code) {
  const std::lock_guard lock(mutex_);
  starter_ = std::this_thread::get_id();
  Listener& listener = pending_.emplace_front(*this);
  listener.code = &code;
  listener.warned = std::atomic_ref(attended_.warned).load();
  listener.stopped = is_stopped() ? 1 : 0;
  return &listener;
}

void Signals::cancel() noexcept {
  const std::lock_guard lock(mutex_);
  std::atomic_ref(attended_.stopped).store(1);
  for (Listener& listener : pending_) std::atomic_ref(listener.stopped).store(1);
}

void Signals::conclude() {
  if (has_news_) flush();
  pending_.clear();
  releases_.clear();
  if (failure_) std::rethrow_exception(failure_);
}

void Signals::on_report(PlaitSignals* signals, int64_t site, const uint64_t* words,
                        size_t count) noexcept {
  auto& listener = *static_cast<Listener*>(signals);
  try {
    listener.owner.take_report(listener, site, {words, count});
  } catch (...) {
    listener.owner.stop();
  }
}

void Signals::on_poll(PlaitSignals* signals) noexcept {
  static_cast<Listener*>(signals)->owner.poll();
}

void Signals::poll() noexcept {
  // A handler may itself wait for threads.
  if (!is_starter() || is_flushing_) return;
  if (has_news_ && Clock::now() >= flush_due_) flush();
  try {
    if (!is_stopped()) interruption_.check_if_due();
  } catch (...) {
    stop();
  }
}

void Signals::take_report(Listener& listener, int64_t site, std::span<const uint64_t> words) {
  const lang::Code& code = *listener.code;
  if (site < 0 || site >= std::ssize(code.sites))
    fail(ErrorKind::kDevice, quote(code.name), " has no site ", site, " for a device to report");
  const lang::Site::Kind kind = code.sites[site].kind;
  if (kind == lang::Site::Kind::kRelease) {
    const std::lock_guard lock(mutex_);
    if (words.size() == 3 && releases_.size() < kMostReleases)
      releases_.push_back({words[0], words[1], words[2]});
    return;
  }
  const bool warns =
      (kind == lang::Site::Kind::kAccess || kind == lang::Site::Kind::kRange) && !code.strict;
  if (warns) {
    const bool has_warned = std::atomic_ref(attended_.warned).exchange(1) != 0;
    std::atomic_ref(listener.warned).store(1);
    if (has_warned) return;
  }
  std::string text = lang::word_report(code, static_cast<int>(site), words);
  if (kind == lang::Site::Kind::kPrint) {
    print(text);
    // A turn that prints takes far longer than its instructions say.
    return poll();
  }
  if (kind == lang::Site::Kind::kExhaustion) fail(ErrorKind::kMemory, text);
  if (!warns)
    fail(kind == lang::Site::Kind::kCall ? ErrorKind::kValue : ErrorKind::kAssertion, text);
  const std::lock_guard lock(mutex_);
  warning_ = std::move(text);
  has_news_ = true;
}

void Signals::print(const std::string& text) {
  std::unique_lock lock(mutex_);
  for (milliseconds waited{}; printed_.size() >= most_printed_ && !is_stopped();) {
    if (waited >= kPatience) {
      most_printed_ *= 2;
      break;
    }
    lock.unlock();
    if (is_starter()) {
      flush();
    } else {
      std::this_thread::sleep_for(milliseconds(1));
      waited = is_flushing_ ? milliseconds() : waited + milliseconds(1);
    }
    lock.lock();
  }
  printed_ += text;
  has_news_ = true;
}

void Signals::flush() noexcept {
  std::unique_lock lock(mutex_);
  const std::string printed = std::exchange(printed_, {}), warning = std::exchange(warning_, {});
  has_news_ = false;
  lock.unlock();
  is_flushing_ = true;
  try {
    if (!printed.empty()) print_handler.load()(printed);
    if (!warning.empty() && (one_run == nullptr || !std::exchange(one_run->warned_, true)))
      warning_handler.load()(warning);
  } catch (...) {
    stop();
  }
  is_flushing_ = false;
  flush_due_ = Clock::now() + kFlushInterval;
}

void Signals::stop() noexcept {
  {
    const std::lock_guard lock(mutex_);
    if (!failure_) failure_ = std::current_exception();
  }
  cancel();
}

}  // namespace plait
