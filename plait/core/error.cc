#include "plait/core/error.h"

namespace plait {

Error::Error(ErrorKind kind, const std::string& message)
    : std::runtime_error(message), kind_(kind) {}

// Out of line, so that the class's type information exists once, in the library.
Error::~Error() = default;

void fail_check(const char* file, int line, const char* condition, const std::string& detail) {
  fail(ErrorKind::kInternal, "this is a bug in Plait: ", file, ':', line, ": ", condition,
       " does not hold", detail.empty() ? "" : ": ", detail);
}

}  // namespace plait
