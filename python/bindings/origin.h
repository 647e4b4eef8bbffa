// Where in the user's Python a call into the package came from.
#pragma once

#include <string>

#include "plait/graph/builder.h"
#include "python/bindings/conversions.h"

namespace plait::python {

// "model.py:14", for the innermost Python frame outside this package.
std::string callers_line();

// Records what `build` does at the caller's line, or with no graph open, runs it without the GIL.
template <typename Build>
auto record_or_run(const Build& build) {
  if (GraphScope::current() == nullptr) {
    const ReleasedGil released;
    return build();
  }
  const OriginScope origin(callers_line());
  return build();
}

// Warns at that frame. Throws if a filter makes the warning an error.
void warn(nb::handle category, nb::handle text);

}  // namespace plait::python
