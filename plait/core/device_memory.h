// The memory of a device that has its own, for the layers that know nothing of devices.
#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <mutex>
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

// Reserved storage on a device, which cannot commit memory page by page. It commits its first bytes
// instead, and the rest are zeros. Those bytes move as they grow, so `data()` is only a number from
// which tensors count their offsets.
class DeviceReservation : public Storage {
 public:
  // Null for any other storage.
  static DeviceReservation* of(Storage& storage) {
    return storage.is_reserved() && !storage.is_on_host()
               ? static_cast<DeviceReservation*>(&storage)
               : nullptr;
  }

  DeviceReservation(const DeviceMemory& memory, size_t bytes);

  const DeviceMemory& memory() const { return memory_; }
  // Held for all that follows, and while anything uses what is committed.
  std::unique_lock<std::recursive_mutex> lock() { return std::unique_lock(mutex_); }

  const std::shared_ptr<Storage>& committed() const { return committed_; }
  // What is committed if it has that many bytes, and else a longer copy, which `commit` takes.
  std::shared_ptr<Storage> extended(size_t bytes) const;
  void commit(std::shared_ptr<Storage> first) { committed_ = std::move(first); }

  // Of a pool and those that grow along with it, the bytes of a row in all, and in the widest.
  struct Weight {
    int64_t total = 0, widest = 0;
  };
  Weight weight;

 private:
  const DeviceMemory& memory_;
  std::recursive_mutex mutex_;
  std::shared_ptr<Storage> committed_;
};

}  // namespace plait
