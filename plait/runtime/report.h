// What a compiled graph does, as figures and as text.
#pragma once

#include <string>

#include "plait/runtime/executable.h"
#include "plait/runtime/session.h"

namespace plait {

// `instance` is null if the sizes are not known yet. `compilations` is left at 0.
Report make_report(const Executable& executable, const Instance* instance);
std::string explain(const Executable& executable, const Instance* instance);

}  // namespace plait
