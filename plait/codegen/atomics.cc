#include "plait/codegen/atomics.h"

#include <algorithm>
#include <utility>

#include "plait/codegen/loop_facts.h"

namespace plait::codegen {

using loops::Block;
using loops::Instruction;
using loops::Opcode;

namespace {

bool commute(const Instruction& update, const Instruction& other) {
  return is_update(other) && other.op == update.op &&
         other.operands[0].dtype == update.operands[0].dtype;
}

}  // namespace

std::set<int> buffers_of_functions(const loops::Kernel& kernel) {
  std::set<int> buffers;
  for (const loops::Function& function : kernel.functions) {
    loops::walk(function.body, [&](const Instruction& access) {
      if (access.buffer >= 0) buffers.insert(access.buffer);
    });
  }
  return buffers;
}

void replace_atomics(loops::BlockEmitter& out, Block& block,
                     const std::function<void(Instruction)>& replace) {
  block = out.collect([&] {
    for (Instruction& instruction : block) {
      if (instruction.opcode == Opcode::kAtomic) {
        replace(std::move(instruction));
      } else {
        replace_atomics(out, instruction.body, replace);
        out.emit(std::move(instruction));
      }
    }
  });
}

bool is_same_update(const Instruction& a, const Instruction& b) {
  return a.buffer == b.buffer && commute(a, b) && a.index == b.index;
}

std::vector<Instruction> find_totals(const loops::Kernel& kernel, const Instruction& loop) {
  constexpr size_t kMostTotals = 64;
  std::vector<const Instruction*> accesses;
  loops::walk(loop.body, [&](const Instruction& access) {
    if (access.buffer >= 0) accesses.push_back(&access);
  });
  const Names varying = variables_of(loop);
  const std::set<int> hidden = buffers_of_functions(kernel);
  std::vector<Instruction> totals;
  for (const Instruction* update : accesses) {
    if (!is_update(*update) || update->exclusive || holds_any(update->index, varying) ||
        kernel.buffers[update->buffer].role != loops::Buffer::Role::kOutput ||
        hidden.contains(update->buffer))
      continue;
    const DType dtype = update->operands[0].dtype;
    const auto is_known = [&](const Instruction& total) { return is_same_update(total, *update); };
    const auto is_blind = [&](const Instruction* other) {
      if (other->buffer != update->buffer || commute(*update, *other)) return true;
      const Dim distance = other->index - update->index;
      return distance.is_static() && distance != 0;
    };
    if (dtype == dtype.arithmetic() && totals.size() < kMostTotals &&
        std::ranges::none_of(totals, is_known) && std::ranges::all_of(accesses, is_blind))
      totals.push_back(*update);
  }
  return totals;
}

Instruction* parallel_nest(loops::Kernel& kernel) {
  Block& body = kernel.body;
  return !body.empty() && is_loop(body.back()) && body.back().parallel ? &body.back() : nullptr;
}

}  // namespace plait::codegen
