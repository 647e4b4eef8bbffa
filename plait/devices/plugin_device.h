// A `Device` that calls a plugin's C table.
#pragma once

#include <memory>
#include <string>

#include "plait/devices/device.h"
#include "plait/devices/plugin.h"

namespace plait {

// Opens one variant. `plugin` is of this ABI version, but may be shorter or longer than this
// release's table. Errors call the device `name`.
std::unique_ptr<Device> open_plugin_device(const PlaitPlugin& plugin, const std::string& name,
                                           const std::string& variant);

}  // namespace plait
