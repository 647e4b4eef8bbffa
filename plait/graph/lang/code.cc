#include "plait/graph/lang/code.h"

#include <utility>

#include "plait/core/strings.h"

namespace plait::lang {

std::vector<int> Code::arrays_of(Array::Kind kind) const {
  std::vector<int> positions;
  for (size_t i = 0; i < arrays.size(); ++i) {
    if (arrays[i].kind == kind) positions.push_back(static_cast<int>(i));
  }
  return positions;
}

std::string describe_misfit(const Code& code, const Array& operand, std::string_view given) {
  const auto show = [](int64_t extent) { return extent == kAnyExtent ? "?" : cat(extent); };
  return cat(quote(code.name), " takes ", operand.dtype.short_name(), '[',
             join(operand.extents, ", ", show), "] for ", quote(operand.name), ", but was given ",
             given);
}

void walk(const Block& block, const std::function<void(const Instruction&)>& visit) {
  for (const Instruction& instruction : block) {
    visit(instruction);
    walk(instruction.body, visit);
    walk(instruction.otherwise, visit);
  }
}

void walk(Block& block, const std::function<void(Instruction&)>& visit) {
  for (Instruction& instruction : block) {
    visit(instruction);
    walk(instruction.body, visit);
    walk(instruction.otherwise, visit);
  }
}

Uses uses_of(const Code& code, const Block& block) {
  Uses uses{std::vector<bool>(code.arrays.size()), std::vector<bool>(code.arrays.size())};
  std::vector<bool> called(code.functions.size());
  for (std::vector<const Block*> pending = {&block}; !pending.empty();) {
    const Block& next = *pending.back();
    pending.pop_back();
    walk(next, [&](const Instruction& instruction) {
      const Opcode opcode = instruction.opcode;
      if (opcode == Opcode::kLoad || opcode == Opcode::kAtomic)
        uses.reads[instruction.array] = true;
      if (opcode == Opcode::kStore || opcode == Opcode::kAtomic || opcode == Opcode::kDeclare)
        uses.writes[instruction.array] = true;
      uses.speaks = uses.speaks || opcode == Opcode::kPrint || opcode == Opcode::kFail;
      if (opcode != Opcode::kCall || called[instruction.function]) return;
      called[instruction.function] = true;
      pending.push_back(&code.functions[instruction.function].body);
    });
  }
  return uses;
}

Uses uses_of(const Code& code) {
  Uses uses = uses_of(code, code.body);
  if (code.seed >= 0) uses.reads[code.seed] = uses.writes[code.seed] = true;
  return uses;
}

CodePtr seal(Code code) {
  verify(code);
  return std::make_shared<const Code>(std::move(code));
}

}  // namespace plait::lang
