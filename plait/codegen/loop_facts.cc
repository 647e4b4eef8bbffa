#include "plait/codegen/loop_facts.h"

#include <algorithm>
#include <cstdint>
#include <utility>

namespace plait::codegen {

using loops::Block;
using loops::Instruction;
using loops::Opcode;
using loops::Register;

namespace {

// The bounds of a task's loops hold its work many times over, and expressions have a limit. So a
// long sum is cut to its leading terms, which are scaled to stand for the rest.
Dim abridge(const Dim& work) {
  constexpr int kMostWeight = 64;
  constexpr double kMostScale = 1024;
  if (work.weight() <= kMostWeight) return work;
  Dim kept = 0;
  for (const Term& term : work.terms()) {
    if (term.coefficient > 0 && kept.weight() <= kMostWeight / 2) kept += Dim::from_terms({term});
  }
  const double scale =
      std::clamp(work.estimate() / std::max(kept.estimate(), 1.0), 1.0, kMostScale);
  return kept * static_cast<int64_t>(scale) + 1;
}

}  // namespace

bool has_variable(const Dim& dim) {
  return dim.any_atom([](const auto& atom) { return atom->kind == Atom::Kind::kIndex; });
}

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
  return abridge(work);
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

Variation::Variation(const Instruction& loop) : variables_{name_of(loop.variable)} {
  for (const Instruction* use : uses_of_outer_locals(loop)) registers_.insert(use->operands[0].id);
  // A local may be read before the write that makes it vary.
  for (size_t known = SIZE_MAX; std::exchange(known, registers_.size()) != registers_.size();)
    visit(loop.body, false);
}

void Variation::visit(const Block& block, bool under_condition) {
  const auto holds_variable = [&](const Dim& dim) {
    return dim.any_atom([&](const auto& atom) { return variables_.contains(atom->name); });
  };
  for (const Instruction& instruction : block) {
    const Opcode opcode = instruction.opcode;
    const bool differs =
        holds_variable(instruction.index) || holds_variable(instruction.begin) ||
        holds_variable(instruction.end) ||
        std::ranges::any_of(instruction.operands, [&](Register value) { return varies(value); });
    if ((differs || under_condition) &&
        (opcode == Opcode::kAssign || opcode == Opcode::kAccumulate))
      registers_.insert(instruction.operands[0].id);
    if (differs) {
      if (instruction.result.defined()) registers_.insert(instruction.result.id);
      if (!instruction.variable.is_static()) variables_.insert(name_of(instruction.variable));
      bounds_vary_ |= opcode == Opcode::kFor;
      conditions_vary_ |= opcode == Opcode::kIf;
    }
    visit(instruction.body, under_condition || differs);
  }
}

void restrict_to_tile(Instruction& loop, const Dim& tile, const Dim& size) {
  loop.begin = tile * size;
  loop.end = min(loop.end, loop.begin + size);
}

void emit_if(loops::BlockEmitter& out, Register condition, const std::function<void()>& body) {
  out.emit({.opcode = Opcode::kIf, .operands = {condition}, .body = out.collect(body)});
}

Dim bind_variable(loops::Emitter& out, std::string name, Register value, const Dim& extent) {
  Dim variable = Dim::index(std::move(name), extent);
  out.emit({.opcode = Opcode::kBind, .operands = {value}, .variable = variable});
  return variable;
}

Register unsigned_index(loops::Emitter& out, const Dim& dim) {
  return out.cast(out.index(dim), DType::kUInt64);
}

}  // namespace plait::codegen
