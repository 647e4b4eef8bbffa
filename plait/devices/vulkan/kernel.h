// Kernels that are scheduled for a GPU, as dispatches on a stream.
#pragma once

#include <memory>
#include <span>
#include <vector>

#include "plait/codegen/gpu/source.h"
#include "plait/devices/device.h"
#include "plait/devices/vulkan/stream.h"

namespace plait::vulkan {

// Shaders are written when sizes call for them: at once, for kernels that have no sizes.
std::vector<std::unique_ptr<CompiledKernel>> compile_kernels(Resources& resources,
                                                             const codegen::gpu::Features& features,
                                                             std::span<const KernelSource> sources,
                                                             int threads);

}  // namespace plait::vulkan
