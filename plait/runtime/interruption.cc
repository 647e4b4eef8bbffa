#include "plait/runtime/interruption.h"

#include <atomic>

#include "plait/runtime/session.h"

namespace plait {
namespace {

constexpr std::chrono::milliseconds kInterval(100);

std::atomic<void (*)()> installed_check = nullptr;

}  // namespace

void set_interruption_check(void (*check)()) { installed_check = check; }

void Interruption::check_if_due() {
  const auto check = installed_check.load();
  if (check == nullptr) return;
  const auto now = std::chrono::steady_clock::now();
  if (now < due_) return;
  const bool first = due_ == std::chrono::steady_clock::time_point();
  due_ = now + kInterval;
  if (!first) check();
}

}  // namespace plait
