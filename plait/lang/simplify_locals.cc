#include <algorithm>
#include <iterator>
#include <map>
#include <utility>
#include <vector>

#include "plait/core/strings.h"
#include "plait/lang/rewriting.h"
#include "plait/lang/simplify_passes.h"

namespace plait::lang {

bool split_locals(Code& code) {
  const auto is_local_array = [&](int array) {
    return array >= 0 && is_local(code, array) && code.arrays[array].rank() > 0;
  };
  const Constants constants(code);
  struct Parts {
    bool whole = false;
    bool missed = false;  // An index is out of range, so the local stays, to be reported.
    std::map<int64_t, int> variables;  // By position, for the elements that are touched.
  };
  std::map<int, Parts> locals;
  for_each_body(code, [&](const Block& body) {
    walk(body, [&](const Instruction& instruction) {
      if (!is_access(instruction) || !is_local_array(instruction.array)) return;
      Parts& parts = locals[instruction.array];
      const std::optional<int64_t> position = constants.position_of(instruction);
      if (position) parts.variables[*position] = -1;
      if (!position) (constants.misses(instruction) ? parts.missed : parts.whole) = true;
    });
  });
  std::erase_if(locals, [](const auto& local) {
    return local.second.whole || local.second.variables.empty();
  });
  if (locals.empty()) return false;
  for (auto& [array, parts] : locals) {
    for (auto& [position, variable] : parts.variables) {
      variable =
          add_variable(code, code.arrays[array].dtype, cat(code.arrays[array].name, '.', position));
    }
  }
  for_each_body(code, [&](Block& body) {
    rewrite(code, body, [&](Instruction& instruction, Writer& out) {
      const auto found = locals.find(instruction.array);
      if (found == locals.end()) return false;
      const std::map<int64_t, int>& variables = found->second.variables;
      if (instruction.opcode == Opcode::kDeclare) {
        for (const auto& [position, variable] : variables) {
          out.emit({.opcode = Opcode::kDeclare, .array = variable});
        }
        return !found->second.missed;
      }
      if (!is_access(instruction) || constants.misses(instruction)) return false;
      const int variable = variables.at(*constants.position_of(instruction));
      std::vector<int>& operands = instruction.operands;
      operands.erase(operands.begin(), operands.begin() + code.arrays[instruction.array].rank());
      instruction.array = variable;
      return false;
    });
  });
  return true;
}

void drop_unused_locals(Code& code, int first) {
  std::vector<Array> kept;
  std::vector<int> positions(code.arrays.size(), -1);
  for_each_body(code, [&](Block& body) {
    walk(body, [&](Instruction& instruction) {
      if (instruction.array < first) return;
      int& position = positions[instruction.array];
      if (position < 0) {
        position = first + static_cast<int>(kept.size());
        kept.push_back(std::move(code.arrays[instruction.array]));
      }
      instruction.array = position;
    });
  });
  code.arrays.resize(first);
  std::ranges::move(kept, std::back_inserter(code.arrays));
}

}  // namespace plait::lang
