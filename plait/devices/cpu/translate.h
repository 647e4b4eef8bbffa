// Turns a scheduled kernel into LLVM IR, one instruction for one. Tiles and vectors are already
// decided.
#pragma once

#include "plait/devices/cpu/entry.h"
#include "plait/graph/loops/kernel.h"

namespace llvm {
class Module;
}

namespace plait::cpu {

// Adds to `module` an `Entry` named `kEntryName`.
void translate(const loops::Kernel& kernel, const Target& target, llvm::Module& module);

}  // namespace plait::cpu
