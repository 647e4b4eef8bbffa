// `for i in range(n)`, where `n` is an argument, has a bound that the device cannot see, so it
// could not tell how many threads the loop is worth. Such a bound becomes a size of the kernel.
// Every later step then treats it as it does an extent, and a launch first asks the kernel for its
// value.
//
// Checks may have been proved from the same data, so all must see one value of it, even if another
// process is writing it. The measuring keeps what it loads, and the tasks read that.
#include <algorithm>
#include <span>
#include <utility>
#include <vector>

#include "plait/codegen/atomics.h"
#include "plait/codegen/folding.h"
#include "plait/codegen/loop_facts.h"
#include "plait/codegen/schedule.h"
#include "plait/core/error.h"

namespace plait::codegen {
namespace {

using loops::Block;
using loops::Instruction;
using loops::Opcode;
using Role = loops::Buffer::Role;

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

// Whether the nest may have a total at an address from data, which its last task finds again.
bool has_total_by_data(const Instruction& nest) {
  const Names inside = variables_of(nest);
  return any_within(nest.body, [&](const Instruction& update) {
    return is_update(update) && has_variable(update.index) && !holds_any(update.index, inside);
  });
}

// Has `prologue` load from shared buffers. Gives a copy of it as it was, which also fills those.
Block keep_loads(loops::BlockEmitter& out, std::span<Instruction> prologue) {
  loops::Kernel& kernel = out.kernel();
  return out.collect([&] {
    for (Instruction& instruction : prologue) {
      Instruction original = instruction;
      original.body = keep_loads(out, instruction.body);
      const loops::Register value = out.emit(std::move(original));
      if (instruction.opcode != Opcode::kLoad ||
          kernel.buffers[instruction.buffer].role == Role::kPrivate)
        continue;
      const auto fits = [&](const loops::Buffer& buffer) {
        return buffer.role == Role::kShared && buffer.dtype == value.dtype;
      };
      instruction.buffer =
          static_cast<int>(std::ranges::find_if(kernel.buffers, fits) - kernel.buffers.begin());
      if (instruction.buffer == std::ssize(kernel.buffers))
        add_buffer(kernel, {Role::kShared, value.dtype, 0});
      Dim& elements = kernel.buffers[instruction.buffer].elements;
      instruction.index = std::exchange(elements, elements + 1);
      out.store(instruction.buffer, instruction.index, value, instruction.mask);
    }
  });
}

}  // namespace

void measuring_bounds(loops::Kernel& kernel, const std::function<void()>& schedule) {
  Block& body = kernel.body;
  if (parallel_nest(kernel) == nullptr || !kernel.handwritten ||
      std::any_of(body.begin(), body.end() - 1, has_loop))
    return schedule();
  const Dim measured = add_size(kernel);  // It tells whether the others have been.
  const std::vector<Dim> bounds = replace_bounds(kernel);
  if (bounds.empty() && !has_total_by_data(body.back())) {
    --kernel.size_count;
    return schedule();
  }
  loops::BlockEmitter out(kernel);
  Block prologue = keep_loads(out, std::span(body).first(body.size() - 1));
  schedule();

  kernel.measured = add_buffer(kernel, {Role::kShared, DType::kInt64, bounds.size() + 1});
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
