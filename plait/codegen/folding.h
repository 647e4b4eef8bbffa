// Simplifies a block once the outcomes of some of its tests are known.
#pragma once

#include <functional>
#include <optional>
#include <span>
#include <unordered_map>

#include "plait/graph/loops/kernel.h"

namespace plait::codegen {

// Gives the outcome of a `kWithin`, if that is known. `around` has the block's loops that hold it,
// the outermost first.
using Outcome = std::function<std::optional<bool>(
    const loops::Instruction& test, std::span<const loops::Instruction* const> around)>;

// The instructions before a block whose results it may use, by register.
using Definitions = std::unordered_map<int, const loops::Instruction*>;

// A copy of `block`, with new registers, less the logic, selections, masks, branches and reports
// that the outcomes settle, and less the code that only those needed.
loops::Block fold_tests(loops::Kernel& kernel, const loops::Block& block, const Definitions& outer,
                        const Outcome& outcome);

// Keeps what has an effect, may not end, or changes a local from outside, and all that it needs.
void remove_dead_code(loops::Block& block);

}  // namespace plait::codegen
