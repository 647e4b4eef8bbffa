// What the parser says of a text that it refuses.
#pragma once

#include <gtest/gtest.h>

#include <string>
#include <string_view>

#include "plait/core/error.h"
#include "plait/graph/text.h"

namespace plait {

inline std::string parse_error(std::string_view text) {
  try {
    parse(text, "g.txt");
  } catch (const Error& error) {
    EXPECT_NE(error.kind(), ErrorKind::kInternal) << error.what();
    return error.what();
  }
  return "no error";
}

}  // namespace plait
