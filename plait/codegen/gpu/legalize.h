// From the kernel of a dispatch to no more than what a device has. The steps stay within the loop
// IR, so each language's dialect is left with little but spelling.
#pragma once

#include "plait/codegen/gpu/ranges.h"
#include "plait/codegen/gpu/source.h"
#include "plait/graph/loops/kernel.h"

namespace plait::codegen::gpu {

// All the steps below, and those for packed dtypes and maths functions.
loops::Kernel legalize(loops::Kernel kernel, const ShaderOptions& options);

// Makes a multiply-add of each product of floats that is only added to something.
void contract(loops::Kernel& kernel);

// A GPU's `float32` quotient may be off in its last places. This corrects those that are rounded to
// whole numbers, where it would show: 41 // 41 must be 1.
void correct_quotients(loops::Kernel& kernel);

// Where a block loads or stores all the elements of a 32-bit word, has it move the word. Likewise
// for 8 or 16 bytes of wider elements. Both need buffers that start at multiples of 16 bytes.
void join_words(loops::Kernel& kernel);
void join_vectors(loops::Kernel& kernel);

// Makes each reduction over a workgroup of those over subgroups, where the device has them, and of
// the workgroup's memory.
void expand_groups(loops::Kernel& kernel, const Features& features);

// Has the long loops of a user's kernel look now and then whether to stop. Then makes stores and
// atomics of faults and reports: see mailbox.h.
void expand_signals(loops::Kernel& kernel, const Features& features, const Ranges& ranges);

// Leaves no masks, and only the atomics and the widths of access that the device has.
void expand_accesses(loops::Kernel& kernel, const Features& features, bool aligned);

// Leaves arithmetic that means what it does in C, on operands for which C defines it, in dtypes of
// 32 and 64 bits. Narrower values are then only moved, selected and cast, and a cast makes a
// 16-bit float only where the device has that.
void expand_arithmetic(loops::Kernel& kernel, const Features& features);

}  // namespace plait::codegen::gpu
