// Bit-slicing: a loop over 1-bit elements becomes a loop over `uint32` words, 32 turns at once.
//
// An integer that differs between those turns is a word for each of its bits, so arithmetic,
// comparisons and branches become logic. The result is portable loop IR, which a device then runs
// in vectors like any other. docs/bits.md has the method.
#pragma once

#include <string>

#include "plait/graph/loops/kernel.h"

namespace plait::codegen {

struct Slicing {
  // What `explain` says. It is empty if no loop touches a 1-bit element.
  std::string outcome() const;

  bool sliced = false;
  std::string obstacle;   // Of some loop that stays as it was. It starts with "it".
  bool demanded = false;  // That loop is marked `in_words`.
};

// Slices each loop of a portable kernel for which that is legal.
Slicing slice_bits(loops::Kernel& kernel);

}  // namespace plait::codegen
