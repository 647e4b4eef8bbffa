#include "plait/runtime/memory.h"

#include <algorithm>
#include <cstring>

#include "plait/core/device_memory.h"

namespace plait {

Memory::Memory(const Device* device)
    : device_(device), is_host_(device == nullptr || device->info().host_memory) {}

const std::string& Memory::name() const {
  return is_host_ ? DeviceMemory::host_name() : device_->info().memory;
}

std::shared_ptr<Storage> Memory::allocate(size_t bytes) const {
  return device_ == nullptr ? Storage::allocate(bytes) : device_->allocate(bytes);
}

void Memory::fill(std::byte* to, size_t bytes, std::byte value) const {
  if (is_host_) {
    std::fill_n(to, bytes, value);
  } else if (bytes > 0) {
    device_->fill({to, 0, 0}, bytes, value);
  }
}

void Memory::copy(std::byte* to, const std::byte* from, size_t bytes) const {
  move(CopyDirection::kWithinDevice, to, from, bytes);
}

void Memory::read(void* host, const std::byte* from, size_t bytes) const {
  move(CopyDirection::kToHost, host, from, bytes);
}

void Memory::write(std::byte* to, const void* host, size_t bytes) const {
  move(CopyDirection::kToDevice, to, host, bytes);
}

void Memory::wait() const {
  if (!is_host_) device_->synchronize();
}

void Memory::move(CopyDirection direction, void* to, const void* from, size_t bytes) const {
  if (bytes == 0) return;
  if (is_host_) {
    std::memcpy(to, from, bytes);
  } else {
    device_->copy(direction, {to, 0, 0}, {const_cast<void*>(from), 0, 0}, bytes);
  }
}

}  // namespace plait
