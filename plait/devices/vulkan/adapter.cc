#include "plait/devices/vulkan/adapter.h"

#include <algorithm>
#include <bit>
#include <span>
#include <tuple>
#include <utility>

#include "plait/core/error.h"
#include "plait/core/thread_pool.h"

namespace plait::vulkan {
namespace {

constexpr uint32_t kMostThreads = 1024;

bool has(const std::vector<std::string>& extensions, const char* name) {
  return std::ranges::find(extensions, name) != extensions.end();
}

std::string hexadecimal(std::span<const uint8_t> bytes) {
  constexpr std::string_view kDigits = "0123456789abcdef";
  std::string text;
  for (const uint8_t byte : bytes) text += {kDigits[byte / 16], kDigits[byte % 16]};
  return text;
}

// Prefers 16 by 16 by 16, which most processors are built round, and else the largest below it.
std::array<int, 3> matrix_of(VkPhysicalDevice device) {
  const auto list = api().vkGetPhysicalDeviceCooperativeMatrixPropertiesKHR;
  if (list == nullptr) return {};
  std::array<int, 3> best{};
  for (const auto& shape : listed<VkCooperativeMatrixPropertiesKHR>(
           [&](uint32_t* count, auto* items) { list(device, count, items); },
           {VK_STRUCTURE_TYPE_COOPERATIVE_MATRIX_PROPERTIES_KHR})) {
    const bool fits = shape.AType == VK_COMPONENT_TYPE_FLOAT16_KHR &&
                      shape.BType == VK_COMPONENT_TYPE_FLOAT16_KHR &&
                      shape.CType == VK_COMPONENT_TYPE_FLOAT32_KHR &&
                      shape.ResultType == VK_COMPONENT_TYPE_FLOAT32_KHR &&
                      shape.scope == VK_SCOPE_SUBGROUP_KHR && shape.saturatingAccumulation == 0 &&
                      std::max({shape.MSize, shape.NSize, shape.KSize}) <= 16;
    const std::array extents = {static_cast<int>(shape.MSize), static_cast<int>(shape.NSize),
                                static_cast<int>(shape.KSize)};
    if (fits) best = std::max(best, extents);
  }
  return best;
}

// The family that also draws is the one that every driver runs best.
std::optional<uint32_t> queue_family_of(VkPhysicalDevice device) {
  const auto families = listed<VkQueueFamilyProperties>([&](uint32_t* count, auto* items) {
    api().vkGetPhysicalDeviceQueueFamilyProperties(device, count, items);
  });
  for (const VkQueueFlags wanted :
       {VkQueueFlags{VK_QUEUE_COMPUTE_BIT | VK_QUEUE_GRAPHICS_BIT}, {VK_QUEUE_COMPUTE_BIT}}) {
    for (uint32_t family = 0; family < families.size(); ++family) {
      if ((families[family].queueFlags & wanted) == wanted) return family;
    }
  }
  return std::nullopt;
}

void read_features(Adapter& adapter) {
  for (const auto& extension : listed<VkExtensionProperties>([&](uint32_t* count, auto* items) {
         api().vkEnumerateDeviceExtensionProperties(adapter.handle, nullptr, count, items);
       })) {
    adapter.extensions.emplace_back(extension.extensionName);
  }
  FeatureChain& offered = adapter.offered;
  api().vkGetPhysicalDeviceFeatures2(adapter.handle, offered.link(adapter.extensions));
  if (offered.core.features.shaderInt64 == 0) adapter.lacking = "it has no 64-bit integers";
  if (offered.core12.timelineSemaphore == 0) adapter.lacking = "it has no timeline semaphores";

  adapter.addresses = offered.core12.bufferDeviceAddress != 0;
  adapter.features = {.storage8 = offered.core12.storageBuffer8BitAccess != 0,
                      .storage16 = offered.core11.storageBuffer16BitAccess != 0,
                      .float64 = offered.core.features.shaderFloat64 != 0,
                      .atomics64 = offered.core12.shaderBufferInt64Atomics != 0,
                      .float_atomics = offered.float_atomics.shaderBufferFloat32AtomicAdd != 0,
                      .subgroups = offered.core12.shaderSubgroupExtendedTypes != 0};
  adapter.gpu.float64 = adapter.features.float64;
  if (offered.matrices.cooperativeMatrix != 0 && offered.subgroup_sizes.computeFullSubgroups != 0 &&
      offered.core12.vulkanMemoryModel != 0 && offered.core12.vulkanMemoryModelDeviceScope != 0 &&
      offered.core12.shaderFloat16 != 0 && adapter.features.storage16) {
    adapter.gpu.matrix = adapter.glsl.matrix = matrix_of(adapter.handle);
  }
}

void read_properties(Adapter& adapter) {
  VkPhysicalDeviceMaintenance4Properties buffers = {
      .sType = VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_MAINTENANCE_4_PROPERTIES,
      .maxBufferSize = UINT64_MAX};
  VkPhysicalDeviceVulkan12Properties core12 = {
      VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_VULKAN_1_2_PROPERTIES,
      has(adapter.extensions, VK_KHR_MAINTENANCE_4_EXTENSION_NAME) ? &buffers : nullptr};
  VkPhysicalDeviceVulkan11Properties core11 = {
      VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_VULKAN_1_1_PROPERTIES, &core12};
  VkPhysicalDeviceProperties2 all = {VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_PROPERTIES_2, &core11};
  api().vkGetPhysicalDeviceProperties2(adapter.handle, &all);
  const VkPhysicalDeviceLimits& limits = all.properties.limits;

  adapter.description += cat("; ", core12.driverName, " ", core12.driverInfo);
  adapter.driver = cat(adapter.description, " ", all.properties.driverVersion, " ",
                       hexadecimal(all.properties.pipelineCacheUUID));
  adapter.identity = hexadecimal(core11.deviceUUID);
  adapter.is_llvmpipe = core12.driverID == VK_DRIVER_ID_MESA_LLVMPIPE;
  adapter.limits = {
      .allocation_bytes = std::min(core11.maxMemoryAllocationSize, buffers.maxBufferSize),
      // A shader counts a binding's bytes in 31 bits.
      .binding_bytes = std::min<uint64_t>(limits.maxStorageBufferRange, INT32_MAX),
      .binding_alignment = std::max<uint64_t>(limits.minStorageBufferOffsetAlignment, 16),
      .uniform_bytes = limits.maxUniformBufferRange,
      .uniform_alignment = std::max<uint64_t>(limits.minUniformBufferOffsetAlignment, 16),
      .bindings =
          std::min({limits.maxPerStageDescriptorStorageBuffers,
                    limits.maxDescriptorSetStorageBuffers, limits.maxPerStageResources - 1}),
      .groups = std::min<uint32_t>(limits.maxComputeWorkGroupCount[0], INT32_MAX)};
  adapter.glsl.preserves32 = core12.shaderSignedZeroInfNanPreserveFloat32 != 0;
  adapter.glsl.preserves64 = core12.shaderSignedZeroInfNanPreserveFloat64 != 0;
  constexpr auto kAllOrNone = VK_SHADER_FLOAT_CONTROLS_INDEPENDENCE_NONE;
  adapter.glsl.keeps_subnormals =
      core12.shaderDenormPreserveFloat32 != 0 && core12.denormBehaviorIndependence != kAllOrNone;
  adapter.glsl.rounds_to_even =
      core12.shaderRoundingModeRTEFloat32 != 0 && core12.roundingModeIndependence != kAllOrNone;

  constexpr VkSubgroupFeatureFlags kReductions =
      VK_SUBGROUP_FEATURE_BASIC_BIT | VK_SUBGROUP_FEATURE_ARITHMETIC_BIT;
  if ((core11.subgroupSupportedOperations & kReductions) != kReductions ||
      (core11.subgroupSupportedStages & VK_SHADER_STAGE_COMPUTE_BIT) == 0) {
    adapter.features.subgroups = false;
    adapter.gpu.matrix = adapter.glsl.matrix = {};
  }

  Gpu& gpu = adapter.gpu;
  gpu.most_threads = static_cast<int>(std::bit_floor(std::min(
      {limits.maxComputeWorkGroupInvocations, limits.maxComputeWorkGroupSize[0], kMostThreads})));
  gpu.group_bytes = limits.maxComputeSharedMemorySize;
  gpu.subgroup_threads = static_cast<int>(std::max(core11.subgroupSize, 1U));
  gpu.emulated = adapter.type == VK_PHYSICAL_DEVICE_TYPE_CPU;
  adapter.features.exact_division = adapter.glsl.hides_zeros = adapter.is_llvmpipe;
  // Vulkan does not say how many cores a device has.
  if (gpu.emulated) gpu.busy_threads = int64_t{128} * available_threads();
  if (adapter.type == VK_PHYSICAL_DEVICE_TYPE_INTEGRATED_GPU) gpu.busy_threads = 1 << 14;
}

Adapter read_adapter(VkPhysicalDevice handle) {
  VkPhysicalDeviceProperties properties;
  api().vkGetPhysicalDeviceProperties(handle, &properties);
  Adapter adapter = {.handle = handle,
                     .description = cat(properties.deviceName, "; Vulkan ",
                                        VK_API_VERSION_MAJOR(properties.apiVersion), ".",
                                        VK_API_VERSION_MINOR(properties.apiVersion)),
                     .type = properties.deviceType};
  if (properties.apiVersion < VK_API_VERSION_1_2) {
    adapter.lacking = "it is older than Vulkan 1.2";
    return adapter;
  }
  read_features(adapter);
  read_properties(adapter);
  if (const auto family = queue_family_of(handle)) {
    adapter.queue_family = *family;
  } else {
    adapter.lacking = "it has no queue that computes";
  }
  return adapter;
}

int rank_of(VkPhysicalDeviceType type) {
  constexpr std::array kBestFirst = {
      VK_PHYSICAL_DEVICE_TYPE_DISCRETE_GPU, VK_PHYSICAL_DEVICE_TYPE_INTEGRATED_GPU,
      VK_PHYSICAL_DEVICE_TYPE_VIRTUAL_GPU, VK_PHYSICAL_DEVICE_TYPE_OTHER};
  return static_cast<int>(std::ranges::find(kBestFirst, type) - kBestFirst.begin());
}

}  // namespace

VkPhysicalDeviceFeatures2* FeatureChain::link(const std::vector<std::string>& extensions) {
  void* next = nullptr;
  const auto add = [&](auto& features) { features.pNext = std::exchange(next, &features); };
  if (has(extensions, VK_EXT_SHADER_ATOMIC_FLOAT_EXTENSION_NAME)) add(float_atomics);
  if (has(extensions, VK_KHR_COOPERATIVE_MATRIX_EXTENSION_NAME)) add(matrices);
  if (has(extensions, VK_EXT_SUBGROUP_SIZE_CONTROL_EXTENSION_NAME)) add(subgroup_sizes);
  add(core12);
  add(core11);
  add(core);
  return &core;
}

std::vector<Adapter> find_adapters() {
  require_live_driver();
  std::vector<Adapter> adapters;
  for (VkPhysicalDevice handle : listed<VkPhysicalDevice>([](uint32_t* count, auto* items) {
         // This is how the loader says that no driver found a device.
         const VkResult result = api().vkEnumeratePhysicalDevices(api().instance, count, items);
         if (result == VK_ERROR_INITIALIZATION_FAILED) *count = 0;
         if (result != VK_ERROR_INITIALIZATION_FAILED) check(result, "list the devices");
       })) {
    adapters.push_back(read_adapter(handle));
  }
  std::ranges::stable_sort(adapters, {}, [](const Adapter& adapter) {
    return std::tuple(!adapter.lacking.empty(), rank_of(adapter.type), adapter.identity);
  });
  return adapters;
}

VkDevice create_device(const Adapter& adapter) {
  const FeatureChain& offered = adapter.offered;
  const codegen::gpu::Features& features = adapter.features;
  FeatureChain chain;
  std::vector<std::string> extensions;
  chain.core.features.shaderInt64 = VK_TRUE;
  chain.core.features.shaderFloat64 = features.float64;
  chain.core12.timelineSemaphore = VK_TRUE;
  chain.core12.bufferDeviceAddress = adapter.addresses;
  chain.core12.storageBuffer8BitAccess = features.storage8;
  chain.core11.storageBuffer16BitAccess = features.storage16;
  chain.core12.shaderSubgroupExtendedTypes = features.subgroups;
  if (features.atomics64) {
    chain.core12.shaderBufferInt64Atomics = VK_TRUE;
    chain.core12.shaderSharedInt64Atomics = offered.core12.shaderSharedInt64Atomics;
  }
  if (features.float_atomics) {
    extensions.emplace_back(VK_EXT_SHADER_ATOMIC_FLOAT_EXTENSION_NAME);
    chain.float_atomics.shaderBufferFloat32AtomicAdd = VK_TRUE;
    chain.float_atomics.shaderSharedFloat32AtomicAdd =
        offered.float_atomics.shaderSharedFloat32AtomicAdd;
  }
  if (adapter.gpu.matrix[0] > 0) {
    extensions.emplace_back(VK_KHR_COOPERATIVE_MATRIX_EXTENSION_NAME);
    extensions.emplace_back(VK_EXT_SUBGROUP_SIZE_CONTROL_EXTENSION_NAME);
    chain.matrices.cooperativeMatrix = VK_TRUE;
    chain.subgroup_sizes.computeFullSubgroups = VK_TRUE;
    chain.core12.vulkanMemoryModel = VK_TRUE;
    chain.core12.vulkanMemoryModelDeviceScope = VK_TRUE;
    chain.core12.shaderFloat16 = VK_TRUE;
  }

  std::vector<const char*> names(extensions.size());
  std::ranges::transform(extensions, names.begin(), &std::string::c_str);
  constexpr float kPriority = 1;
  const VkDeviceQueueCreateInfo queue = {.sType = VK_STRUCTURE_TYPE_DEVICE_QUEUE_CREATE_INFO,
                                         .queueFamilyIndex = adapter.queue_family,
                                         .queueCount = 1,
                                         .pQueuePriorities = &kPriority};
  const VkDeviceCreateInfo info = {.sType = VK_STRUCTURE_TYPE_DEVICE_CREATE_INFO,
                                   .pNext = chain.link(extensions),
                                   .queueCreateInfoCount = 1,
                                   .pQueueCreateInfos = &queue,
                                   .enabledExtensionCount = static_cast<uint32_t>(names.size()),
                                   .ppEnabledExtensionNames = names.data()};
  VkDevice device = VK_NULL_HANDLE;
  check(api().vkCreateDevice(adapter.handle, &info, nullptr, &device), "open the device");
  return device;
}

Costs costs_of(const Adapter& adapter) {
  // A transfer to the host includes the wait for a submission.
  if (adapter.gpu.emulated) return {1e10, 3e9, 1e-5, 1e10, 4e-5};
  if (adapter.type == VK_PHYSICAL_DEVICE_TYPE_INTEGRATED_GPU) return {5e11, 4e10, 5e-6, 1e10, 5e-5};
  return {5e12, 3e11, 3e-6, 8e9, 4e-5};
}

}  // namespace plait::vulkan
