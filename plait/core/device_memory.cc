#include "plait/core/device_memory.h"

#include <atomic>

#include "plait/core/error.h"

namespace plait {
namespace {

constinit std::atomic<DeviceMemory::Finder> installed = nullptr;

}  // namespace

const DeviceMemory* DeviceMemory::of(const std::string& device) {
  if (device == "cpu") return nullptr;
  const Finder finder = installed.load();
  if (finder == nullptr)
    fail(ErrorKind::kDevice, "the device ", quote(device), " needs Plait's runtime");
  return finder(device);
}

const std::string& DeviceMemory::host_name() {
  static const std::string& name = *new std::string("cpu");
  return name;
}

const std::string& DeviceMemory::name_for(const std::string& device) {
  const DeviceMemory* memory = of(device);
  return memory == nullptr ? host_name() : memory->name();
}

void DeviceMemory::install(Finder finder) { installed = finder; }

}  // namespace plait
