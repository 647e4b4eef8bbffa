// Hand-written kernels for the index ops whose portable form is serial or slow: `Factorize`,
// `Sort`, `Argsort`, `Isin`, `Cumsum` and `Repetitions`. Each gives exactly what that form gives,
// on any threads.
#pragma once

#include <memory>

#include "plait/devices/device.h"
#include "plait/graph/graph.h"

namespace plait::cpu {

// `kLibrary` if a native kernel runs the whole region better than generated code, else `kNone`.
Claim claim_native(const Graph& region);

// Null unless `claim_native` accepts the region. The kernel does not refer to `region` afterwards.
std::unique_ptr<CompiledKernel> compile_native(const Graph& region);

}  // namespace plait::cpu
