// Stands for the Vulkan loader. It passes each call on to the one that MOCK_VULKAN_REAL names,
// counts some, and misbehaves as it is told to. A test reads and writes its numbers through
// `mock_number`:
//
//   NAME           how often that function has been called
//   fail NAME      if not 0, the result that it gives instead of being called
//   budget         if not 0, the most bytes of memory that may be allocated; "allocated" counts
//   them no barriers    drops each barrier twins          lists each device twice version        if
//   not 0, the device's version of Vulkan no addresses   hides buffer addresses uncached       says
//   that the host reads mapped memory slowly, as it does a discrete GPU's
#include <dlfcn.h>
#include <vulkan/vulkan_core.h>

#include <cstdint>
#include <cstdlib>
#include <map>
#include <mutex>
#include <string>
#include <type_traits>

extern "C" int64_t* mock_number(const char* name) {
  static std::mutex& mutex = *new std::mutex;
  static auto& numbers = *new std::map<std::string, int64_t>;
  const std::lock_guard lock(mutex);
  return &numbers[name];
}

namespace {

int64_t& number(const std::string& name) { return *mock_number(name.c_str()); }

// `kFunction` only tells one instantiation from another.
template <int kFunction, typename Pointer>
struct Wrapper;

template <int kFunction, typename Result, typename... Arguments>
struct Wrapper<kFunction, Result (*)(Arguments...)> {
  using Pointer = Result (*)(Arguments...);
  using Body = Result (*)(Pointer real, Arguments...);

  static Result call(Arguments... arguments) {
    ++number(name);
    if constexpr (std::is_same_v<Result, VkResult>) {
      if (const int64_t result = number(std::string("fail ") + name))
        return static_cast<VkResult>(result);
    }
    return body != nullptr ? body(real, arguments...) : real(arguments...);
  }

  static PFN_vkVoidFunction around(const char* its_name, PFN_vkVoidFunction function,
                                   Body its_body = nullptr) {
    name = its_name;
    real = reinterpret_cast<Pointer>(function);
    body = its_body;
    return reinterpret_cast<PFN_vkVoidFunction>(&call);
  }

  static inline const char* name;
  static inline Pointer real;
  static inline Body body;
};

int64_t& bytes_of(VkDeviceMemory memory) {
  return number(std::to_string(reinterpret_cast<uintptr_t>(memory)));
}

VkResult allocate(PFN_vkAllocateMemory real, VkDevice device, const VkMemoryAllocateInfo* info,
                  const VkAllocationCallbacks* callbacks, VkDeviceMemory* memory) {
  const auto bytes = static_cast<int64_t>(info->allocationSize);
  if (number("budget") != 0 && number("allocated") + bytes > number("budget"))
    return VK_ERROR_OUT_OF_DEVICE_MEMORY;
  const VkResult result = real(device, info, callbacks, memory);
  if (result == VK_SUCCESS) number("allocated") += bytes_of(*memory) = bytes;
  return result;
}

void release(PFN_vkFreeMemory real, VkDevice device, VkDeviceMemory memory,
             const VkAllocationCallbacks* callbacks) {
  number("allocated") -= bytes_of(memory);
  real(device, memory, callbacks);
}

VkResult enumerate(PFN_vkEnumeratePhysicalDevices real, VkInstance instance, uint32_t* count,
                   VkPhysicalDevice* devices) {
  const VkResult result = real(instance, count, devices);
  if (number("twins") == 0) return result;
  for (uint32_t i = 0; devices != nullptr && i < *count; ++i) devices[*count + i] = devices[i];
  *count *= 2;
  return result;
}

void describe(PFN_vkGetPhysicalDeviceProperties real, VkPhysicalDevice device,
              VkPhysicalDeviceProperties* properties) {
  real(device, properties);
  if (number("version") != 0) properties->apiVersion = number("version");
}

void list_features(PFN_vkGetPhysicalDeviceFeatures2 real, VkPhysicalDevice device,
                   VkPhysicalDeviceFeatures2* features) {
  real(device, features);
  for (auto* one = static_cast<VkBaseOutStructure*>(features->pNext); one; one = one->pNext) {
    if (one->sType == VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_VULKAN_1_2_FEATURES &&
        number("no addresses") != 0) {
      reinterpret_cast<VkPhysicalDeviceVulkan12Features*>(one)->bufferDeviceAddress = VK_FALSE;
    }
  }
}

void list_memory(PFN_vkGetPhysicalDeviceMemoryProperties real, VkPhysicalDevice device,
                 VkPhysicalDeviceMemoryProperties* memory) {
  real(device, memory);
  if (number("uncached") == 0) return;
  for (VkMemoryType& type : memory->memoryTypes)
    type.propertyFlags &= ~VK_MEMORY_PROPERTY_HOST_CACHED_BIT;
}

}  // namespace

#define WRAP(function, ...) \
  if (wanted == #function)  \
  return Wrapper<__LINE__, PFN_##function>::around(#function, found __VA_OPT__(, ) __VA_ARGS__)

extern "C" PFN_vkVoidFunction vkGetInstanceProcAddr(VkInstance instance, const char* name) {
  static const auto real = reinterpret_cast<PFN_vkGetInstanceProcAddr>(
      dlsym(dlopen(std::getenv("MOCK_VULKAN_REAL"), RTLD_NOW), "vkGetInstanceProcAddr"));
  const PFN_vkVoidFunction found = real(instance, name);
  if (found == nullptr) return nullptr;
  const auto barrier = [](PFN_vkCmdPipelineBarrier pass, auto... arguments) {
    if (number("no barriers") == 0) pass(arguments...);
  };
  const std::string wanted = name;
  WRAP(vkAllocateMemory, allocate);
  WRAP(vkBeginCommandBuffer);
  WRAP(vkCmdCopyBuffer);
  WRAP(vkCmdDispatch);
  WRAP(vkCmdPipelineBarrier, barrier);
  WRAP(vkCreateComputePipelines);
  WRAP(vkEnumeratePhysicalDevices, enumerate);
  WRAP(vkFreeMemory, release);
  WRAP(vkGetPhysicalDeviceFeatures2, list_features);
  WRAP(vkGetPhysicalDeviceMemoryProperties, list_memory);
  WRAP(vkGetPhysicalDeviceProperties, describe);
  WRAP(vkQueueSubmit);
  WRAP(vkWaitSemaphores);
  return found;
}
