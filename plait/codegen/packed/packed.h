// Takes packed dtypes out of a kernel, so that a device sees only plain words and atomics.
//
// Fusion, the checks of hazards and scheduling all count in elements, and treat a packed dtype as
// they do a 16-bit float. These steps come last, and work at either level.
#pragma once

#include "plait/graph/loops/emitter.h"

namespace plait::codegen {

// Both steps below. A kernel without packed dtypes stays as it is.
void expand_packed(loops::Kernel& kernel);

// Makes buffers of packed elements into buffers of words, and their accesses into shifts and masks.
// A store to part of a word, and any atomic, is an exchange of the word, so none is lost. An access
// whose own dtype is `uint32` is already one of words, as bit-slicing leaves it.
void expand_words(loops::Kernel& kernel);

// Has each packed register hold its code, and makes casts into arithmetic.
void expand_codes(loops::Kernel& kernel);

// The value, in `dtype.arithmetic()`, of a code in an unsigned register with zeros above it.
loops::Register decode(loops::Emitter& out, loops::Register code, DType dtype);
// What a cast of a plain value to `dtype` gives, as its `code()`.
loops::Register encode(loops::Emitter& out, loops::Register value, DType dtype);

// Replaces a word with `change` of it, in one step. Gives the word as it was.
loops::Register change_word(loops::BlockEmitter& out, int buffer, const Dim& word,
                            const std::function<loops::Register(loops::Register)>& change);
// Stores the bits of `bits` that `mask` has, in one step, and leaves the word's others as they are.
void store_bits(loops::BlockEmitter& out, int buffer, const Dim& word, loops::Register mask,
                loops::Register bits);

}  // namespace plait::codegen
