// What a portable kernel's addresses say about working in place.
#pragma once

#include <optional>

#include "plait/graph/loops/kernel.h"

namespace plait::codegen {

// Whether the kernel gives the same result if its output has the memory of the buffer `input`.
bool can_overwrite(const loops::Kernel& kernel, int input);

// Has the kernel read `input` through its output, which now has that memory. So do its methods.
void read_through_output(loops::Kernel& kernel, int input);

// A kernel that loads once and stores once, with no conditions, and at the same index but for an
// offset.
struct Shift {
  int input;
  Dim offset;
};
std::optional<Shift> find_shift(const loops::Kernel& kernel);

}  // namespace plait::codegen
