// Runs portable loop IR one instruction at a time, to tell a fault of lowering from a fault of a
// code generator. An access outside its buffer throws `kInternal`, and parallel loops run
// backwards, which shows up one that depends on its order. So do the tasks of a kernel that is
// scheduled but for its vectors.
#pragma once

#include <memory>

#include "plait/devices/device.h"

namespace plait::reference {

std::unique_ptr<CompiledKernel> compile_loops(const loops::Kernel& kernel);

}  // namespace plait::reference
