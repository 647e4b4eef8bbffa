// Gives the layers below the devices their way to a device's memory.
#include <map>
#include <memory>
#include <mutex>
#include <string>

#include "plait/core/device_memory.h"
#include "plait/devices/device.h"

namespace plait {
namespace {

PlaitBufferView view_at(const std::byte* address) {
  return {const_cast<std::byte*>(address), 0, 0};
}

class OwnMemory : public DeviceMemory {
 public:
  explicit OwnMemory(const Device& device) : device_(device) {}

  const std::string& name() const override { return device_.info().memory; }
  int64_t most_bytes() const override { return device_.info().most_allocation_bytes; }
  std::shared_ptr<Storage> allocate(size_t bytes) const override { return device_.allocate(bytes); }

  void download(std::byte* host, const std::byte* from, size_t bytes) const override {
    move(CopyDirection::kToHost, host, from, bytes);
  }
  void upload(std::byte* to, const std::byte* host, size_t bytes) const override {
    move(CopyDirection::kToDevice, to, host, bytes);
  }
  void copy(std::byte* to, const std::byte* from, size_t bytes) const override {
    move(CopyDirection::kWithinDevice, to, from, bytes);
  }
  void clear(std::byte* to, size_t bytes) const override {
    if (bytes > 0) device_.fill(view_at(to), bytes, std::byte{0});
  }
  void wait() const override { device_.synchronize(); }

 private:
  void move(CopyDirection direction, std::byte* to, const std::byte* from, size_t bytes) const {
    if (bytes > 0) device_.copy(direction, view_at(to), view_at(from), bytes);
  }

  const Device& device_;
};

const DeviceMemory* find_memory(const std::string& name) {
  const Device& device = open_device(name);
  if (device.info().host_memory) return nullptr;
  // Never destroyed: tensors may outlive static objects.
  static auto& memories = *new std::map<std::string, OwnMemory>;
  static std::mutex mutex;
  const std::lock_guard lock(mutex);
  return &memories.try_emplace(device.info().memory, device).first->second;
}

[[maybe_unused]] const bool installed = (DeviceMemory::install(find_memory), true);

}  // namespace
}  // namespace plait
