// `for i in range(n)`, where `n` is an argument, has a bound that the device cannot see, so it
// could not tell how many threads the loop is worth. Such a bound becomes a size of the kernel.
// Every later step then treats it as it does an extent, and a launch first asks the kernel for its
// value.
#include <algorithm>
#include <utility>
#include <vector>

#include "plait/codegen/atomics.h"
#include "plait/codegen/folding.h"
#include "plait/codegen/loop_facts.h"
#include "plait/codegen/schedule.h"
#include "plait/core/error.h"
#include "plait/graph/region.h"

namespace plait::codegen {
namespace {

using loops::Block;
using loops::Instruction;
using loops::Opcode;

// A loop's body runs only if its bound is positive. So in the body of one that goes up to
// `max(n + c, 0)`, `n` is the size less `c`, and tests and strides that hold `n` hold sizes alone.
void express_in_size(Block& body, const Dim& bound, const Dim& size) {
  Dim count = bound;
  if (const Atom* atom = bound.atom(); atom != nullptr && atom->kind == Atom::Kind::kMax) {
    if (atom->left == 0 || atom->right == 0) count = atom->left + atom->right;
  }
  for (const Dim& symbol : count.symbols()) {
    if (!has_variable(symbol) || has_variable(count - symbol)) continue;
    Block expressed = body;
    try {
      substitute(expressed, symbol, size - (count - symbol));
    } catch (const Error&) {
      return;  // A product of arguments overflowed. The body is right as it is.
    }
    body = std::move(expressed);
  }
}

// Replaces each bound that depends on data, but on none that the nest computes. Gives the values
// of the new sizes.
std::vector<Dim> replace_bounds(loops::Kernel& kernel) {
  const Names inside = variables_of(kernel.body.back());
  std::vector<Dim> bounds, sizes, values;
  loops::walk(kernel.body, [&](Instruction& loop) {
    if (!is_loop(loop) || loop.begin != 0 || holds_any(loop.end, inside)) return;
    if (has_variable(loop.end)) {
      const size_t position = std::ranges::find(bounds, loop.end) - bounds.begin();
      if (bounds.empty()) add_size(kernel);  // It tells whether the others have been measured.
      if (position == bounds.size()) {
        // An outer loop's size may have come into it.
        Dim value = max(loop.end, 0);
        for (size_t i = 0; i < sizes.size(); ++i) value = value.substitute(sizes[i], values[i]);
        values.push_back(value);
        bounds.push_back(loop.end);
        sizes.push_back(add_size(kernel));
      }
      express_in_size(loop.body, loop.end, sizes[position]);
      loop.end = sizes[position];
    }
    if (!has_variable(loop.variable.atom()->left) && !is_ragged(loop)) return;
    const Dim variable = Dim::index(name_of(loop.variable), loop.end);
    substitute(loop.body, loop.variable, variable);
    loop.variable = variable;
    loop.typical.reset();
  });
  return values;
}

}  // namespace

void measuring_bounds(loops::Kernel& kernel, const std::function<void()>& schedule) {
  Block& body = kernel.body;
  if (parallel_nest(kernel) == nullptr || !is_handwritten(kernel) ||
      std::any_of(body.begin(), body.end() - 1, has_loop))
    return schedule();
  const Dim measured = size_symbol(kernel.size_count);
  const std::vector<Dim> bounds = replace_bounds(kernel);
  if (bounds.empty()) return schedule();
  Block prologue(body.begin(), body.end() - 1);
  schedule();

  kernel.measured =
      add_buffer(kernel, {loops::Buffer::Role::kShared, DType::kInt64, bounds.size() + 1});
  loops::BlockEmitter out(kernel);
  Block measure = out.collect([&] {
    for (Instruction& instruction : prologue) out.emit(std::move(instruction));
    out.store(kernel.measured, 0, out.index(1));
    for (size_t i = 0; i < bounds.size(); ++i)
      out.store(kernel.measured, i + 1, out.index(bounds[i]));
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
