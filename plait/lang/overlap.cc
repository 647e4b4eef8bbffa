// An author makes a loop parallel with arguments in mind that lie apart. Where they turn out to
// overlap, its turns may depend on each other in ways that the source does not show.
#include "plait/core/overlap.h"

#include <algorithm>
#include <map>
#include <set>

#include "plait/lang/stages.h"

namespace plait::lang {
namespace {

// For each index of an access, the loop's variable that it is, or -1.
using Variables = std::vector<int>;

// By array. A function's values are none of the loop's variables.
std::map<int, std::set<Variables>> variables_of_accesses(const Code& code) {
  const Instruction& loop = code.body.back();
  std::map<int, std::set<Variables>> found;
  const auto note = [&](const Instruction& access) {
    if (access.array < 0 || access.opcode == Opcode::kExtent ||
        code.arrays[access.array].kind == Array::Kind::kLocal)
      return;
    Variables variables;
    for (const int index : std::span(access.operands).first(code.arrays[access.array].rank()))
      variables.push_back(std::ranges::count(loop.results, index) > 0 ? index : -1);
    found[access.array].insert(std::move(variables));
  };
  walk(loop.body, note);
  // A stage holds only the functions that it calls.
  for (const Function& function : code.functions) walk(function.body, note);
  return found;
}

Dim any_position(const Binding& binding) {
  return binding.position(index_over(binding.shape, "i"));
}

}  // namespace

bool turns_meet_through_overlap(const Code& code, std::span<const Binding> bindings) {
  const Instruction& loop = code.body.back();
  const Uses uses = uses_of(code, loop.body);
  const std::map<int, std::set<Variables>> accesses = variables_of_accesses(code);
  const auto picks_by_turn = [&](const std::set<Variables>& all) {
    return all.size() == 1 && std::ranges::all_of(loop.results, [&](int variable) {
             return std::ranges::count(*all.begin(), variable) > 0;
           });
  };
  for (const auto& [written, own] : accesses) {
    if (!uses.writes[written]) continue;
    for (const auto& [other, others] : accesses) {
      const Binding &a = bindings[written], &b = bindings[other];
      if (other == written || a.operand != b.operand) continue;
      if (a == b && own == others && picks_by_turn(own)) continue;
      if (may_coincide(any_position(a), any_position(b))) return true;
    }
  }
  return false;
}

}  // namespace plait::lang
