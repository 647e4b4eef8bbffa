// GLSL, as a dialect of the shared source writer.
//
// Binding 0 of set 0 is a uniform block with the shader's words, end to end. Each of its bindings
// is then a storage buffer, from 1 on, and its place is how many bytes into that it starts. Or else
// there is no other descriptor, and each place is a device address.
#pragma once

#include "plait/codegen/gpu/source.h"
#include "plait/core/processor.h"

namespace plait::vulkan {

struct GlslOptions {
  bool by_address = false;
  // Whether the device can be asked to keep NaN, infinities and the sign of zero, at 32 and 64
  // bits.
  bool preserves32 = false, preserves64 = false;
  bool keeps_subnormals = false, rounds_to_even = false;  // Likewise, at 32 bits.
  // The driver folds arithmetic on a constant 0.0 as if there were no NaN or infinity.
  bool hides_zeros = false;
  std::array<int, 3> matrix{};  // As `Gpu::matrix`.
};

// Of a dispatch's kernel, for Vulkan 1.2 with 64-bit integers. Throws `kUnsupported` if it needs a
// feature that nothing can replace.
codegen::gpu::Shader write_glsl(const loops::Kernel& kernel,
                                const codegen::gpu::ShaderOptions& options,
                                const GlslOptions& glsl);

}  // namespace plait::vulkan
