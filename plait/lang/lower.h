// From a kernel's simplified code to the portable level of the loop IR.
//
// Integer arithmetic on loop variables, extents and values that do not change becomes `Dim`s, so
// that addresses and checks are algebra. A check that the ranges prove is dropped. Breaks,
// continues and returns become flags.
#pragma once

#include <span>

#include "plait/graph/lang/binding.h"
#include "plait/graph/loops/emitter.h"

namespace plait::lang {

// Gives `kernel` its body. `buffers` has the buffer of each operand, and the bindings' dimensions
// are the kernel's sizes. The code is either serial, or a parallel loop after a prologue that each
// task may repeat: it only computes and loads, and reads nothing that the loop changes.
void lower(const BoundCode& bound, std::span<const int> buffers, loops::Kernel& kernel);

// Whether `lower_function` can take it: it reports nothing, calls nothing, and its only arrays are
// locals of rank 0.
bool is_self_contained(const Code& code, const Function& function);

// Emits a function of one result in line. Any instruction that declares a variable is within the
// body of another, so `out` need not know of it.
loops::Register lower_function(const Code& code, const Function& function,
                               std::span<const loops::Register> arguments, loops::Emitter& out);

}  // namespace plait::lang
