// Gives the layers below the devices their way to a device's memory.
#include <map>
#include <memory>
#include <mutex>
#include <string>

#include "plait/core/device_memory.h"
#include "plait/runtime/memory.h"

namespace plait {
namespace {

class OwnMemory : public DeviceMemory {
 public:
  explicit OwnMemory(const Device& device) : memory_(&device) {}

  const std::string& name() const override { return memory_.name(); }
  int64_t most_bytes() const override { return memory_.device().info().most_allocation_bytes; }
  std::shared_ptr<Storage> allocate(size_t bytes) const override { return memory_.allocate(bytes); }

  void download(std::byte* host, const std::byte* from, size_t bytes) const override {
    memory_.read(host, from, bytes);
  }
  void upload(std::byte* to, const std::byte* host, size_t bytes) const override {
    memory_.write(to, host, bytes);
  }
  void copy(std::byte* to, const std::byte* from, size_t bytes) const override {
    memory_.copy(to, from, bytes);
  }
  void clear(std::byte* to, size_t bytes) const override { memory_.fill(to, bytes, std::byte{0}); }
  void wait() const override { memory_.wait(); }

 private:
  Memory memory_;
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
