// One of the memories that a plan numbers: the host's, or a device's own.
#pragma once

#include <cstddef>
#include <memory>
#include <string>

#include "plait/core/storage.h"
#include "plait/devices/device.h"

namespace plait {

// On a device, each of these follows what this thread has launched there.
class Memory {
 public:
  // `device` allocates. It may be null for the host's memory.
  explicit Memory(const Device* device);

  bool is_host() const { return is_host_; }
  const Device& device() const { return *device_; }
  // As `Storage::device`.
  const std::string& name() const;

  std::shared_ptr<Storage> allocate(size_t bytes) const;
  void fill(std::byte* to, size_t bytes, std::byte value) const;
  void copy(std::byte* to, const std::byte* from, size_t bytes) const;
  // These are done with the host's bytes when they return.
  void read(void* host, const std::byte* from, size_t bytes) const;
  void write(std::byte* to, const void* host, size_t bytes) const;
  // Until nothing that those have started is pending.
  void wait() const;

 private:
  void move(CopyDirection direction, void* to, const void* from, size_t bytes) const;

  const Device* device_;
  bool is_host_;
};

}  // namespace plait
