// `for i in range(n)`, where `n` is an argument, has a bound that the device cannot see, so it
// could not tell how many threads the loop is worth. Such a bound becomes a size of the kernel.
// Every later step then treats it as it does an extent, and a launch first asks the kernel for its
// value.
#include <algorithm>
#include <utility>
#include <vector>

#include "plait/codegen/folding.h"
#include "plait/codegen/loop_facts.h"
#include "plait/codegen/schedule.h"

namespace plait::codegen {
namespace {

using loops::Block;
using loops::Instruction;
using loops::Opcode;

// The bounds that depend on data, but on none that the nest computes.
std::vector<Dim> find_bounds(const Instruction& nest) {
  const Names inside = variables_of(nest);
  std::vector<Dim> bounds;
  const auto visit = [&](const Instruction& loop) {
    if (is_loop(loop) && loop.begin == 0 && has_variable(loop.end) &&
        !holds_any(loop.end, inside) && (loop.parallel || !is_short(loop)) &&
        std::ranges::count(bounds, loop.end) == 0)
      bounds.push_back(loop.end);
  };
  visit(nest);
  loops::walk(nest.body, visit);
  return bounds;
}

void replace_bound(Block& body, const Dim& bound, const Dim& size) {
  loops::walk(body, [&](Instruction& loop) {
    if (!is_loop(loop) || loop.begin != 0 || loop.end != bound) return;
    const Dim variable = Dim::index(name_of(loop.variable), size);
    substitute(loop.body, loop.variable, variable);
    loop.variable = variable;
    loop.end = size;
    loop.typical.reset();
  });
}

}  // namespace

void measuring_bounds(loops::Kernel& kernel, const std::function<void()>& schedule) {
  Block& body = kernel.body;
  if (body.empty() || !is_loop(body.back()) || !body.back().parallel || !is_handwritten(kernel))
    return schedule();
  const std::vector<Dim> bounds = find_bounds(body.back());
  if (bounds.empty()) return schedule();
  Block prologue(body.begin(), body.end() - 1);
  const Dim measured = add_size(kernel);
  for (const Dim& bound : bounds) replace_bound(body, bound, add_size(kernel));
  schedule();

  kernel.measured =
      add_buffer(kernel, {loops::Buffer::Role::kShared, DType::kInt64, bounds.size() + 1});
  loops::BlockEmitter out(kernel);
  Block measure = out.collect([&] {
    for (Instruction& instruction : prologue) out.emit(std::move(instruction));
    out.store(kernel.measured, 0, out.index(1));
    for (size_t i = 0; i < bounds.size(); ++i)
      out.store(kernel.measured, i + 1, out.index(max(bounds[i], 0)));
  });
  remove_dead_code(measure);
  body = out.collect([&] {
    const loops::Register first = out.within(measured, 1);
    const loops::Register later = out.apply(loops::ScalarOp::kNot, {first});
    out.emit({.opcode = Opcode::kIf, .operands = {first}, .body = std::move(measure)});
    out.emit({.opcode = Opcode::kIf, .operands = {later}, .body = std::move(body)});
  });
}

}  // namespace plait::codegen
