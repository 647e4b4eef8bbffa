// A region that a library has claimed. At each set of sizes it runs in the first of three ways that
// serves: whole in the library; in the library, with a generated kernel for the epilogue; or as
// generated code.
#pragma once

#include <memory>

#include "plait/devices/cuda/libraries.h"

namespace plait::cuda {

std::unique_ptr<CompiledKernel> compile_backed(Resources& resources, Libraries& libraries,
                                               const KernelSource& source);

}  // namespace plait::cuda
