#include "plait/lang/lower.h"

#include <algorithm>
#include <unordered_map>
#include <utility>

#include "plait/lang/jumps.h"
#include "plait/lang/lowering.h"
#include "plait/lang/rewriting.h"
#include "plait/lang/simplify_passes.h"

namespace plait::lang {
namespace {

using loops::Register;

void remove_jumps(Code& code, Function& function) {
  unify_returns(code, function);
  remove_breaks(code, function.body);
}

bool is_computation(const loops::Instruction& instruction) {
  return instruction.opcode == loops::Opcode::kConstant ||
         instruction.opcode == loops::Opcode::kScalar;
}

}  // namespace

void lower(const BoundCode& bound, std::span<const int> buffers, loops::Kernel& kernel) {
  Operands operands = {bound.bindings, buffers, std::vector<bool>(buffers.size())};
  for (const size_t operand : bound.written()) operands.written[operand] = true;
  Code code = *bound.code;
  kernel.handwritten = true;
  remove_breaks(code, code.body);
  for (Function& function : code.functions) remove_jumps(code, function);
  const Constants constants(code);
  for (const Function& function : code.functions) {
    kernel.functions.push_back(
        Lowering(code, operands, constants, kernel).lower_function(function));
  }
  kernel.body = Lowering(code, operands, constants, kernel).lower_body();
}

bool is_self_contained(const Code& code, const Function& function) {
  bool contained = true;
  walk(function.body, [&](const Instruction& instruction) {
    const Opcode opcode = instruction.opcode;
    contained = contained && opcode != Opcode::kRandom && opcode != Opcode::kCall &&
                opcode != Opcode::kPrint && opcode != Opcode::kFail &&
                (instruction.array < 0 || is_variable(code, instruction.array));
  });
  return contained;
}

Register lower_function(const Code& code, const Function& function,
                        std::span<const Register> arguments, loops::Emitter& out) {
  Code changed = {.name = code.name, .arrays = code.arrays, .values = code.values};
  Function structured = function;
  const auto returns = [](const Instruction& instruction) {
    return instruction.opcode == Opcode::kReturn;
  };
  int return_count = 0;
  walk(function.body,
       [&](const Instruction& instruction) { return_count += returns(instruction); });
  if (return_count != 1 || !returns(function.body.back())) unify_returns(changed, structured);
  remove_breaks(changed, structured.body);
  const Operands none;
  const Constants constants(changed);
  loops::Function lowered =
      Lowering(changed, none, constants, out.kernel()).lower_function(structured);

  // The last instruction makes the result's local, which is not needed.
  const Register result = lowered.body.back().operands[0];
  lowered.body.pop_back();
  std::unordered_map<int, Register> renamed;
  for (size_t i = 0; i < arguments.size(); ++i) renamed[lowered.parameters[i].id] = arguments[i];
  const auto current = [&](Register value) {
    const auto found = renamed.find(value.id);
    return found != renamed.end() ? found->second : value;
  };
  const auto rename = [&](loops::Instruction& instruction) {
    for (Register& operand : instruction.operands) operand = current(operand);
  };
  if (std::ranges::all_of(lowered.body, is_computation)) {
    for (loops::Instruction& instruction : lowered.body) {
      const int id = instruction.result.id;
      rename(instruction);
      renamed[id] = out.emit(std::move(instruction));
    }
    return current(result);
  }
  // `out` may move what it is given, so what has an order goes to it in one piece.
  loops::walk(lowered.body, rename);
  const Register local = out.local(out.constant(0, result.dtype));
  lowered.body.push_back({.opcode = loops::Opcode::kAssign, .operands = {local, current(result)}});
  out.emit({.opcode = loops::Opcode::kIf,
            .operands = {out.constant(true, DType::kBool)},
            .body = std::move(lowered.body)});
  return out.read(local);
}

}  // namespace plait::lang
