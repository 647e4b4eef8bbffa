#include <algorithm>
#include <utility>

#include "plait/codegen/loop_facts.h"
#include "plait/codegen/schedule.h"
#include "plait/core/error.h"

namespace plait::codegen {
namespace {

using loops::Block;
using loops::Instruction;
using loops::Opcode;

// Whether it takes every value of its variable, and nothing within has that for a bound. Then only
// addresses, index values and tests hold the variable.
bool is_whole(const Instruction& loop) {
  if (!is_loop(loop) || is_ragged(loop) || !loop.operands.empty() || loop.begin != 0 ||
      loop.end != loop.variable.atom()->left || has_variable(loop.end))
    return false;
  return !any_within(loop.body, [&](const Instruction& inner) {
    const Atom* variable = inner.variable.atom();
    return inner.begin.contains(loop.variable) || inner.end.contains(loop.variable) ||
           (variable != nullptr && variable->left.contains(loop.variable));
  });
}

// Whether `test` holds for some quotient in `block` whose dividend holds `variable`.
bool any_quotient(const Block& block, const Dim& variable,
                  const std::function<bool(const Atom&)>& test) {
  bool found = false;
  loops::walk(block, [&](const Instruction& instruction) {
    found = found || instruction.index.any_atom([&](const auto& atom) {
      return atom->kind == Atom::Kind::kDivide && atom->left.contains(variable) && test(*atom);
    });
  });
  return found;
}

Instruction make_loop(const Dim& variable, bool parallel, Block body) {
  return {.opcode = Opcode::kFor,
          .variable = variable,
          .end = variable.atom()->left,
          .parallel = parallel,
          .body = std::move(body)};
}

// for i < a * b, with i / b in the body, becomes for i < a, for j < b.
bool split(Instruction& loop) {
  Dim inner_extent;
  const auto divides_loop = [&](const Atom& quotient) {
    inner_extent = quotient.right;
    return quotient.left == loop.variable && inner_extent != loop.end &&
           !has_variable(inner_extent) && (!inner_extent.is_static() || inner_extent > 0) &&
           loop.end % inner_extent == 0;
  };
  if (!any_quotient(loop.body, loop.variable, divides_loop)) return false;
  const std::string& name = loop.variable.atom()->name;
  const Dim outer = Dim::index(name + 'a', loop.end / inner_extent);
  const Dim inner = Dim::index(name + 'b', inner_extent);
  substitute(loop.body, loop.variable, outer * inner_extent + inner);
  Block body;
  body.push_back(make_loop(inner, loop.parallel, std::move(loop.body)));
  loop = make_loop(outer, loop.parallel, std::move(body));
  return true;
}

// Whether each turn touches an element of its own, so that no product of such loops can overflow.
bool walks_memory(const Instruction& loop) {
  return std::ranges::any_of(loop.body, [&](const Instruction& access) {
    return access.buffer >= 0 && !access.mask.defined() && access.index.contains(loop.variable);
  });
}

// The reverse of `split`, wherever it leaves no division behind.
void merge(Instruction& loop, bool handwritten) {
  if (loop.body.size() != 1) return;
  const Instruction& inner = loop.body.front();
  if (!is_whole(inner) || inner.parallel != loop.parallel) return;
  if (handwritten && !walks_memory(inner)) return;
  const Dim both = Dim::index(loop.variable.atom()->name + 'm', loop.end * inner.end);
  Block body = inner.body;
  try {
    substitute(body, loop.variable, both / inner.end);
    substitute(body, inner.variable, both % inner.end);
  } catch (const Error& error) {
    if (error.kind() != ErrorKind::kValue) throw;
    return;  // Only divisions that do not cancel can outgrow the limit on expressions.
  }
  if (any_quotient(body, both, [](const Atom&) { return true; })) return;
  loop = make_loop(both, loop.parallel, std::move(body));
}

void reshape(Block& block, bool handwritten) {
  constexpr int kMostSplits = 4;
  for (Instruction& instruction : block) {
    const bool whole = is_whole(instruction);
    for (int i = 0; whole && i < kMostSplits && split(instruction); ++i) {
    }
    reshape(instruction.body, handwritten);
    if (whole) merge(instruction, handwritten);
  }
}

}  // namespace

void reshape_loops(loops::Kernel& kernel) { reshape(kernel.body, kernel.handwritten); }

}  // namespace plait::codegen
