// A histogram, or particles that add to a grid, would take a lock for each update, and threads
// would fight over the cache lines. So each thread gets a copy to update with plain instructions,
// and the device merges them. That pays only if there are enough updates for the size of the copy.
// Where the sizes decide it, each update has both forms, behind a branch that always goes one way.
#include <algorithm>
#include <map>
#include <set>
#include <utility>

#include "plait/codegen/atomics.h"
#include "plait/codegen/loop_facts.h"
#include "plait/codegen/schedule.h"

namespace plait::codegen {
namespace {

using loops::Instruction;
using loops::Opcode;

// The op of each output that the nest touches only with updates, other than to totals.
std::map<int, loops::ScalarOp> find_targets(
    const loops::Kernel& kernel, const std::function<bool(const Instruction&)>& is_total) {
  std::map<int, loops::ScalarOp> targets;
  std::set<int> unfit = buffers_of_functions(kernel);
  loops::walk(kernel.body, [&](const Instruction& access) {
    if (access.buffer < 0 || is_total(access)) return;
    const DType dtype = kernel.buffers[access.buffer].dtype;
    if (!is_update(access) || access.exclusive || access.operands[0].dtype != dtype ||
        dtype != dtype.arithmetic() || dtype.is_bool() ||
        targets.try_emplace(access.buffer, access.op).first->second != access.op)
      unfit.insert(access.buffer);
  });
  for (const int buffer : unfit) targets.erase(buffer);
  return targets;
}

bool copies_always_pay(const loops::Buffer& buffer, const Dim& updates) {
  constexpr int64_t kTrivialBytes = 16 << 10, kCachedBytes = 4 << 20;
  const Dim bytes = buffer.elements * buffer.dtype.bytes();
  return provably_at_most(bytes, kTrivialBytes) ||
         (provably_at_most(bytes, kCachedBytes) && provably_at_most(buffer.elements, updates));
}

}  // namespace

void copy_targets(loops::Kernel& kernel) {
  Instruction* nest = parallel_nest(kernel);
  const auto is_atomic = [](const Instruction& atomic) { return atomic.opcode == Opcode::kAtomic; };
  if (nest == nullptr || !any_within(nest->body, is_atomic)) return;
  const std::vector<Instruction> totals = find_totals(kernel, *nest);
  const auto is_total = [&](const Instruction& access) {
    return std::ranges::any_of(
        totals, [&](const Instruction& total) { return is_same_update(total, access); });
  };
  const bool alone = kernel.tasks == 1;
  if (!alone) {
    for (const auto& [buffer, op] : find_targets(kernel, is_total)) {
      const Dim each = count_of(
          kernel.body, [buffer](const Instruction& access) { return access.buffer == buffer; });
      const Dim updates = saturated(kernel.tasks) * saturated(each);
      kernel.merges.push_back(
          {buffer, op, updates,
           copies_always_pay(kernel.buffers[buffer], updates) ? Dim(0) : add_size(kernel)});
    }
  }

  loops::BlockEmitter out(kernel);
  replace_atomics(out, nest->body, [&](Instruction atomic) {
    const auto merge = std::ranges::find(kernel.merges, atomic.buffer, &loops::Merge::buffer);
    if (is_total(atomic) || (!alone && merge == kernel.merges.end())) {
      out.emit(std::move(atomic));
      return;
    }
    Instruction plain = atomic;
    plain.exclusive = true;
    if (alone || merge->contended == 0) {
      out.emit(std::move(plain));
      return;
    }
    const loops::Register contended =
        out.apply(loops::ScalarOp::kNotEqual, {out.index(merge->contended), out.index(0)});
    emit_if(out, contended, [&] { out.emit(std::move(atomic)); });
    emit_if(out, out.apply(loops::ScalarOp::kNot, {contended}),
            [&] { out.emit(std::move(plain)); });
  });
}

}  // namespace plait::codegen
