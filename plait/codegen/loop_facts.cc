#include "plait/codegen/loop_facts.h"

#include <algorithm>
#include <set>

namespace plait::codegen {

using loops::Block;
using loops::Instruction;
using loops::Opcode;
using loops::Register;

namespace {

// Every local counts as varying, as `widen_body` takes it to.
bool any_varies(const Instruction& loop, Opcode opcode) {
  std::set<int> registers;
  std::vector<Dim> variables = {loop.variable};
  const auto holds_variable = [&](const Dim& dim) {
    return std::ranges::any_of(variables, [&](const Dim& other) { return dim.contains(other); });
  };
  return any_within(loop.body, [&](const Instruction& instruction) {
    const bool varies = instruction.opcode == Opcode::kRead || holds_variable(instruction.index) ||
                        holds_variable(instruction.begin) || holds_variable(instruction.end) ||
                        std::ranges::any_of(instruction.operands, [&](Register operand) {
                          return registers.contains(operand.id);
                        });
    if (varies && instruction.result.defined()) registers.insert(instruction.result.id);
    if (varies && instruction.opcode == Opcode::kBind) variables.push_back(instruction.variable);
    return varies && instruction.opcode == opcode;
  });
}

}  // namespace

bool any_within(const Block& block, const std::function<bool(const Instruction&)>& test) {
  return std::ranges::any_of(block, [&](const Instruction& instruction) {
    return test(instruction) || any_within(instruction.body, test);
  });
}

bool has_loop(const Instruction& instruction) {
  return is_loop(instruction) || any_within(instruction.body, is_loop);
}

Dim turns_of(const Instruction& loop) {
  // The first tile stands for all.
  return loop.typical.value_or(loop.end - loop.begin).substitute([](const Dim& atom) {
    return atom.atom()->kind == Atom::Kind::kIndex ? std::optional(Dim(0)) : std::nullopt;
  });
}

Dim work_of(const Block& block) {
  constexpr int kTranscendentalWork = 20;
  Dim work = 0;
  for (const Instruction& instruction : block) {
    const bool heavy =
        instruction.opcode == Opcode::kScalar && loops::is_transcendental(instruction.op);
    work += is_loop(instruction) ? turns_of(instruction) * work_of(instruction.body)
                                 : work_of(instruction.body) + (heavy ? kTranscendentalWork : 1);
  }
  return work;
}

std::vector<const Instruction*> uses_of_outer_locals(const Instruction& loop) {
  std::set<int> own;
  std::vector<const Instruction*> uses;
  loops::walk(loop.body, [&](const Instruction& instruction) {
    const Opcode opcode = instruction.opcode;
    if (opcode == Opcode::kLocal) own.insert(instruction.result.id);
    if ((opcode == Opcode::kRead || opcode == Opcode::kAssign || opcode == Opcode::kAccumulate) &&
        !own.contains(instruction.operands[0].id))
      uses.push_back(&instruction);
  });
  return uses;
}

bool inner_bounds_vary(const Instruction& loop) { return any_varies(loop, Opcode::kFor); }

bool conditions_vary(const Instruction& loop) { return any_varies(loop, Opcode::kIf); }

void restrict_to_tile(Instruction& loop, const Dim& tile, const Dim& size) {
  loop.begin = tile * size;
  loop.end = min(loop.end, loop.begin + size);
}

}  // namespace plait::codegen
