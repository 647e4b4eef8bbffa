// A user's mistake throws `Error` with a kind; a broken invariant fails a `PLAIT_CHECK`.
#pragma once

#include <cstdint>
#include <stdexcept>
#include <string>

#include "plait/core/strings.h"

namespace plait {

enum class ErrorKind : uint8_t {
  kValue,        // A wrong shape, size, name or attribute, or a malformed file.
  kType,         // A wrong dtype or kind of argument.
  kIndex,        // An index out of range.
  kMemory,       // An allocation failed.
  kFile,         // The operating system refused to open, read or write a file.
  kUnsupported,  // Valid input that this release or this device cannot handle.
  kDevice,       // A device is missing or has failed.
  kInternal,     // A bug in Plait.
  kAssertion,    // A kernel's own check failed.
  kCompilation,  // A kernel cannot be compiled in the way that its author demands.
};

class Error : public std::runtime_error {
 public:
  Error(ErrorKind kind, const std::string& message);
  ~Error() override;

  ErrorKind kind() const { return kind_; }

 private:
  ErrorKind kind_;
};

template <typename... Parts>
[[noreturn, gnu::cold, gnu::noinline]] void fail(ErrorKind kind, const Parts&... parts) {
  throw Error(kind, cat(parts...));
}

// Throws rather than aborts: a bug in the compiler should not take the host process with it.
[[noreturn]] void fail_check(const char* file, int line, const char* condition,
                             const std::string& detail = "");

}  // namespace plait

#define PLAIT_CHECK(condition, ...)                                                                \
  do {                                                                                             \
    if (!(condition)) [[unlikely]] {                                                               \
      ::plait::fail_check(__FILE__, __LINE__, #condition __VA_OPT__(, ::plait::cat(__VA_ARGS__))); \
    }                                                                                              \
  } while (false)
