// CUDA C++, as a dialect of the shared source writer.
//
// Each of the shader's words is a parameter of the kernel, and a binding's place is a pointer. The
// source includes no header, since NVRTC's wheel has none.
#pragma once

#include "plait/codegen/gpu/source.h"

namespace plait::cuda {

inline constexpr const char* kEntryName = "plait_kernel";
inline constexpr int kWarpThreads = 32;

// Of a dispatch's kernel.
codegen::gpu::Shader write_cuda(const loops::Kernel& kernel,
                                const codegen::gpu::ShaderOptions& options);

}  // namespace plait::cuda
