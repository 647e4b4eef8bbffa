#pragma once

#include "python/bindings/conversions.h"

namespace plait::python {

void bind_profile(nb::module_& module);

}  // namespace plait::python
