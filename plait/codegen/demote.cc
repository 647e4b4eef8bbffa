// The two uses of knowing that turns keep to their own elements: an atomic needs no lock, and a
// serial loop may run in lanes.
#include <algorithm>
#include <set>
#include <utility>

#include "plait/codegen/atomics.h"
#include "plait/codegen/dependence.h"
#include "plait/codegen/loop_facts.h"
#include "plait/codegen/schedule.h"

namespace plait::codegen {
namespace {

using loops::Block;
using loops::Instruction;
using loops::Opcode;
using loops::Register;
using Role = loops::Buffer::Role;

bool is_parallel(const Instruction& loop) { return loop.parallel; }

void emit_plainly(loops::BlockEmitter& out, Instruction atomic) {
  const Register term = atomic.operands[0];
  // The device knows how to compute in any other dtype.
  if (is_exchange(atomic) && term.dtype.is_packed()) return void(out.emit(std::move(atomic)));
  if (term.dtype != out.kernel().buffers[atomic.buffer].dtype ||
      term.dtype != term.dtype.arithmetic()) {
    atomic.exclusive = true;
    out.emit(std::move(atomic));
    return;
  }
  const Register old =
      out.emit({.opcode = Opcode::kLoad,
                .result = atomic.result.defined() ? atomic.result : out.new_register(term.dtype),
                .buffer = atomic.buffer,
                .index = atomic.index,
                .mask = atomic.mask});
  const Register next = is_exchange(atomic)
                            ? out.select(out.apply(atomic.op, {old, atomic.operands[1]}), term, old)
                            : out.apply(atomic.op, {old, term});
  out.store(atomic.buffer, atomic.index, next, atomic.mask);
}

// The outputs whose atomics need no lock.
std::set<int> find_uncontended(loops::Kernel& kernel) {
  std::set<int> buffers;
  loops::walk(kernel, [&](const Instruction& atomic) {
    if (atomic.opcode == Opcode::kAtomic) buffers.insert(atomic.buffer);
  });
  if (buffers.empty() || !any_within(kernel.body, is_parallel)) return buffers;
  const Instruction* nest = parallel_nest(kernel);

  const std::set<int> hidden = buffers_of_functions(kernel);
  std::erase_if(buffers, [&](int buffer) {
    Index variables;
    loops::walk(kernel.body, [&](const Instruction& loop) {
      const auto touches = [&](const Instruction& access) { return access.buffer == buffer; };
      if (loop.parallel && any_within(loop.body, touches)) variables.push_back(loop.variable);
    });
    return kernel.buffers[buffer].role != Role::kPrivate &&
           (nest == nullptr || hidden.contains(buffer) ||
            !turns_keep_apart(kernel, *nest, variables, buffer));
  });
  return buffers;
}

bool has_independent_turns(const loops::Kernel& kernel, const Instruction& loop) {
  if (!loop.operands.empty() || is_short(loop) || !uses_of_outer_locals(loop).empty()) return false;
  std::set<int> written;
  const bool ordered = any_within(loop.body, [&](const Instruction& instruction) {
    const Opcode opcode = instruction.opcode;
    if (opcode == Opcode::kStore || opcode == Opcode::kAtomic) written.insert(instruction.buffer);
    return opcode == Opcode::kCall || opcode == Opcode::kWhile ||
           (opcode == Opcode::kReport && instruction.report != loops::Report::kOnce) ||
           (instruction.buffer >= 0 && kernel.buffers[instruction.buffer].role != Role::kInput &&
            kernel.buffers[instruction.buffer].role != Role::kOutput);
  });
  return !ordered && !written.empty() && std::ranges::all_of(written, [&](int buffer) {
    return turns_keep_apart(kernel, loop, {loop.variable}, buffer);
  });
}

}  // namespace

void demote_atomics(loops::Kernel& kernel) {
  const std::set<int> uncontended = find_uncontended(kernel);
  if (uncontended.empty()) return;
  loops::BlockEmitter out(kernel);
  const auto demote = [&](Instruction atomic) {
    if (uncontended.contains(atomic.buffer)) return emit_plainly(out, std::move(atomic));
    out.emit(std::move(atomic));
  };
  replace_atomics(out, kernel.body, demote);
  for (loops::Function& function : kernel.functions) replace_atomics(out, function.body, demote);
}

void find_parallel_loops(loops::Kernel& kernel) {
  if (!kernel.handwritten) return;
  loops::walk(kernel.body, [&](Instruction& loop) {
    // Lanes for a loop around another seldom pay for the time to try them.
    const auto is_long = [](const Instruction& inner) {
      return inner.parallel && !is_short(inner);
    };
    if (is_loop(loop) && !loop.parallel && !any_within(loop.body, is_long))
      loop.parallel = has_independent_turns(kernel, loop);
  });
}

}  // namespace plait::codegen
