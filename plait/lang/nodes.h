// The nodes that run a kernel's code.
//
// A user's graph holds `Kernel`, which writes its operands. Functionalizing makes that the pure
// `BoundKernel`. A device that does not take it whole gets a node for each top-level loop:
// `KernelElement` if the loop touches only its own index, and otherwise `KernelLoop`.
#pragma once

#include <vector>

#include "plait/graph/lang/binding.h"
#include "plait/graph/tensor.h"

namespace plait::lang {

// Kernel(operands...) code=: records it, or with no graph open, runs it. Gives its results.
std::vector<Tensor> call(const CodePtr& code, const std::vector<Tensor>& operands);

// KernelOnMemory(memory...): the same, with the operand arrays bound by the caller, who vouches for
// the bindings. The result arrays have none. No loop of it becomes a `KernelElement`.
std::vector<Tensor> call_on_memory(const BoundCode& bound, const std::vector<Tensor>& memory);

// What a pure kernel leaves behind.
struct Outcome {
  std::vector<Tensor> memory;  // By operand: its value afterwards.
  std::vector<Tensor> results;
};
// BoundKernel(memory...), given what `call_on_memory` is.
Outcome run_bound(const BoundCode& bound, const std::vector<Tensor>& memory, bool may_fuse);

}  // namespace plait::lang
