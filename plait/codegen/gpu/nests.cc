#include "plait/codegen/gpu/nests.h"

#include <algorithm>

#include "plait/codegen/formula.h"
#include "plait/codegen/loop_facts.h"

namespace plait::codegen::gpu {
namespace {

using loops::Block;
using loops::Instruction;
using loops::Opcode;

// No loop with more turns would ever end, so a count may be cut off here.
constexpr int64_t kMostTurns = int64_t{1} << 60;

std::span<const Instruction> all_but_last(const Block& block) {
  return std::span(block).first(block.size() - 1);
}

Dim count_turns(const Instruction& loop) { return max(loop.end - loop.begin, 0); }

// A user's loop may be of any length, whatever the tensors' sizes.
bool may_overflow(const Shape& counts) {
  double fixed = 1;
  for (const Dim& count : counts)
    fixed *= count.is_static() ? static_cast<double>(count.value()) : 1;
  return counts.size() > 1 && (fixed > kMostTurns || std::ranges::any_of(counts, has_variable));
}

}  // namespace

Nest::Nest(const Instruction& outermost, const Test& takes, const Test& may_repeat)
    : levels_{{nullptr, &outermost, count_turns(outermost)}}, body_(&outermost.body) {
  const Names inside = variables_of(outermost);
  std::vector<Level> conditions;
  for (const Block* block = body_;
       !block->empty() && std::ranges::all_of(all_but_last(*block), may_repeat);
       block = &block->back().body) {
    const Instruction& last = block->back();
    if (last.opcode == Opcode::kIf) {
      conditions.push_back({block, &last});
      continue;
    }
    if (!is_loop(last) || !takes(last) || holds_any(count_turns(last), inside)) break;
    levels_.insert(levels_.end(), conditions.begin(), conditions.end());
    conditions.clear();
    levels_.push_back({block, &last, count_turns(last)});
    body_ = &last.body;
  }
}

const Instruction* Nest::innermost() const {
  return levels_.empty() ? nullptr : levels_.back().owner;
}

Shape Nest::counts() const {
  Shape counts;
  for (const Level& level : levels_) {
    if (is_loop(*level.owner)) counts.push_back(level.count);
  }
  return counts;
}

Dim Nest::typical_turns() const {
  if (is_exact()) return counts().numel();
  Dim turns = 1;
  for (const Level& level : levels_) {
    const Dim count = has_variable(level.count) ? max(turns_of(*level.owner), 1) : level.count;
    turns = saturated(turns) * saturated(count);
  }
  return turns;
}

bool Nest::is_exact() const {
  const Shape exact = counts();
  return !may_overflow(exact) && std::ranges::none_of(exact, has_variable);
}

void Nest::coarsen(const Dim& variable, const Block& body) {
  levels_.back().count = variable.atom()->left;
  levels_.back().coarse = variable;
  body_ = &body;
}

Dim Nest::emit_turns(GroupEmitter& out) const {
  const Shape extents = counts();
  if (!may_overflow(extents)) return extents.numel();
  formula::Number turns{&out, out.index(1)}, rough = turns.cast(DType::kFloat32);
  for (const Dim& extent : extents) {
    const formula::Number factor{&out, out.index(extent)};
    turns = turns * factor;
    rough = at_most(rough * factor.cast(DType::kFloat32), kMostTurns);
  }
  return out.bind(select(rough < kMostTurns / 2, turns, turns.like(kMostTurns)).reg,
                  kMostTurns + 1);
}

void Nest::emit_turn(GroupEmitter& out, const Dim& number,
                     const std::function<void()>& inner) const {
  std::vector<Dim> offsets(levels_.size());
  Dim rest = number;
  for (size_t i = levels_.size(); i-- > 1;) {
    if (levels_[i].count == 1) continue;
    Dim extent = is_exact() ? 1 : kMostTurns;
    for (size_t k = 0; is_exact() && k < i; ++k) extent *= levels_[k].count;
    const Dim outer = out.bind(rest / levels_[i].count, extent);
    offsets[i] = rest - outer * levels_[i].count;
    rest = outer;
  }
  if (!offsets.empty()) offsets.front() = rest;

  const std::function<void(size_t)> emit_from = [&](size_t position) {
    if (position == levels_.size()) return inner();
    const auto& [block, owner, count, coarse] = levels_[position];
    if (block != nullptr) {
      for (const Instruction& instruction : all_but_last(*block)) out.emit(instruction);
    }
    if (!is_loop(*owner)) return out.when(owner->operands[0], [&] { emit_from(position + 1); });
    out.emit({.opcode = Opcode::kBind,
              .operands = {out.index(owner->begin + offsets[position])},
              .variable = coarse.value_or(owner->variable)});
    emit_from(position + 1);
  };
  emit_from(0);
}

}  // namespace plait::codegen::gpu
