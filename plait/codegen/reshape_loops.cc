#include <optional>
#include <utility>

#include "plait/codegen/loop_facts.h"
#include "plait/codegen/schedule.h"

namespace plait::codegen {
namespace {

using loops::Block;
using loops::Instruction;
using loops::Opcode;

// Loops are whole here, or have bound variables for bounds, so only addresses and index values hold
// variables.
void substitute(Block& block, const Dim& variable, const Dim& value) {
  loops::walk(block, [&](Instruction& instruction) {
    instruction.index = instruction.index.substitute(variable, value);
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

// The reverse, wherever it leaves no division behind.
void merge(Instruction& loop) {
  if (loop.body.size() != 1) return;
  const Instruction& inner = loop.body.front();
  if (!is_loop(inner) || is_ragged(inner) || inner.parallel != loop.parallel) return;
  const Dim both = Dim::index(loop.variable.atom()->name + 'm', loop.end * inner.end);
  Block body = inner.body;
  substitute(body, loop.variable, both / inner.end);
  substitute(body, inner.variable, both % inner.end);
  if (any_quotient(body, both, [](const Atom&) { return true; })) return;
  loop = make_loop(both, loop.parallel, std::move(body));
}

void reshape(Block& block) {
  constexpr int kMostSplits = 4;
  for (Instruction& instruction : block) {
    const bool whole = is_loop(instruction) && !is_ragged(instruction);
    for (int i = 0; whole && i < kMostSplits && split(instruction); ++i) {
    }
    reshape(instruction.body);
    if (whole) merge(instruction);
  }
}

}  // namespace

void reshape_loops(loops::Kernel& kernel) { reshape(kernel.body); }

}  // namespace plait::codegen
