#include "plait/codegen/gpu/jam.h"

#include <algorithm>
#include <vector>

#include "plait/codegen/gpu/rewriting.h"
#include "plait/codegen/loop_facts.h"
#include "plait/core/strings.h"

namespace plait::codegen::gpu {

using loops::Block;
using loops::Instruction;
using loops::Opcode;
using loops::Register;

void Copy::forget(const Instruction& definition) {
  registers_.erase(definition.result.id);
  if (!definition.variable.is_static()) variables_.erase(name_of(definition.variable));
}

Register Copy::of(Register value) const {
  const auto found = registers_.find(value.id);
  return found == registers_.end() ? value : found->second;
}

Dim Copy::of(const Dim& dim) const {
  if (dim.is_static()) return dim;
  return dim.substitute([&](const Dim& atom) -> std::optional<Dim> {
    const auto found = variables_.find(name_of(atom));
    return found == variables_.end() ? std::nullopt : std::optional(found->second);
  });
}

Instruction Copy::of(const Instruction& instruction) {
  Instruction copy = instruction;
  copy.body.clear();
  for (Register& operand : copy.operands) operand = of(operand);
  copy.mask = of(copy.mask);
  for (Dim* dim : {&copy.index, &copy.begin, &copy.end}) *dim = of(*dim);
  if (copy.typical) copy.typical = of(*copy.typical);
  if (copy.result.defined())
    map(instruction.result, copy.result = out_->new_register_like(copy.result));
  if (!copy.variable.is_static()) {
    copy.variable =
        Dim::index(cat('c', out_->kernel().register_count++), of(copy.variable.atom()->left));
    map(instruction.variable, copy.variable);
  }
  for (const Instruction& inner : instruction.body) copy.body.push_back(of(inner));
  return copy;
}

bool Copy::changes(const Instruction& instruction) const {
  const auto is_mapped = [&](Register value) { return registers_.contains(value.id); };
  const auto holds_mapped = [&](const Dim& dim) {
    return dim.any_atom([&](const auto& atom) { return variables_.contains(atom->name); });
  };
  return std::ranges::any_of(instruction.operands, is_mapped) || is_mapped(instruction.mask) ||
         holds_mapped(instruction.index) || holds_mapped(instruction.begin) ||
         holds_mapped(instruction.end);
}

namespace {

void emit_jammed(loops::BlockEmitter& out, const Block& block, std::vector<Copy>& copies) {
  for (const Instruction& instruction : block) {
    const Opcode opcode = instruction.opcode;
    // A local may come to differ, and each turn has its own effects.
    if (opcode == Opcode::kLocal || opcode == Opcode::kAccumulate || opcode == Opcode::kReport ||
        is_write(instruction) || copies.front().changes(instruction)) {
      for (Copy& copy : copies) out.emit(copy.of(instruction));
      continue;
    }
    for (Copy& copy : copies) copy.forget(instruction);
    Instruction shared = instruction;
    shared.body = out.collect([&] { emit_jammed(out, instruction.body, copies); });
    out.emit(std::move(shared));
  }
}

}  // namespace

Block jam(loops::Kernel& kernel, const Block& body, const Dim& variable, const Dim& first,
          int factor) {
  loops::BlockEmitter out(kernel);
  std::vector<Copy> copies(factor, Copy(out));
  for (int turn = 0; turn < factor; ++turn) copies[turn].map(variable, first + turn);
  return out.collect([&] { emit_jammed(out, body, copies); });
}

}  // namespace plait::codegen::gpu
