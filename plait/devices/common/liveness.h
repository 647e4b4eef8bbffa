// Whether a GPU's driver may still be called. Each plugin has its own answer.
#pragma once

#include <string_view>

namespace plait::common {

// For when the driver has started. Its own exit handlers then run after this one's.
void watch_driver();

// False in the child of a fork, which lacks the driver's threads, and once the process is exiting.
bool driver_is_alive();
bool was_forked();
// Throws `kDevice` unless it is alive. `driver` is such as "Vulkan".
void require_live_driver(std::string_view driver);

}  // namespace plait::common
