// A logical device and its one queue, which all threads share.
#pragma once

#include <atomic>
#include <chrono>
#include <cstdint>
#include <mutex>
#include <string_view>
#include <utility>

#include "plait/devices/vulkan/adapter.h"
#include "plait/devices/vulkan/api.h"

namespace plait::vulkan {

class Context;

// Destroys an object of a context, unless the driver is past being called.
template <typename Handle>
class Owned {
 public:
  using Destroy = void (*)(VkDevice, Handle, const VkAllocationCallbacks*);

  Owned() = default;
  Owned(VkDevice device, Handle handle, Destroy destroy)
      : device_(device), handle_(handle), destroy_(destroy) {}
  Owned(Owned&& other) noexcept { *this = std::move(other); }
  Owned& operator=(Owned&& other) noexcept {
    std::swap(device_, other.device_);
    std::swap(handle_, other.handle_);
    std::swap(destroy_, other.destroy_);
    return *this;
  }
  ~Owned() {
    if (handle_ != VK_NULL_HANDLE && driver_is_alive()) destroy_(device_, handle_, nullptr);
  }

  const Handle& get() const { return handle_; }

 private:
  VkDevice device_ = VK_NULL_HANDLE;
  Handle handle_ = VK_NULL_HANDLE;
  Destroy destroy_ = nullptr;
};

// Counts submissions from 1. They complete in that order.
using Ticket = uint64_t;

// Thread-safe.
class Context {
 public:
  explicit Context(Adapter adapter);
  Context(const Context&) = delete;
  Context& operator=(const Context&) = delete;
  ~Context();

  const Adapter& adapter() const { return adapter_; }
  const Limits& limits() const { return adapter_.limits; }
  VkDevice device() const { return device_; }

  // As the free function, and remembers a lost device.
  void check(VkResult result, std::string_view action);

  template <typename Info, typename Handle>
  Owned<Handle> make(VkResult (*create)(VkDevice, const Info*, const VkAllocationCallbacks*,
                                        Handle*),
                     const Info& info, typename Owned<Handle>::Destroy destroy,
                     std::string_view action) {
    Handle handle = VK_NULL_HANDLE;
    check(create(device_, &info, nullptr, &handle), action);
    return {device_, handle, destroy};
  }

  // Throws `kDevice` if the device is lost, or is still at work that was abandoned.
  void require_working();
  bool is_lost() const { return lost_; }

  Ticket submit(VkCommandBuffer commands);
  // Whether the submission completed within that time.
  bool wait(Ticket ticket, std::chrono::nanoseconds time);
  // Says that a submission may never complete.
  void abandon(Ticket ticket) { abandoned_ = ticket; }

 private:
  Adapter adapter_;
  VkDevice device_;
  VkQueue queue_ = VK_NULL_HANDLE;
  Owned<VkSemaphore> timeline_;
  std::atomic<bool> lost_ = false;
  std::atomic<Ticket> abandoned_ = 0;

  std::mutex mutex_;  // Guards the queue and this.
  Ticket submitted_ = 0;
};

}  // namespace plait::vulkan
