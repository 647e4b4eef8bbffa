// Tidies a kernel's code, so that what follows sees through the variables that its author used.
#pragma once

#include <map>
#include <span>

#include "plait/graph/lang/binding.h"

namespace plait::lang {

// Gives code that means the same, with the same sites. Arrays keep their positions, and new locals
// follow them. `bindings` has an entry for each array that is no local: arrays of one operand may
// overlap. `known` has the value of each array of rank 0 that is a constant. Afterwards:
//
// - Nothing draws: each draw is arithmetic, and plain instructions load and advance the seed.
// - A function that does not recurse has been inlined, unless that would make the code huge.
// - A local that is indexed by constants alone has become locals of rank 0. A load of a local whose
//   value is known is that value.
// - An atomic on a local that no other turn shares is plain. The terms of a serial loop's reduction
//   are atomics however they were written, except for floats outside a parallel loop.
// - Constants are folded, static extents among them, equal values are one, and nothing is unused.
// - An `if` that only computes a few values is selects, and a tiny serial loop is unrolled.
Code simplify(Code code, std::span<const Binding> bindings,
              const std::map<int, Scalar>& known = {});

}  // namespace plait::lang
