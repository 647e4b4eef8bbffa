// Whether two address expressions can take the same value, decided by algebra and never by listing
// elements.
#pragma once

#include "plait/core/dim.h"

namespace plait {

// Whether `a` and `b` can be equal for some sizes. The loop variables of `a` and those of `b` vary
// independently, even where their names agree, each within its extent. False only when proved: the
// answer is exact within a work budget if all sizes are static, and true beyond it. Never throws.
bool may_coincide(const Dim& a, const Dim& b);

}  // namespace plait
