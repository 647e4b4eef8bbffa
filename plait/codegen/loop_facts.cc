#include "plait/codegen/loop_facts.h"

#include <algorithm>
#include <cstdint>
#include <utility>

#include "plait/graph/region.h"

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

// Of a loop that data ends.
constexpr int64_t kGuessedTurns = 64;

// A user's loops may be of any length, whatever the tensors' sizes, so their counts `saturate`.
Dim sum_over(const Block& block, bool saturate,
             const std::function<int64_t(const Instruction&)>& cost, bool rare = false) {
  Dim sum = 0;
  for (const Instruction& instruction : block) {
    sum += cost(instruction);
    const Dim inner = sum_over(instruction.body, saturate, cost, rare || instruction.compact);
    if (inner == 0) continue;
    // At the edge of a loop, a `while` is taken to run once.
    if (!is_loop(instruction) && (instruction.opcode != Opcode::kWhile || rare)) {
      sum += inner;
    } else if (saturate) {
      const Dim turns = is_open_ended(instruction) ? Dim(kGuessedTurns) : turns_of(instruction);
      // A deep nest's is one long term, which only a guess can shorten.
      constexpr int kMostWeight = 128;
      constexpr double kMostGuess = 1e9;
      const Dim each =
          inner.weight() <= kMostWeight
              ? inner
              : Dim(static_cast<int64_t>(std::clamp(inner.estimate(), 1.0, kMostGuess)));
      sum += saturated(max(turns, 0)) * saturated(each);
    } else {
      sum += turns_of(instruction) * inner;
    }
  }
  return abridge(sum);
}

}  // namespace

bool is_short(const Instruction& loop) {
  constexpr int64_t kFewTurns = 7;
  return provably_at_most(loop.variable.atom()->left, kFewTurns);
}

bool has_variable(const Dim& dim) {
  return dim.any_atom([](const auto& atom) { return atom->kind == Atom::Kind::kIndex; });
}

bool any_within(const Block& block, const std::function<bool(const Instruction&)>& test) {
  return std::ranges::any_of(block, [&](const Instruction& instruction) {
    return test(instruction) || any_within(instruction.body, test);
  });
}

bool has_loop(const Instruction& instruction) {
  return is_loop(instruction) || instruction.opcode == Opcode::kWhile ||
         instruction.opcode == Opcode::kCall || std::ranges::any_of(instruction.body, has_loop);
}

bool has_effect(const Instruction& instruction) {
  const Opcode opcode = instruction.opcode;
  return opcode == Opcode::kStore || opcode == Opcode::kAtomic || opcode == Opcode::kCall ||
         (opcode == Opcode::kReport && instruction.report == loops::Report::kAlways) ||
         std::ranges::any_of(instruction.body, has_effect);
}

bool is_open_ended(const Instruction& instruction) {
  if (!is_loop(instruction))
    return instruction.opcode == Opcode::kWhile || instruction.opcode == Opcode::kCall;
  const bool from_data =
      instruction.begin == 0 ? has_variable(instruction.end) : is_ragged(instruction);
  return (from_data || !instruction.operands.empty()) &&
         !provably_at_most(instruction.end, kGuessedTurns);
}

Dim turns_of(const Instruction& loop) {
  // The first tile stands for all.
  return loop.typical.value_or(loop.end - loop.begin).substitute([](const Dim& atom) {
    return atom.atom()->kind == Atom::Kind::kIndex ? std::optional(Dim(0)) : std::nullopt;
  });
}

Dim work_of(const loops::Kernel& kernel, const Block& block) {
  return sum_over(block, kernel.handwritten, [](const Instruction& instruction) -> int64_t {
    constexpr int kTranscendentalWork = 20, kCallWork = 1024;
    if (instruction.opcode == Opcode::kCall) return kCallWork;
    if (instruction.opcode == Opcode::kScalar && loops::is_transcendental(instruction.op))
      return kTranscendentalWork;
    return is_loop(instruction) ? 0 : 1;
  });
}

Dim count_of(const Block& block, const std::function<bool(const Instruction&)>& test) {
  return sum_over(block, true, [&](const Instruction& instruction) -> int64_t {
    return test(instruction) ? 1 : 0;
  });
}

Dim saturated(const Dim& count) {
  constexpr int64_t kMost = int64_t{1} << 26;
  return min(count, kMost);
}

std::vector<const Instruction*> uses_of_outer_locals(const Instruction& loop) {
  std::set<int> own;
  const auto is_outer = [&](Register value) { return !own.contains(value.id); };
  std::vector<const Instruction*> uses;
  loops::walk(loop.body, [&](const Instruction& instruction) {
    if (instruction.result.defined()) own.insert(instruction.result.id);
    switch (instruction.opcode) {
      case Opcode::kRead:
      case Opcode::kAssign:
      case Opcode::kAccumulate:
      case Opcode::kFor:
      case Opcode::kWhile:
        if (!instruction.operands.empty() && is_outer(instruction.operands[0]))
          uses.push_back(&instruction);
        break;
      case Opcode::kCall:
        // Any operand may be a result's local, but independent turns share none.
        if (!loop.parallel && std::ranges::any_of(instruction.operands, is_outer))
          uses.push_back(&instruction);
        break;
      default:
        break;
    }
  });
  return uses;
}

Names variables_of(const Instruction& loop) {
  Names names{name_of(loop.variable)};
  loops::walk(loop.body, [&](const Instruction& instruction) {
    if (!instruction.variable.is_static()) names.insert(name_of(instruction.variable));
  });
  return names;
}

bool holds_any(const Dim& dim, const Names& names) {
  return dim.any_atom(
      [&](const auto& atom) { return atom->is_symbol() && names.contains(atom->name); });
}

void substitute(Block& block, const Dim& variable, const Dim& value) {
  loops::walk(block, [&](Instruction& instruction) {
    for (Dim* dim : {&instruction.index, &instruction.begin, &instruction.end})
      *dim = dim->substitute(variable, value);
    if (instruction.typical) instruction.typical = instruction.typical->substitute(variable, value);
  });
}

int add_buffer(loops::Kernel& kernel, loops::Buffer buffer) {
  kernel.buffers.push_back(std::move(buffer));
  return static_cast<int>(kernel.buffers.size()) - 1;
}

Dim add_size(loops::Kernel& kernel) { return size_symbol(kernel.size_count++); }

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
