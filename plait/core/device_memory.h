// The memory of a device that has its own, for the layers that know nothing of devices.
#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <string>

#include "plait/core/storage.h"

namespace plait {

// Thread-safe, and lives as long as the process. What a thread asks for happens in order, with its
// launches too. Other threads see it after `wait`.
class DeviceMemory {
 public:
  using Finder = const DeviceMemory* (*)(const std::string& device);

  // That in which `device` keeps its buffers, or null if it is the host's. Throws if there is no
  // such device.
  static const DeviceMemory* of(const std::string& device);
  // What `Storage::device` calls the memory of `device`.
  static const std::string& name_for(const std::string& device);
  static const std::string& host_name();
  static void install(Finder finder);

  virtual ~DeviceMemory() = default;

  virtual const std::string& name() const = 0;
  // Of one allocation.
  virtual int64_t most_bytes() const = 0;
  // Uninitialised. Throws `kMemory`.
  virtual std::shared_ptr<Storage> allocate(size_t bytes) const = 0;

  // These two are done with the host's memory when they return.
  virtual void download(std::byte* host, const std::byte* from, size_t bytes) const = 0;
  virtual void upload(std::byte* to, const std::byte* host, size_t bytes) const = 0;
  // The two do not overlap.
  virtual void copy(std::byte* to, const std::byte* from, size_t bytes) const = 0;
  virtual void clear(std::byte* to, size_t bytes) const = 0;
  virtual void wait() const = 0;
};

}  // namespace plait
