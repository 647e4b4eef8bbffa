// Builds a kernel's CUDA source for the host, with GCC's checks of undefined behaviour.
#pragma once

#include <string>

namespace stand_in {

// The bytes of a shared object that exports a `Kernel` as `stand_in_NAME`. `file` is for messages.
std::string build_for_host(const std::string& source, const std::string& file);

}  // namespace stand_in
