// The last pass: takes each generated kernel to the scheduled level, for its device.
#pragma once

#include "plait/passes/passes.h"
#include "plait/passes/plan.h"

namespace plait::passes {

// Those of bodies too. With `verifying`, each is then checked.
void schedule_kernels(Plan& plan, Targets targets, bool verifying);

}  // namespace plait::passes
