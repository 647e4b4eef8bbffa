// The parts of `check_plan`. Each fails a check, or proves what it says for every size.
#pragma once

#include <cstddef>
#include <optional>
#include <string>

#include "plait/graph/loops/kernel.h"
#include "plait/passes/plan.h"

namespace plait::passes {

// Temporaries that are live together lie one above the other.
void check_relations(const Plan& plan);

// Each size is measured once, before any step needs it, and no arena is used across a cut.
void check_cuts(const Plan& plan);

// Each kernel touches only its device's memory, a transfer joins that to the host's, and a body
// finds its arguments and results where its step has them.
void check_memories(const Plan& plan, Targets targets);

// With one memory behind the buffers `input` and `output` of a portable kernel, describes a load of
// `input` that may see a store to `output`. Nothing means that it is proved that none does.
std::optional<std::string> find_clobbered_load(const loops::Kernel& kernel, int input, int output);

}  // namespace plait::passes
