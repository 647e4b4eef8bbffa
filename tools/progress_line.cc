#include "tools/progress_line.h"

#include <unistd.h>

#include <algorithm>
#include <charconv>
#include <chrono>
#include <condition_variable>
#include <cstdlib>
#include <iostream>
#include <mutex>
#include <thread>

#include "plait/core/error.h"
#include "plait/formats/file.h"
#include "plait/runtime/progress.h"

namespace plait::tool {
namespace {

double delay_seconds() {
  const char* given = std::getenv("PLAIT_PROGRESS_DELAY");
  const std::string_view text = given == nullptr || *given == '\0' ? "1" : given;
  double seconds = 0;
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), seconds);
  if (error != std::errc() || end != text.data() + text.size() || !(seconds >= 0)) {
    fail(ErrorKind::kValue, "PLAIT_PROGRESS_DELAY: expected a number of seconds, or inf, got ",
         quote(text));
  }
  return seconds;
}

// A stage may say nothing for long, so a thread keeps the time on the line going. It lasts only as
// long as its job, so that it never wakes during a run that is being timed.
class ProgressLine {
 public:
  explicit ProgressLine(double delay) : delay_(delay) {}

  void update(const Progress& progress) {
    std::unique_lock lock(mutex_);
    if (progress.stage.empty()) {
      text_.clear();
      if (width_ > 0) std::cerr << cat('\r', std::string(width_, ' '), '\r');
      width_ = 0;
      std::thread ticker = std::move(ticker_);
      lock.unlock();
      ended_.notify_all();
      if (ticker.joinable()) ticker.join();
      return;
    }
    if (text_.empty()) {
      start_ = Clock::now();
      ticker_ = std::thread([this] { tick(); });
    }
    text_ = progress.stage;
    if (progress.total > 0) text_ += cat(", ", progress.done, " of ", progress.total);
    draw();
  }

 private:
  using Clock = std::chrono::steady_clock;

  void tick() {
    constexpr std::chrono::milliseconds kInterval(250);
    std::unique_lock lock(mutex_);
    while (!ended_.wait_for(lock, kInterval, [this] { return text_.empty(); })) draw();
  }

  // With a carriage return and spaces alone, which any terminal understands.
  void draw() {
    const double seconds = std::chrono::duration<double>(Clock::now() - start_).count();
    if (seconds < delay_) return;
    std::string line = cat("plait: ", text_, " (", static_cast<int64_t>(seconds), " s)");
    width_ = std::max(width_, line.size());
    line.resize(width_, ' ');
    std::cerr << '\r' + line;
  }

  double delay_;
  std::mutex mutex_;
  std::condition_variable ended_;
  std::thread ticker_;
  Clock::time_point start_;
  std::string text_;  // Empty between jobs.
  size_t width_ = 0;  // Of what the terminal shows.
};

}  // namespace

void watch_progress() {
  if (isatty(STDERR_FILENO) == 0) return;
  static ProgressLine line(delay_seconds());
  set_progress_handler([](const Progress& progress) { line.update(progress); });
}

Ir load_graph(const std::string& path) {
  const ProgressScope progress("loading the graph");
  return load(path);
}

}  // namespace plait::tool
