// The common functions of `float32` as plain arithmetic, so that they run in vectors.
//
// Each is free of branches and tables, works at any number of lanes, and holds its bound whether or
// not a multiply-add rounds twice. docs/cpu.md gives the bounds.
#pragma once

#include "plait/graph/loops/kernel.h"

namespace plait::codegen {

// Rewrites every such function in `kernel`. A user's kernel has more of them, and some of
// `float64`. The rest are left to the device.
void expand_math(loops::Kernel& kernel);

}  // namespace plait::codegen
