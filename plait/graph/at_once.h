// With no graph open, an op runs as soon as it is recorded.
#pragma once

#include <vector>

#include "plait/graph/op.h"

namespace plait {

// The operands must hold data. A view is made here, and any other op goes to the `Executor`.
std::vector<Tensor> run_at_once(const OpDef& op, const std::vector<Tensor>& operands,
                                Attributes attributes);

}  // namespace plait
