// A kernel's top-level statements run in order, and each parallel loop waits for all before it. So
// a kernel is a list of *stages*, each serial or one parallel loop, and each a node of its own.
#pragma once

#include <span>
#include <string_view>
#include <vector>

#include "plait/graph/lang/binding.h"
#include "plait/graph/tensor.h"

namespace plait::lang {

struct Stages {
  // What one stage leaves for another. They start as zeros, and follow the kernel's own operands.
  std::vector<TensorType> temporaries;
  // Simplified, and as `lower` takes them. A stage that does nothing is left out.
  std::vector<BoundCode> stages;
};

// Takes simplified code.
Stages split_stages(const BoundCode& bound, int operand_count);

// Code with this body, and of `whole` only the values, arrays, sites and functions that it needs.
struct Excerpt {
  Code code;
  std::vector<Binding> bindings;
};
Excerpt excerpt(const Code& whole, const std::vector<Binding>& bindings, Block body);

// Of code that ends in a parallel loop: whether one turn may touch what another writes, through a
// second array that overlaps the first. Such a loop runs in order.
bool turns_meet_through_overlap(const Code& code, std::span<const Binding> bindings);

// Makes every loop serial, because arguments overlap. Throws if one demands whole words.
void run_in_order(Code& code);

// Throws, because a loop of `code` demands whole words, and cannot have them for this reason.
[[noreturn]] void refuse_words(const Code& code, std::string_view reason);

// Whether running the code matters even if nothing reads what it writes: it may print, fail or
// never end.
bool must_run(const Code& code);

// If each turn of the stage touches only its own elements, records the new values of what it writes
// as ops that fuse, and puts them in `memory`.
bool record_as_elements(const BoundCode& stage, std::vector<Tensor>& memory);

}  // namespace plait::lang
