#include "plait/devices/vulkan/context.h"

#include "plait/core/error.h"

namespace plait::vulkan {
namespace {

// How long new work waits for work that was abandoned, which may only have been slow.
constexpr std::chrono::seconds kPatience(3);

}  // namespace

Context::Context(Adapter adapter) : adapter_(std::move(adapter)), device_(create_device(adapter_)) {
  api().vkGetDeviceQueue(device_, adapter_.queue_family, 0, &queue_);
  const VkSemaphoreTypeCreateInfo type = {.sType = VK_STRUCTURE_TYPE_SEMAPHORE_TYPE_CREATE_INFO,
                                          .semaphoreType = VK_SEMAPHORE_TYPE_TIMELINE};
  try {
    timeline_ = make(api().vkCreateSemaphore, {VK_STRUCTURE_TYPE_SEMAPHORE_CREATE_INFO, &type},
                     api().vkDestroySemaphore, "create a semaphore");
  } catch (...) {
    api().vkDestroyDevice(device_, nullptr);
    throw;
  }
}

Context::~Context() {
  timeline_ = {};
  api().vkDestroyDevice(device_, nullptr);
}

void Context::check(VkResult result, std::string_view action) {
  if (result == VK_ERROR_DEVICE_LOST) lost_ = true;
  vulkan::check(result, action);
}

void Context::require_working() {
  require_live_driver();
  if (lost_) {
    fail(ErrorKind::kDevice,
         "the device was lost, with all that it held, and this process cannot use it again");
  }
  Ticket abandoned = abandoned_;
  if (abandoned == 0) return;
  if (!wait(abandoned, kPatience))
    fail(ErrorKind::kDevice, "the device is still running a kernel that would not stop");
  abandoned_.compare_exchange_strong(abandoned, 0);
}

Ticket Context::submit(VkCommandBuffer commands) {
  const std::lock_guard lock(mutex_);
  const Ticket ticket = submitted_ + 1;
  const VkTimelineSemaphoreSubmitInfo values = {
      .sType = VK_STRUCTURE_TYPE_TIMELINE_SEMAPHORE_SUBMIT_INFO,
      .signalSemaphoreValueCount = 1,
      .pSignalSemaphoreValues = &ticket};
  const VkSubmitInfo info = {.sType = VK_STRUCTURE_TYPE_SUBMIT_INFO,
                             .pNext = &values,
                             .commandBufferCount = 1,
                             .pCommandBuffers = &commands,
                             .signalSemaphoreCount = 1,
                             .pSignalSemaphores = &timeline_.get()};
  check(api().vkQueueSubmit(queue_, 1, &info, VK_NULL_HANDLE), "submit work");
  return submitted_ = ticket;
}

bool Context::wait(Ticket ticket, std::chrono::nanoseconds time) {
  const VkSemaphoreWaitInfo info = {.sType = VK_STRUCTURE_TYPE_SEMAPHORE_WAIT_INFO,
                                    .semaphoreCount = 1,
                                    .pSemaphores = &timeline_.get(),
                                    .pValues = &ticket};
  const VkResult result = api().vkWaitSemaphores(device_, &info, time.count());
  check(result, "wait for work");
  return result == VK_SUCCESS;
}

}  // namespace plait::vulkan
