// Maths functions as arithmetic. What a GPU has built in is too rough, and lacks `float64`.
#pragma once

#include "plait/codegen/gpu/source.h"
#include "plait/graph/loops/kernel.h"

namespace plait::codegen::gpu {

// Rewrites every transcendental function, and `kFmod` of floats, at both widths, but for those
// that the device has. The code for `float32` has no `float64` in it, and holds whether or not a
// multiply-add rounds twice.
void expand_all_math(loops::Kernel& kernel, const Features& features = {});

}  // namespace plait::codegen::gpu
