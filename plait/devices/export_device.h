// Puts a C++ `Device` behind the C table, for a plugin that is built with this very library:
//
//   extern "C" const PlaitPlugin* plait_device_plugin(const PlaitHost* host) {
//     return plait::export_device<open_cpu>(host);
//   }
//
// Whatever the device throws becomes a status and a message.
#pragma once

#include <memory>
#include <string>

#include "plait/devices/device.h"
#include "plait/devices/plugin.h"

namespace plait {

// Throws for an unknown variant.
using DeviceOpener = std::unique_ptr<Device> (*)(const std::string& variant);

namespace internal {

PlaitStatus open_exported(DeviceOpener open, const char* variant, PlaitDevice** device) noexcept;
// Fills in all but `open`, and gives `table`. Gives null if `host` is another copy of the library,
// whose objects this one could not read.
const PlaitPlugin* complete_table(const PlaitHost* host, PlaitPlugin& table) noexcept;

}  // namespace internal

template <DeviceOpener kOpen>
const PlaitPlugin* export_device(const PlaitHost* host) {
  static PlaitPlugin table = {.open = [](const char* variant, PlaitDevice** device) {
    return internal::open_exported(kOpen, variant, device);
  }};
  return internal::complete_table(host, table);
}

}  // namespace plait
