// The Vulkan Memory Allocator's code. Only its virtual blocks are used, and they call no driver.
#include "plait/devices/vulkan/api.h"

#define VMA_IMPLEMENTATION
#define VMA_STATIC_VULKAN_FUNCTIONS 0
#define VMA_DYNAMIC_VULKAN_FUNCTIONS 0
#define VMA_STATS_STRING_ENABLED 0
#include <vma/vk_mem_alloc.h>
