#include "plait/codegen/variation.h"

#include <algorithm>
#include <cstdint>
#include <utility>

#include "plait/codegen/loop_facts.h"

namespace plait::codegen {
namespace {

using loops::Block;
using loops::Instruction;
using loops::Opcode;
using loops::Register;

}  // namespace

Variation::Variation(const Instruction& loop) : variables_{name_of(loop.variable)} {
  int position = 0;
  survey(loop.body, position);
  // A local may be read before the write that makes it vary.
  const auto facts = [&] { return registers_.size() + variables_.size(); };
  std::vector<Scope> around;
  for (size_t known = SIZE_MAX; std::exchange(known, facts()) != facts();) visit(loop.body, around);
}

void Variation::survey(const Block& block, int& position) {
  for (const Instruction& instruction : block) {
    const Opcode opcode = instruction.opcode;
    const int begin = position++;
    // Copies of a block share their registers. Such a local counts as one that spans them all.
    if (opcode == Opcode::kLocal && locals_[instruction.result.id].declared < 0)
      locals_[instruction.result.id].declared = begin;
    if (opcode == Opcode::kRead) locals_[instruction.operands[0].id].last_read = begin;
    if (changes_local(instruction)) locals_.try_emplace(instruction.operands[0].id);
    if (opcode == Opcode::kStore || opcode == Opcode::kAtomic) written_.insert(instruction.buffer);
    if (!loops::has_body(opcode)) continue;
    survey(instruction.body, position);
    const bool repeats = opcode != Opcode::kIf;
    // A loop looks at its flag on entry and after each turn.
    if (repeats && !instruction.operands.empty()) {
      locals_[instruction.operands[0].id].last_read = position++;
      find_exits(instruction.body, instruction.operands[0]);
    }
    scopes_[&instruction] = {.begin = begin, .end = position, .repeats = repeats};
  }
}

// `block` ends a turn of the loop that has `flag`. A `while` is the assignment of its condition to
// the flag, and then a branch on that condition, and so is what follows a `break`.
void Variation::find_exits(const Block& block, Register flag) {
  if (block.empty() || block.back().opcode != Opcode::kIf) return;
  const Instruction& branch = block.back();
  const auto negated = [&](Register value) {
    const auto found =
        std::ranges::find(block, value.id, [](auto& step) { return step.result.id; });
    const bool is_not = found != block.end() && found->opcode == Opcode::kScalar &&
                        found->op == loops::ScalarOp::kNot;
    return is_not ? found->operands[0].id : -1;
  };
  const Register condition = branch.operands[0];
  const auto sets_flag = [&](const Instruction& step) {
    return changes_local(step) && step.operands[0].id == flag.id;
  };
  for (auto step = block.rbegin() + 1; step != block.rend(); ++step) {
    if (step->opcode == Opcode::kRead && step->result.id == condition.id) {
      scopes_.at(&branch).leaves = step->operands[0].id == flag.id;
    } else if (step->opcode == Opcode::kAssign && sets_flag(*step)) {
      const Register value = step->operands[1];
      scopes_.at(&branch).leaves =
          value.id == condition.id || (negated(value) >= 0 && negated(value) == negated(condition));
    }
    if (scopes_.at(&branch).leaves || sets_flag(*step) || any_within(step->body, sets_flag)) break;
  }
  find_exits(branch.body, flag);
}

bool Variation::varies(const Dim& dim) const {
  return dim.any_atom([&](const auto& atom) { return variables_.contains(atom->name); });
}

// A mask does not count, since it leaves the lanes that it excludes unspecified.
bool Variation::differs(const Instruction& instruction) const {
  const Opcode opcode = instruction.opcode;
  return opcode == Opcode::kAtomic || opcode == Opcode::kCall ||
         (opcode == Opcode::kLoad && writes(instruction.buffer)) || varies(instruction.index) ||
         varies(instruction.begin) || varies(instruction.end) ||
         std::ranges::any_of(instruction.operands, [&](Register value) { return varies(value); });
}

// A lane that a scope leaves idle goes on from that scope's end, and then round any outer loop that
// does not declare the local anew.
bool Variation::idle_lanes_read(Register local, const std::vector<Scope>& around) const {
  const auto [declared, last_read] = locals_.at(local.id);
  if (declared < 0) return true;
  bool read_in_outer_loop = false, read_in_own_loop = false;
  for (const Scope& scope : around) {
    if (scope.begin < declared) continue;
    if (scope.diverges &&
        (last_read >= scope.end || read_in_outer_loop || (read_in_own_loop && !scope.leaves)))
      return true;
    if (scope.repeats)
      read_in_outer_loop |= std::exchange(read_in_own_loop, last_read > scope.begin);
  }
  return false;
}

void Variation::visit(const Block& block, std::vector<Scope>& around) {
  for (const Instruction& instruction : block) {
    const Opcode opcode = instruction.opcode;
    const bool different = differs(instruction);
    if (changes_local(instruction)) {
      const bool blends = idle_lanes_read(instruction.operands[0], around);
      if (blends) blends_.insert(&instruction);
      if (blends || different) registers_.insert(instruction.operands[0].id);
    }
    if (different) {
      if (instruction.result.defined()) registers_.insert(instruction.result.id);
      if (opcode == Opcode::kCall) {
        for (const Register operand : instruction.operands) registers_.insert(operand.id);
      }
      if (opcode == Opcode::kBind) variables_.insert(name_of(instruction.variable));
      conditions_vary_ |= opcode == Opcode::kIf;
    }
    if (!loops::has_body(opcode)) continue;
    if (opcode == Opcode::kFor && varies(instruction.begin)) {
      variables_.insert(name_of(instruction.variable));
      beginnings_vary_ = true;
    }
    bounds_vary_ |= beginnings_vary_ || varies(instruction.end);
    around.push_back(scopes_.at(&instruction));
    around.back().diverges = different;
    visit(instruction.body, around);
    around.pop_back();
  }
}

}  // namespace plait::codegen
