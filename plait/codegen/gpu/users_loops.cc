// What a user's kernel gains from being looked at as a whole, before its rows are shared out.
#include <algorithm>
#include <set>

#include "plait/codegen/folding.h"
#include "plait/codegen/gpu/rewriting.h"
#include "plait/codegen/gpu/teams.h"
#include "plait/codegen/interior.h"
#include "plait/codegen/schedule.h"

namespace plait::codegen::gpu {

using loops::Block;
using loops::Instruction;
using loops::Opcode;

void deepen_nest(loops::Kernel& kernel) {
  if (!kernel.handwritten || kernel.body.empty() || !kernel.body.back().parallel) return;
  loops::Kernel marked = kernel;
  find_parallel_loops(marked);
  // Each thread will repeat the code before a loop, and must not see what another has stored.
  std::set<int> read_before;
  const auto overwrites = [&](const Instruction& access) {
    return is_write(access) && read_before.contains(access.buffer);
  };
  // With no turns there would be no thread to make its reports.
  bool reports_before = false;
  const Block* found = &marked.body.back().body;
  for (Block* block = &kernel.body.back().body; !block->empty();
       block = &block->back().body, found = &found->back().body) {
    const Block before(block->begin(), block->end() - 1);
    loops::walk(before, [&](const Instruction& instruction) {
      read_before.insert(instruction.buffer);
      reports_before = reports_before || instruction.opcode == Opcode::kReport;
    });
    Instruction& last = block->back();
    if (is_loop(last) && !last.parallel) {
      if (!found->back().parallel || any_of(last, overwrites) ||
          (reports_before && !provably_at_most(last.begin + 1, last.end)))
        return;
      last.parallel = true;
    }
    if (last.opcode == Opcode::kWhile) return;
  }
}

std::optional<Assumed> assume_usual_tests(const loops::Kernel& kernel) {
  if (!kernel.handwritten) return std::nullopt;
  // With all the loops inside this one, what is left of a test is a condition on sizes.
  const Instruction whole{
      .opcode = Opcode::kFor, .variable = Dim::index("whole", 2), .end = 2, .body = kernel.body};
  Interior interior(whole, {}, {});
  Assumed assumed{.kernel = kernel};
  assumed.kernel.body =
      fold_tests(assumed.kernel, kernel.body, {}, std::bind_front(&Interior::assume, &interior));
  if (!interior.assumes_anything()) return std::nullopt;
  for (const Dim& slack : interior.limits().provided) assumed.conditions.push_back(slack + 1);
  return assumed;
}

}  // namespace plait::codegen::gpu
