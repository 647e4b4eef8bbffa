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

const std::string& DeviceMemory::name_for(const std::string& device) {
  static const std::string& host = *new std::string("cpu");
  const DeviceMemory* memory = of(device);
  return memory == nullptr ? host : memory->name();
}

void DeviceMemory::install(Finder finder) { installed = finder; }

DeviceReservation::DeviceReservation(const DeviceMemory& memory, size_t bytes)
    // NOLINTNEXTLINE(performance-no-int-to-ptr): nothing dereferences it.
    : Storage(reinterpret_cast<void*>(kAlignment), bytes, memory.name()),
      memory_(memory),
      committed_(borrow(nullptr, 0, nullptr, /*writable=*/true, memory.name())) {}

std::shared_ptr<Storage> DeviceReservation::extended(size_t bytes) const {
  const size_t kept = committed_->bytes();
  if (bytes <= kept) return committed_;
  std::shared_ptr<Storage> longer = memory_.allocate(bytes);
  memory_.copy(longer->data(), committed_->data(), kept);
  memory_.clear(longer->data() + kept, bytes - kept);
  memory_.wait();
  return longer;
}

}  // namespace plait
