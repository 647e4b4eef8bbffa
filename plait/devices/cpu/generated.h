// Generated kernels: finding or making their code, and sharing their tasks among threads.
#pragma once

#include <memory>
#include <span>
#include <vector>

#include "plait/devices/cpu/entry.h"
#include "plait/devices/device.h"

namespace plait::cpu {

// Gives one result for each of `kernels`, which are at the scheduled level. Code comes from an
// equal kernel that is still alive, or else from the disk cache, or else from LLVM.
std::vector<std::unique_ptr<CompiledKernel>> compile_generated(
    std::span<const loops::Kernel* const> kernels, const Target& target, int threads);

}  // namespace plait::cpu
