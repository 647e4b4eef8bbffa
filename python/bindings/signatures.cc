#include "python/bindings/signatures.h"

#include <algorithm>

#include "plait/core/error.h"

namespace plait::python {

std::vector<nb::handle> match(std::string_view function,
                              const std::vector<ops::Parameter>& parameters,
                              const nb::tuple& positional, const nb::dict& keywords) {
  if (positional.size() > parameters.size()) {
    fail(ErrorKind::kType, function, ": takes at most ", parameters.size(),
         parameters.size() == 1 ? " argument" : " arguments", ", but was given ",
         positional.size());
  }
  std::vector<nb::handle> given(parameters.size());
  std::copy(positional.begin(), positional.end(), given.begin());
  for (const auto& [key, value] : keywords) {
    const std::string name = to_text(key, "a keyword");
    const auto found = std::ranges::find_if(
        parameters, [&](const ops::Parameter& parameter) { return parameter.is_called(name); });
    if (found == parameters.end()) {
      fail(ErrorKind::kType, function, ": has no parameter ", quote(name), "; it takes ",
           join(parameters, ", ", [](const ops::Parameter& parameter) { return parameter.name; }));
    }
    nb::handle& slot = given[found - parameters.begin()];
    if (slot.is_valid()) fail(ErrorKind::kType, function, ": ", name, " was given twice");
    slot = value;
  }
  for (size_t i = 0; i < given.size(); ++i) {
    if (!given[i].is_valid() && !parameters[i].default_value) {
      fail(ErrorKind::kType, function, ": ", parameters[i].name, " is missing");
    }
  }
  return given;
}

}  // namespace plait::python
