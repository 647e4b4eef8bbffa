#include "plait/devices/common/liveness.h"

#include <pthread.h>

#include <atomic>
#include <cstdlib>

#include "plait/core/error.h"

namespace plait::common {
namespace {

std::atomic<bool> forked = false, exiting = false;

}  // namespace

void watch_driver() {
  pthread_atfork(nullptr, nullptr, [] { forked = true; });
  // Plait's objects may outlive the driver.
  std::atexit([] { exiting = true; });
}

bool was_forked() { return forked.load(std::memory_order_relaxed); }
bool driver_is_alive() { return !was_forked() && !exiting.load(std::memory_order_relaxed); }

void require_live_driver(std::string_view driver) {
  if (driver_is_alive()) return;
  if (exiting) fail(ErrorKind::kDevice, "the process is exiting");
  fail(ErrorKind::kDevice, driver,
       " cannot be used in a process that was forked after it started; spawn the process instead");
}

}  // namespace plait::common
