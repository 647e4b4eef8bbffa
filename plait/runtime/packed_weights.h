// Keeps the weights of templates in the order in which those read them.
//
// Constants are packed once, here, and the plan then lets go of them. Variables are packed on first
// use and after each write. It all takes only a device's ordinary kernels.
#pragma once

#include <functional>
#include <memory>

#include "plait/devices/device.h"
#include "plait/passes/passes.h"
#include "plait/passes/plan.h"

namespace plait {

using CodeOfStep = std::function<std::unique_ptr<CompiledKernel>&(const passes::Step&)>;

// For each step that has a packing, at any depth: replaces its code with a kernel that is launched
// with the step's own buffers, and adds the packed weights to them.
void pack_weights(passes::Plan& plan, passes::Targets targets, int threads,
                  const CodeOfStep& code_of);

}  // namespace plait
