#include "plait/core/device_reservation.h"

#include <algorithm>

namespace plait {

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

std::vector<DeviceReservation::Lock> DeviceReservation::lock_all(std::vector<Storage*> storages) {
  std::ranges::sort(storages);
  std::vector<Lock> locks;
  for (Storage* storage : storages) {
    if (DeviceReservation* reservation = of(*storage)) locks.push_back(reservation->lock());
  }
  return locks;
}

}  // namespace plait
