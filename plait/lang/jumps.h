// Turns jumps into structure.
//
// What follows an `if` that may jump moves into the branch that does not. Only where both branches
// may go on does it wait on a flag.
#pragma once

#include "plait/graph/lang/code.h"

namespace plait::lang {

// Leaves `function` with one return, which ends its body.
void unify_returns(Code& code, Function& function);

// Removes every break and continue. The result is for `lower` alone: a loop that could break has,
// as its `array`, a `bool` variable that is true at its start, and it ends once that is false.
void remove_breaks(Code& code, Block& block);

}  // namespace plait::lang
