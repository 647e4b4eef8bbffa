#include "plait/lang/levels/neighbours.h"

#include <algorithm>
#include <bit>
#include <cstdlib>
#include <utility>

#include "plait/graph/lang/rules.h"
#include "plait/lang/jumps.h"

namespace plait::lang::levels {
namespace {

// Of a loop that is unrolled: a square of radius 4 or a cube of radius 2, and its instructions.
constexpr int64_t kMostTurns = 125;
constexpr int64_t kMostUnrolled = 6'000;
constexpr int64_t kMostUnrolledLocalBytes = kMostIndexedLocalBytes / 16;

}  // namespace

Neighbours::Neighbours(const Code& code, const Instruction& loop, Ints shape, Ints origin)
    : code_(code),
      constants_(code),
      variables_(loop.results),
      shape_(std::move(shape)),
      origin_(std::move(origin)) {
  walk(loop.body, [&](const Instruction& instruction) {
    if (is_arithmetic(instruction.opcode)) arithmetic_.emplace(instruction.results[0], instruction);
  });
}

std::optional<Shift> Neighbours::shift_of(int value, size_t axis, int depth) const {
  constexpr int kMostSteps = 16;
  if (value == variables_[axis]) return Shift{origin_[axis]};
  const auto found = arithmetic_.find(value);
  const DType dtype = code_.values[value];
  if (found == arithmetic_.end() || found->second.operands.empty() || depth == kMostSteps ||
      (dtype != DType::kInt32 && dtype != DType::kInt64)) {
    return std::nullopt;
  }
  const Instruction& step = found->second;
  const auto is = [&](ScalarOp op) { return step.opcode == Opcode::kScalar && step.op == op; };
  // `simplify` has put constants last.
  const std::optional<Shift> inner = shift_of(step.operands[0], axis, depth + 1);
  if (is(ScalarOp::kCast)) return inner;
  const std::optional<int64_t> number = constants_.of(step.operands.back());
  if (!inner || inner->wraps || !number || *number < -kMostExtent || *number > kMostExtent)
    return std::nullopt;
  const int64_t extent = shape_[axis];
  if (is(ScalarOp::kAdd) || is(ScalarOp::kSub)) {
    const int64_t by = inner->by + (is(ScalarOp::kAdd) ? *number : -*number);
    return std::abs(by) + extent <= kMostExtent ? std::optional(Shift{by}) : std::nullopt;
  }
  if (extent == 0) return std::nullopt;
  if ((step.opcode == Opcode::kFloorModulo && *number == extent) ||
      (is(ScalarOp::kAnd) && *number == extent - 1 && std::has_single_bit<uint64_t>(extent))) {
    const int64_t by = inner->by % extent;
    return Shift{by, by != 0};
  }
  return std::nullopt;
}

std::optional<Shifts> Neighbours::shifts_of(const Instruction& access) const {
  const Ints& extents = code_.arrays[access.array].extents;
  if (extents.size() < shape_.size()) return std::nullopt;
  Shifts shifts;
  for (size_t axis = 0; axis < shape_.size(); ++axis) {
    const std::optional<Shift> shift = shift_of(access.operands[axis], axis, 0);
    if (!shift || (shift->wraps && extents[axis] != shape_[axis])) return std::nullopt;
    shifts.push_back(*shift);
  }
  return shifts;
}

bool unroll_neighbourhoods(Code& code, Block& body, const Constants& constants,
                           const std::function<bool(const Instruction&)>& matters) {
  bool changed = false;
  rewrite(code, body, [&](Instruction& loop, Writer& out) {
    if (loop.opcode != Opcode::kFor) return false;
    Ints begins, counts;
    int64_t turns = 1;
    for (size_t axis = 0; axis < loop.results.size(); ++axis) {
      const std::optional<int64_t> begin = constants.of(loop.operands[2 * axis]);
      const std::optional<int64_t> end = constants.of(loop.operands[2 * axis + 1]);
      if (!begin || !end || *begin < -kMostExtent || *end > kMostExtent || *end <= *begin)
        return false;
      begins.push_back(*begin);
      if ((turns *= counts.emplace_back(*end - *begin)) > kMostTurns) return false;
    }
    bool wanted = false, breaks = false;
    walk(loop.body, [&](const Instruction& inner) {
      wanted = wanted || matters(inner);
      breaks = breaks || inner.opcode == Opcode::kBreak || inner.opcode == Opcode::kLoop;
    });
    if (!wanted || breaks || turns * size_of(loop.body) > kMostUnrolled ||
        turns * local_bytes_of(code, loop.body) > kMostUnrolledLocalBytes) {
      return false;
    }
    Block alone;
    alone.push_back(std::move(loop));
    remove_breaks(code, alone);  // Here, only continues.
    const Instruction& plain = alone.back();
    for (int64_t turn = 0; turn < turns; ++turn) {
      std::unordered_map<int, int> renamed;
      int64_t rest = turn;
      for (size_t axis = counts.size(); axis-- > 0; rest /= counts[axis]) {
        const int variable = plain.results[axis];
        renamed[variable] = out.constant(begins[axis] + rest % counts[axis], code.values[variable]);
      }
      out.copy(plain.body, renamed);
    }
    return changed = true;
  });
  return changed;
}

}  // namespace plait::lang::levels
