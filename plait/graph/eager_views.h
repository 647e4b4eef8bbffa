// Views of tensors that hold data.
#pragma once

#include <vector>

#include "plait/graph/inference.h"

namespace plait {

// The alias that `op`, whose effect is `kView`, makes of `operands`.
Tensor view_at_once(const OpDef& op, const std::vector<Tensor>& operands, const Inferred& inferred);

}  // namespace plait
