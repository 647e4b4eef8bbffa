// Matches a call's arguments to named parameters, and says briefly what is wrong where they differ.
#pragma once

#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "plait/ops/function.h"
#include "python/bindings/conversions.h"

namespace plait::python {

// Gives the object for each parameter, which is null where the default applies.
std::vector<nb::handle> match(std::string_view function,
                              const std::vector<ops::Parameter>& parameters,
                              const nb::tuple& positional, const nb::dict& keywords);

// For a parameter of `mismatch` that may be left out: `{"threads", kOptional}`.
inline constexpr std::monostate kOptional;

// A method's last overload, which replaces nanobind's list of signatures with `match`'s error. A
// correct call is taken by the overload before it, so costs no more.
inline auto mismatch(std::string function, std::vector<ops::Parameter> parameters) {
  return [function = std::move(function), parameters = std::move(parameters)](
             nb::handle /*self*/, const nb::args& positional, const nb::kwargs& keywords) {
    match(function, parameters, positional, keywords);
    throw nb::next_overload();
  };
}

}  // namespace plait::python
