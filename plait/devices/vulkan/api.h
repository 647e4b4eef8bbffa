// The Vulkan library, which is opened at run time so that Plait works where there is none.
#pragma once

#define VK_NO_PROTOTYPES
#include <vulkan/vulkan_core.h>

#include <cstdint>
#include <string_view>
#include <vector>

#include "plait/devices/common/liveness.h"

namespace plait::vulkan {

#define PLAIT_VULKAN_FUNCTIONS(X)             \
  X(vkAllocateCommandBuffers)                 \
  X(vkAllocateDescriptorSets)                 \
  X(vkAllocateMemory)                         \
  X(vkBeginCommandBuffer)                     \
  X(vkBindBufferMemory)                       \
  X(vkCmdBindDescriptorSets)                  \
  X(vkCmdBindPipeline)                        \
  X(vkCmdCopyBuffer)                          \
  X(vkCmdDispatch)                            \
  X(vkCmdFillBuffer)                          \
  X(vkCmdPipelineBarrier)                     \
  X(vkCreateBuffer)                           \
  X(vkCreateCommandPool)                      \
  X(vkCreateComputePipelines)                 \
  X(vkCreateDescriptorPool)                   \
  X(vkCreateDescriptorSetLayout)              \
  X(vkCreateDevice)                           \
  X(vkCreatePipelineCache)                    \
  X(vkCreatePipelineLayout)                   \
  X(vkCreateSemaphore)                        \
  X(vkCreateShaderModule)                     \
  X(vkDestroyBuffer)                          \
  X(vkDestroyCommandPool)                     \
  X(vkDestroyDescriptorPool)                  \
  X(vkDestroyDescriptorSetLayout)             \
  X(vkDestroyDevice)                          \
  X(vkDestroyPipeline)                        \
  X(vkDestroyPipelineCache)                   \
  X(vkDestroyPipelineLayout)                  \
  X(vkDestroySemaphore)                       \
  X(vkDestroyShaderModule)                    \
  X(vkEndCommandBuffer)                       \
  X(vkEnumerateDeviceExtensionProperties)     \
  X(vkEnumeratePhysicalDevices)               \
  X(vkFreeCommandBuffers)                     \
  X(vkFreeMemory)                             \
  X(vkGetBufferDeviceAddress)                 \
  X(vkGetBufferMemoryRequirements)            \
  X(vkGetDeviceQueue)                         \
  X(vkGetPhysicalDeviceFeatures2)             \
  X(vkGetPhysicalDeviceMemoryProperties)      \
  X(vkGetPhysicalDeviceProperties)            \
  X(vkGetPhysicalDeviceProperties2)           \
  X(vkGetPhysicalDeviceQueueFamilyProperties) \
  X(vkGetPipelineCacheData)                   \
  X(vkMapMemory)                              \
  X(vkQueueSubmit)                            \
  X(vkUpdateDescriptorSets)                   \
  X(vkWaitSemaphores)

// The process's one instance, and its functions.
struct Api {
  VkInstance instance = VK_NULL_HANDLE;
#define PLAIT_VULKAN_DECLARE(name) PFN_##name name = nullptr;
  PLAIT_VULKAN_FUNCTIONS(PLAIT_VULKAN_DECLARE)
  PLAIT_VULKAN_DECLARE(vkGetPhysicalDeviceCooperativeMatrixPropertiesKHR)  // May be null.
#undef PLAIT_VULKAN_DECLARE
};

// Opens PLAIT_VULKAN_LOADER, or else the system's loader. Throws `kDevice`, and then tries again
// when it is next called.
const Api& api();

using common::driver_is_alive;
inline void require_live_driver() { common::require_live_driver("Vulkan"); }

// Throws `kMemory` or `kDevice` if `result` is an error. `action` is such as "create a buffer".
void check(VkResult result, std::string_view action);

// Throws `kInternal` if the validation layer has spoken since this was last called.
void check_validation();

// The list that `list(&count, items)` gives, in Vulkan's way.
template <typename Item, typename List>
std::vector<Item> listed(const List& list, const Item& blank = {}) {
  uint32_t count = 0;
  list(&count, static_cast<Item*>(nullptr));
  std::vector<Item> items(count, blank);
  list(&count, items.data());
  items.resize(count);
  return items;
}

}  // namespace plait::vulkan
