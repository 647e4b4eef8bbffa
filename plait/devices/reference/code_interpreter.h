// Runs a kernel's code as its author wrote it: on one thread, with the turns of a parallel loop in
// order, and with every index checked. It shares nothing with the passes that it is the oracle for.
#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>

#include "plait/devices/device.h"
#include "plait/graph/lang/code.h"

namespace plait::reference {

// Where an operand or a result of the code lies. `strides` counts elements.
struct Elements {
  std::byte* data = nullptr;
  Ints extents{}, strides{};
};

// `arrays` has an entry for each array of the code; a local's is ignored.
void interpret(const lang::Code& code, std::span<const Elements> arrays, PlaitSignals& signals);

// Whether it is a `BoundKernel` or a `KernelLoop`.
bool holds_bound_code(const Node& node);
// `region` is one such node.
std::unique_ptr<CompiledKernel> compile_bound_code(const Graph& region);

}  // namespace plait::reference
