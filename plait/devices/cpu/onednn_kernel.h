// Runs a plan: finds the operands, packs what must be packed, and does the parts of the epilogue
// that oneDNN does not.
#pragma once

#include <memory>

#include "plait/devices/cpu/onednn_plan.h"
#include "plait/devices/device.h"

namespace plait::cpu::onednn {

std::unique_ptr<CompiledKernel> make_kernel(Problem problem, int threads);

}  // namespace plait::cpu::onednn
