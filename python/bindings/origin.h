// Where in the user's Python a call into the package came from.
#pragma once

#include <string>

namespace plait::python {

// "model.py:14", for the innermost Python frame outside this package.
std::string callers_line();

// Warns, at that frame, of a write that nothing observes. Throws if a filter makes that an error.
void warn_unobserved(const std::string& message);

}  // namespace plait::python
