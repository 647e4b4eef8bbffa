// The machine's Vulkan devices, what each can do, and the variants that take some of that away.
#pragma once

#include <array>
#include <cstdint>
#include <string>
#include <vector>

#include "plait/codegen/gpu/source.h"
#include "plait/core/processor.h"
#include "plait/devices/common/variant.h"
#include "plait/devices/device.h"
#include "plait/devices/vulkan/api.h"
#include "plait/devices/vulkan/glsl.h"

namespace plait::vulkan {

// What Vulkan reports of features, and is told to enable. `link` chains them.
struct FeatureChain {
  // Leaves out those of extensions that are not among `extensions`.
  VkPhysicalDeviceFeatures2* link(const std::vector<std::string>& extensions);

  VkPhysicalDeviceFeatures2 core{VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_FEATURES_2};
  VkPhysicalDeviceVulkan11Features core11{VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_VULKAN_1_1_FEATURES};
  VkPhysicalDeviceVulkan12Features core12{VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_VULKAN_1_2_FEATURES};
  VkPhysicalDeviceShaderAtomicFloatFeaturesEXT float_atomics{
      VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_SHADER_ATOMIC_FLOAT_FEATURES_EXT};
  VkPhysicalDeviceCooperativeMatrixFeaturesKHR matrices{
      VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_COOPERATIVE_MATRIX_FEATURES_KHR};
  VkPhysicalDeviceSubgroupSizeControlFeaturesEXT subgroup_sizes{
      VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_SUBGROUP_SIZE_CONTROL_FEATURES_EXT};
};

struct Limits {
  uint64_t allocation_bytes;
  uint64_t binding_bytes, binding_alignment;  // Of a storage buffer.
  uint64_t uniform_bytes, uniform_alignment;
  uint32_t bindings;  // How many storage buffers a shader may have.
  uint32_t groups;    // Of one dispatch.
};

// A physical device, as one variant sees it.
struct Adapter {
  VkPhysicalDevice handle = VK_NULL_HANDLE;
  std::string description;
  std::string driver;    // Names the device and the driver's build, for cache keys.
  std::string identity;  // Tells it from others of its kind, in any process.
  std::string lacking;   // If not empty, why Plait cannot use it.
  VkPhysicalDeviceType type = VK_PHYSICAL_DEVICE_TYPE_OTHER;
  bool is_llvmpipe = false;
  uint32_t queue_family = 0;

  Gpu gpu;
  codegen::gpu::Features features;
  GlslOptions glsl;
  Limits limits{};
  bool addresses = false;  // Shaders can reach memory by its address.
  bool mapping = true;     // The host may map the device's memory, where there is such a type.

  std::vector<std::string> extensions;
  FeatureChain offered;
};

// Throws `kDevice`, listing the options.
common::Variant read_variant(const std::string& text);
// Throws `kDevice`, listing the devices that there are.
Adapter adapter_for(const common::Variant& variant);

// The usable ones first, and the best of those first. The order is the same in every process.
std::vector<Adapter> find_adapters();

// Has no more features than `adapter` says, so that the validation layer catches the use of others.
VkDevice create_device(const Adapter& adapter);

Costs costs_of(const Adapter& adapter);

}  // namespace plait::vulkan
