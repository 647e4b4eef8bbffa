#include "plait/devices/cpu/pacing.h"

#include <algorithm>

namespace plait::cpu {
namespace {

using loops::Block;
using loops::Instruction;
using loops::Opcode;

// A task's outermost loops may take this long unwatched, since the device polls between tasks.
constexpr int64_t kMostFreeInTask = int64_t{1} << 22;
// Others count at their bound, which must not make polls frequent if they are in fact far shorter.
constexpr int64_t kMostFreeInLoop = int64_t{1} << 12;
// Beside a turn of this many instructions, a subtraction and a branch are nothing.
constexpr int64_t kLongTurn = 128;

bool is_loop(const Instruction& instruction) {
  return instruction.opcode == Opcode::kFor || instruction.opcode == Opcode::kWhile;
}

}  // namespace

Pacing::Pacing(const loops::Kernel& kernel) : kernel_(kernel) {
  if (!kernel.handwritten) return;
  pace(kernel.body, kMostFreeInTask);
  for (const loops::Function& function : kernel.functions)
    costs_[&function] = pace(function.body, kMostFreeInLoop) + 1;
}

Pace Pacing::of(const Instruction& loop) const {
  const auto found = paces_.find(&loop);
  return found == paces_.end() ? Pace() : found->second;
}

int64_t Pacing::cost_of(const loops::Function& function) const {
  const auto found = costs_.find(&function);
  return found == costs_.end() ? 0 : found->second;
}

std::optional<int64_t> Pacing::most_turns(const Instruction& loop) {
  if (loop.opcode == Opcode::kWhile) return std::nullopt;
  const auto [entry, is_new] = turns_.try_emplace(&loop);
  if (!is_new) return entry->second;
  const Dim span = loop.end - loop.begin;
  if (span.is_static()) return entry->second = span <= 0 ? 0 : (span.value() - 1) / loop.step + 1;
  for (int64_t turns = int64_t{1} << 16; turns > 0; turns /= 8) {
    if (!provably_at_most(span, turns * loop.step)) break;
    entry->second = turns;
  }
  return entry->second;
}

std::optional<int64_t> Pacing::bound(const Block& block) {
  int64_t total = 0;
  for (const Instruction& instruction : block) {
    const std::optional<int64_t> part = bound(instruction);
    if (!part) return std::nullopt;
    total += *part;
  }
  return total;
}

// A call counts as one instruction, since the function pays for itself.
std::optional<int64_t> Pacing::bound(const Instruction& instruction) {
  const std::optional<int64_t> turns = is_loop(instruction) ? most_turns(instruction) : 1;
  const std::optional<int64_t> body = turns ? bound(instruction.body) : std::nullopt;
  if (!body || *turns > kMostFreeInTask / (*body + 1)) return std::nullopt;
  return *turns * (*body + 1);
}

int64_t Pacing::pace(const Block& block, int64_t most_free) {
  int64_t cost = 0;
  for (const Instruction& instruction : block) {
    if (!is_loop(instruction)) {
      cost += 1 + pace(instruction.body, most_free);
      continue;
    }
    if (const std::optional<int64_t> most = bound(instruction); most && *most <= most_free) {
      cost += *most;
      continue;
    }
    const size_t paced_before = paces_.size();
    Pace own{.kind = Pace::Kind::kEachTurn, .cost = pace(instruction.body, kMostFreeInLoop) + 1};
    if (!instruction.operands.empty()) {
      own.waits = reads_results(instruction.body);
    } else if (paces_.size() == paced_before && own.cost < kLongTurn) {
      own.strip = 4 * kInstructionsBetweenPolls / own.cost;
      const bool is_one_strip = most_turns(instruction).value_or(INT64_MAX) <= own.strip;
      own.kind = is_one_strip ? Pace::Kind::kAtEnd : Pace::Kind::kInStrips;
    }
    paces_[&instruction] = own;
    cost += own.kind == Pace::Kind::kEachTurn ? own.cost : 1;
  }
  return cost;
}

bool Pacing::reads_results(const Block& block) const {
  bool reads = false;
  loops::walk(block, [&](const Instruction& access) {
    reads = reads || ((access.opcode == Opcode::kLoad || access.opcode == Opcode::kGather) &&
                      kernel_.buffers[access.buffer].role == loops::Buffer::Role::kOutput);
  });
  return reads;
}

}  // namespace plait::cpu
