// Proves that no two turns of some loops touch the same element.
//
// An address is read as a number in a mixed radix: a sum of digits, each with a stride that is more
// than the lower digits can add up to. Equal addresses then have equal digits, so if each loop's
// variable gives one of the digits, they come from the same turn. A digit's range is that of its
// variable, or that of a test which the access is under.
#pragma once

#include "plait/graph/loops/kernel.h"

namespace plait::codegen {

// `loop` is in the kernel's body. `variables` are its own, and those of any loops within it whose
// turns also count. Accesses by functions that it calls are not seen.
bool turns_keep_apart(const loops::Kernel& kernel, const loops::Instruction& loop,
                      const Index& variables, int buffer);

}  // namespace plait::codegen
