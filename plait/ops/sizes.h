// Sizes that a builder takes as operands, so that a number, a `Dim` and a constant all serve.
#pragma once

#include <string_view>

#include "plait/ops/arguments.h"

namespace plait::ops {

// Throws unless `size` is a `Dim`, or one integer that is known now and is not negative.
Dim size_from(std::string_view function, std::string_view parameter, const Operand& size);

}  // namespace plait::ops
