#include "plait/codegen/lane_survey.h"

#include <algorithm>
#include <map>
#include <set>

#include "plait/codegen/dependence.h"
#include "plait/codegen/loop_facts.h"

namespace plait::codegen {
namespace {

using loops::Instruction;
using loops::Opcode;
using Role = loops::Buffer::Role;

// Whether two halves that overlap may both run it.
bool can_run_twice(const Instruction& instruction) {
  const Opcode opcode = instruction.opcode;
  return opcode != Opcode::kAtomic && opcode != Opcode::kReport && opcode != Opcode::kWhile &&
         !instruction.mask.defined() && !(is_loop(instruction) && !instruction.operands.empty());
}

int length_of(const loops::Block& block) {
  int length = 0;
  loops::walk(block, [&](const Instruction& instruction) {
    length += instruction.opcode != Opcode::kConstant && instruction.opcode != Opcode::kRead;
  });
  return length;
}

}  // namespace

Survey::Survey(const loops::Kernel& kernel, const Instruction& loop) : variation(loop) {
  possible = loop.operands.empty() && loop.step == 1 &&
             !(kernel.handwritten ? variation.beginnings_vary() : variation.bounds_vary());
  find_totals(loop);
  check_effects(kernel, loop);
  bool repeatable = !kernel.handwritten, stores_small_codes = false;
  loops::walk(loop.body, [&](const Instruction& instruction) {
    const Opcode opcode = instruction.opcode;
    if (opcode == Opcode::kAccumulate && !accumulates)
      term_bytes = instruction.operands[0].dtype.bytes();
    accumulates = accumulates || opcode == Opcode::kAccumulate;
    along_row = along_row || is_ragged(instruction) ||
                (opcode == Opcode::kPrefetch && instruction.index.contains(loop.variable));
    repeatable = repeatable && can_run_twice(instruction);
    stores_small_codes |= opcode == Opcode::kStore && instruction.operands[0].dtype.per_word() > 4;
    ++length;
    if (is_loop(instruction) || opcode == Opcode::kWhile)
      inner_length = std::max({inner_length, length_of(instruction.body), 1});
    moves_lanes_singly_ |= opcode == Opcode::kAtomic ||
                           (opcode == Opcode::kBind && variation.varies(instruction.operands[0]));
    if (opcode == Opcode::kScalar && loops::is_transcendental(instruction.op)) ++functions;
    if (instruction.result.defined()) widest = std::max(widest, instruction.result.dtype.bytes());
  });
  // The words at the ends of a vector may take an exchange each, so the longer it is, the better.
  constexpr int kShortBody = 32;
  if (stores_small_codes) widest = std::min(widest, length <= kShortBody ? 1 : 2);
  // Halves take no mask, which a condition that differs from lane to lane would need.
  along_row =
      along_row && repeatable && loop.parallel && totals.empty() && !variation.conditions_vary();
}

// A local from outside may be read or accumulated into, with one operation, but not both.
void Survey::find_totals(const Instruction& loop) {
  std::set<int> own, read;
  loops::walk(loop.body, [&](const Instruction& instruction) {
    const Opcode opcode = instruction.opcode;
    if (opcode == Opcode::kLocal) own.insert(instruction.result.id);
    if (instruction.operands.empty() || own.contains(instruction.operands[0].id)) return;
    const loops::Register local = instruction.operands[0];
    if (opcode == Opcode::kRead || opcode == Opcode::kWhile || opcode == Opcode::kFor)
      read.insert(local.id);
    if (opcode == Opcode::kAssign) possible = false;
    if (opcode != Opcode::kAccumulate) return;
    const auto total = std::ranges::find(totals, local.id, [](auto& t) { return t.local.id; });
    if (total == totals.end()) return totals.push_back({local, instruction.op});
    possible = possible && total->op == instruction.op;
  });
  for (const Total& total : totals) possible = possible && !read.contains(total.local.id);
}

void Survey::check_effects(const loops::Kernel& kernel, const Instruction& loop) {
  // `common` are those where turns store to one element, for all that the addresses show.
  std::set<int> loaded, common, own;
  std::map<int, bool> shared;
  const auto may_wait = [&](const Instruction& step) {
    const bool reads =
        step.opcode == Opcode::kLoad || (step.opcode == Opcode::kAtomic && step.result.defined());
    if (!reads || !variation.writes(step.buffer) ||
        kernel.buffers[step.buffer].role == Role::kPrivate)
      return false;
    const auto [entry, is_new] = shared.try_emplace(step.buffer);
    if (is_new) entry->second = !turns_keep_apart(kernel, loop, {loop.variable}, step.buffer);
    return entry->second;
  };
  loops::walk(loop.body, [&](const Instruction& instruction) {
    switch (instruction.opcode) {
      case Opcode::kCall:
        possible = false;
        break;
      case Opcode::kReport:
        // A turn's prints stay together, and a serial loop fails at its first failure.
        if (instruction.report == loops::Report::kAlways ||
            (instruction.report == loops::Report::kFatal && !loop.parallel))
          possible = false;
        break;
      case Opcode::kWhile:
        // A lane that waited for another turn, as for a lock, would keep that turn from going on.
        if (any_within(instruction.body, may_wait)) possible = false;
        break;
      case Opcode::kLoad:
        loaded.insert(instruction.buffer);
        break;
      case Opcode::kStore:
      case Opcode::kAtomic: {
        const loops::Buffer& buffer = kernel.buffers[instruction.buffer];
        const bool apart = instruction.index.contains(loop.variable);
        // Lanes would share a worker's scratch.
        if (!loop.parallel || (kernel.handwritten ? buffer.role == Role::kScratch : !apart))
          possible = false;
        if (buffer.role != Role::kPrivate) {
          if (!apart && instruction.opcode == Opcode::kStore) common.insert(instruction.buffer);
        } else if (own.insert(instruction.buffer).second) {
          private_bytes_ += buffer.elements.value() * buffer.dtype.bytes();
        }
        break;
      }
      default:
        break;
    }
  });
  // Such a loop races, but in lanes it would lose updates even on one thread.
  for (const int buffer : common) possible = possible && !loaded.contains(buffer);
}

int Survey::chains() const {
  constexpr int kShortBody = 32;
  if (length > kShortBody || functions > 1) return 1;
  return functions == 1 ? 2 : accumulates ? 4 : 1;
}

int Survey::row_chains() const {
  if (functions > 0) return 2;
  return accumulates && term_bytes <= 4 ? 8 : 4;
}

int Survey::users_chains() const {
  constexpr int kShortBody = 32, kMostLength = 256;
  if (moves_lanes_singly_ || totals.size() > 2) return 1;
  if (inner_length == 0) return chains();
  return inner_length <= kShortBody && length <= kMostLength ? 2 : 1;
}

bool Survey::private_fits(int lanes) const {
  constexpr int64_t kMostBytes = 32 << 10;
  return private_bytes_ * lanes <= kMostBytes;
}

}  // namespace plait::codegen
