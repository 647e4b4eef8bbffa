#include "plait/devices/vulkan/api.h"

#include <dlfcn.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <cstdio>
#include <cstdlib>
#include <mutex>
#include <string>
#include <utility>

#include "plait/core/error.h"

namespace plait::vulkan {
namespace {

constexpr const char* kValidationLayer = "VK_LAYER_KHRONOS_validation";
// Of a process in which the validation layer spoke.
constexpr int kInvalidUseStatus = 70;

struct Validation {
  static Validation& instance() {
    static Validation& validation = *new Validation;
    return validation;
  }

  std::atomic<int> count = 0;
  std::atomic<bool> has_news = false;
  std::mutex mutex;
  std::string first_unreported;
};

VkBool32 on_message(VkDebugUtilsMessageSeverityFlagBitsEXT /*severity*/,
                    VkDebugUtilsMessageTypeFlagsEXT /*types*/,
                    const VkDebugUtilsMessengerCallbackDataEXT* data, void* /*context*/) {
  std::fprintf(stderr, "plait: Vulkan validation: %s\n", data->pMessage);
  Validation& validation = Validation::instance();
  const std::lock_guard lock(validation.mutex);
  ++validation.count;
  if (!validation.has_news.exchange(true)) validation.first_unreported = data->pMessage;
  return VK_FALSE;
}

void on_process_exit() {
  if (common::was_forked()) return;
  // The error that a message caused may have been caught.
  if (const int count = Validation::instance().count; count > 0) {
    std::fprintf(stderr, "plait: the Vulkan validation layer gave %d messages\n", count);
    std::fflush(nullptr);
    _exit(kInvalidUseStatus);
  }
}

std::string environment(const char* name) {
  const char* value = secure_getenv(name);
  return value != nullptr ? value : "";
}

// It stays loaded, since its initialisers have run.
PFN_vkGetInstanceProcAddr open_loader() {
  const std::string chosen = environment("PLAIT_VULKAN_LOADER");
  const std::string path = chosen.empty() ? "libvulkan.so.1" : chosen;
  void* library = dlopen(path.c_str(), RTLD_NOW | RTLD_LOCAL);
  if (library == nullptr) {
    fail(ErrorKind::kDevice,
         chosen.empty() ? "no Vulkan loader is installed: "
                        : "PLAIT_VULKAN_LOADER cannot be loaded: ",
         dlerror());
  }
  void* function = dlsym(library, "vkGetInstanceProcAddr");
  if (function == nullptr) fail(ErrorKind::kDevice, quote(path), " is no Vulkan loader");
  return reinterpret_cast<PFN_vkGetInstanceProcAddr>(function);
}

struct Finder {
  template <typename Function>
  Function find(const char* name) const {
    return reinterpret_cast<Function>(lookup(instance, name));
  }
  template <typename Function>
  Function require(const char* name) const {
    const auto function = find<Function>(name);
    if (function == nullptr)
      fail(ErrorKind::kDevice, "the Vulkan loader lacks ", name, ": Plait needs version 1.2");
    return function;
  }

  PFN_vkGetInstanceProcAddr lookup;
  VkInstance instance = VK_NULL_HANDLE;
};

#define PLAIT_REQUIRE(finder, name) (finder).require<PFN_##name>(#name)

VkInstance create_instance(const Finder& finder, bool validate) {
  const VkApplicationInfo application = {.sType = VK_STRUCTURE_TYPE_APPLICATION_INFO,
                                         .pEngineName = "Plait",
                                         .apiVersion = VK_API_VERSION_1_2};
  VkInstanceCreateInfo info = {.sType = VK_STRUCTURE_TYPE_INSTANCE_CREATE_INFO,
                               .pApplicationInfo = &application};

  static constexpr VkBool32 kOn = VK_TRUE;
  const auto turn_on = [](const char* name) {
    return VkLayerSettingEXT{kValidationLayer, name, VK_LAYER_SETTING_TYPE_BOOL32_EXT, 1, &kOn};
  };
  // Without the second, the layer takes no shader to touch its buffers.
  const std::array settings = {turn_on("validate_sync"),
                               turn_on("syncval_shader_accesses_heuristic")};
  const VkLayerSettingsCreateInfoEXT all_settings = {
      .sType = VK_STRUCTURE_TYPE_LAYER_SETTINGS_CREATE_INFO_EXT,
      .settingCount = settings.size(),
      .pSettings = settings.data()};
  const std::array extensions = {VK_EXT_DEBUG_UTILS_EXTENSION_NAME,
                                 VK_EXT_LAYER_SETTINGS_EXTENSION_NAME};
  if (validate) {
    info.pNext = &all_settings;
    info.enabledLayerCount = 1;
    info.ppEnabledLayerNames = &kValidationLayer;
    info.enabledExtensionCount = extensions.size();
    info.ppEnabledExtensionNames = extensions.data();
  }

  VkInstance instance = VK_NULL_HANDLE;
  const VkResult result = PLAIT_REQUIRE(finder, vkCreateInstance)(&info, nullptr, &instance);
  if (result == VK_ERROR_INCOMPATIBLE_DRIVER)
    fail(ErrorKind::kDevice, "no Vulkan driver is installed, or none can be loaded");
  if (result == VK_ERROR_LAYER_NOT_PRESENT && validate) {
    fail(ErrorKind::kDevice, "PLAIT_VULKAN_VALIDATE is set, but ", kValidationLayer,
         " is not installed");
  }
  check(result, "start Vulkan");
  return instance;
}

void listen_to_layer(const Finder& finder) {
  // Messages of the general type are the loader's, about how the machine is set up.
  const VkDebugUtilsMessengerCreateInfoEXT info = {
      .sType = VK_STRUCTURE_TYPE_DEBUG_UTILS_MESSENGER_CREATE_INFO_EXT,
      .messageSeverity = VK_DEBUG_UTILS_MESSAGE_SEVERITY_WARNING_BIT_EXT |
                         VK_DEBUG_UTILS_MESSAGE_SEVERITY_ERROR_BIT_EXT,
      .messageType = VK_DEBUG_UTILS_MESSAGE_TYPE_VALIDATION_BIT_EXT |
                     VK_DEBUG_UTILS_MESSAGE_TYPE_PERFORMANCE_BIT_EXT,
      .pfnUserCallback = on_message};
  VkDebugUtilsMessengerEXT messenger = VK_NULL_HANDLE;
  check(PLAIT_REQUIRE(finder, vkCreateDebugUtilsMessengerEXT)(finder.instance, &info, nullptr,
                                                              &messenger),
        "listen to the validation layer");
}

Api start() {
  const std::string validation = environment("PLAIT_VULKAN_VALIDATE");
  const bool validate = !validation.empty() && validation != "0";
  Finder finder = {open_loader()};
  finder.instance = create_instance(finder, validate);
  if (validate) listen_to_layer(finder);

  Api api = {.instance = finder.instance};
#define PLAIT_VULKAN_LOAD(name) api.name = PLAIT_REQUIRE(finder, name);
  PLAIT_VULKAN_FUNCTIONS(PLAIT_VULKAN_LOAD)
#undef PLAIT_VULKAN_LOAD
  api.vkGetPhysicalDeviceCooperativeMatrixPropertiesKHR =
      finder.find<PFN_vkGetPhysicalDeviceCooperativeMatrixPropertiesKHR>(
          "vkGetPhysicalDeviceCooperativeMatrixPropertiesKHR");

  std::atexit(on_process_exit);
  common::watch_driver();
  return api;
}

}  // namespace

const Api& api() {
  static const Api the_api = start();
  return the_api;
}

void check(VkResult result, std::string_view action) {
  if (result >= VK_SUCCESS) return;
  switch (result) {
    case VK_ERROR_OUT_OF_HOST_MEMORY:
      fail(ErrorKind::kMemory, "cannot ", action, ": the host is out of memory");
    case VK_ERROR_OUT_OF_DEVICE_MEMORY:
    case VK_ERROR_OUT_OF_POOL_MEMORY:
    case VK_ERROR_TOO_MANY_OBJECTS:
    case VK_ERROR_MEMORY_MAP_FAILED:
      fail(ErrorKind::kMemory, "cannot ", action, ": the device is out of memory");
    case VK_ERROR_DEVICE_LOST:
      fail(ErrorKind::kDevice, "cannot ", action,
           ": the device was lost, as when its driver resets it after a long kernel");
    default:
      fail(ErrorKind::kDevice, "cannot ", action, ": Vulkan gave error ", static_cast<int>(result));
  }
}

void check_validation() {
  Validation& validation = Validation::instance();
  if (!validation.has_news.load(std::memory_order_relaxed)) return;
  const std::lock_guard lock(validation.mutex);
  if (validation.has_news.exchange(false))
    fail(ErrorKind::kInternal, "Vulkan validation: ", validation.first_unreported);
}

}  // namespace plait::vulkan
