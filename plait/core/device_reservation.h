// Reserved storage on a device, which cannot commit memory page by page. It commits its first bytes
// instead, and the rest are zeros. Those bytes move as they grow, so `data()` is only a number from
// which tensors count their offsets.
#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <mutex>
#include <utility>
#include <vector>

#include "plait/core/device_memory.h"

namespace plait {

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
  using Lock = std::unique_lock<std::recursive_mutex>;
  Lock lock() { return Lock(mutex_); }
  // Of those that are reservations, in an order that all threads agree on.
  static std::vector<Lock> lock_all(std::vector<Storage*> storages);

  const std::shared_ptr<Storage>& committed() const { return committed_; }
  // What is committed if it has that many bytes, and else a longer copy, which `commit` takes.
  std::shared_ptr<Storage> extended(size_t bytes) const;
  void commit(std::shared_ptr<Storage> first) { committed_ = std::move(first); }

  // What reservations have in common if they must grow together: the bytes of a row in all of them,
  // and in the widest.
  struct Family {
    int64_t row_bytes = 1, widest = 1;
  };
  const std::shared_ptr<const Family>& family() const { return family_; }
  void join(std::shared_ptr<const Family> family) { family_ = std::move(family); }

 private:
  const DeviceMemory& memory_;
  std::recursive_mutex mutex_;
  std::shared_ptr<Storage> committed_;
  std::shared_ptr<const Family> family_;
};

}  // namespace plait
