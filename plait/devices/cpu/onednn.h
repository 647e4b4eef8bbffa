// Matrix products and convolutions through oneDNN, with the views of their operands taken as
// strides and their cheap consumers as epilogues. This header hides oneDNN's own.
#pragma once

#include <memory>
#include <string>

#include "plait/devices/device.h"
#include "plait/graph/graph.h"

namespace plait::cpu {

// `kLibrary` if oneDNN runs the whole region well, else `kNone` with the reason.
Claim claim_onednn(const Graph& region);

// For a region that `claim_onednn` accepted. The kernel does not refer to `region` afterwards.
std::unique_ptr<CompiledKernel> compile_onednn(const Graph& region, int threads);

// Such as "3.13.0".
std::string onednn_version();

}  // namespace plait::cpu
