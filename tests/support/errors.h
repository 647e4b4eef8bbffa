// Matching the errors that Plait throws.
#pragma once

#include <gmock/gmock.h>

#include <string>

#include "plait/core/error.h"

namespace plait {

// Matches a function that throws an `Error` of `kind` whose message holds `text`.
inline auto Fails(ErrorKind kind, const std::string& text) {
  return testing::Throws<Error>(
      testing::AllOf(testing::Property(&Error::kind, kind),
                     testing::Property(&Error::what, testing::HasSubstr(text))));
}

}  // namespace plait
