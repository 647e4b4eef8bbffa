// The table that the host gives to plugins, and how errors and objects cross the C interface.
#pragma once

#include <string_view>

#include "plait/devices/plugin.h"
#include "plait/graph/graph.h"
#include "plait/graph/loops/kernel.h"

namespace plait {

const PlaitHost& host_table();

// Within a `catch`: passes the exception to `set_error`, and gives its status.
PlaitStatus status_of_exception() noexcept;
// Throws the `Error` that `status` and this thread's last `set_error` stand for, after `context`.
[[noreturn]] void throw_status(PlaitStatus status, std::string_view context);

template <typename Function>
PlaitStatus catch_errors(const Function& function) noexcept {
  try {
    function();
    return PLAIT_OK;
  } catch (...) {
    return status_of_exception();
  }
}

// A handle is the object's address.
inline const PlaitRegion* to_handle(const Graph* region) {
  return reinterpret_cast<const PlaitRegion*>(region);
}
inline const Graph* from_handle(const PlaitRegion* region) {
  return reinterpret_cast<const Graph*>(region);
}
inline const PlaitLoops* to_handle(const loops::Kernel* kernel) {
  return reinterpret_cast<const PlaitLoops*>(kernel);
}
inline const loops::Kernel* from_handle(const PlaitLoops* kernel) {
  return reinterpret_cast<const loops::Kernel*>(kernel);
}

}  // namespace plait
