#include "plait/codegen/lane_costs.h"

#include <algorithm>
#include <cmath>

#include "plait/codegen/loop_facts.h"

namespace plait::codegen {
namespace {

using loops::Instruction;
using loops::Opcode;
using loops::Register;
using loops::ScalarOp;

constexpr double kSegment = 16, kUnknownTurns = 64;

// Whether it is the branch, seldom taken, that finds a lane and makes its reports.
bool only_reports(const Instruction& branch) {
  const auto finds_lane = [](const Instruction& step) {
    return step.opcode == Opcode::kReduceLanes && step.op == ScalarOp::kMin;
  };
  const auto reports = [](const Instruction& step) { return step.opcode == Opcode::kReport; };
  return std::ranges::any_of(branch.body, finds_lane) && any_within(branch.body, reports);
}

// Whether it is part of an address, or of a check's other path.
bool folds_away(const Instruction& instruction) {
  const Opcode opcode = instruction.opcode;
  if (opcode != Opcode::kScalar)
    return opcode == Opcode::kIndex || opcode == Opcode::kBind || opcode == Opcode::kAssign;
  return instruction.op == ScalarOp::kNot ||
         (instruction.op == ScalarOp::kCast && !instruction.result.dtype.is_float() &&
          !instruction.operands[0].dtype.is_float());
}

// How much longer a loop runs because the lanes that have left it wait for the last.
double waiting_in(const Instruction& loop) {
  const auto tests_lanes = [](const Instruction& step) {
    return step.opcode == Opcode::kReduceLanes;
  };
  if (loop.operands.empty() || std::ranges::none_of(loop.body, tests_lanes)) return 1;
  return is_ragged(loop) ? 2 : 1.25;
}

}  // namespace

double LaneCosts::of(const loops::Block& block) const {
  double total = 0;
  for (const Instruction& instruction : block) total += of(instruction, of(instruction.body));
  return total;
}

double LaneCosts::of_loop(const Instruction& loop, int lanes, double body) const {
  const int64_t step = loop.step * lanes;
  const Dim span = loop.end - loop.begin;
  double trips = 0;
  if (is_ragged(loop)) {
    trips = std::max(1.0, kSegment / static_cast<double>(step));
  } else if (by_user_ && !span.is_static()) {
    const Dim& extent = loop.variable.atom()->left;
    const double turns =
        extent.is_static() ? std::min(extent.estimate(), kUnknownTurns) : kUnknownTurns;
    trips = std::ceil(turns / static_cast<double>(step));
  } else {
    trips = std::floor((span + (step - 1)).estimate() / static_cast<double>(step));
  }
  return 2 + std::max(0.0, trips) * (1 + body);
}

double LaneCosts::of(const Instruction& instruction, double body) const {
  const Register value = instruction.result.defined() || instruction.operands.empty()
                             ? instruction.result
                             : instruction.operands.front();
  const double registers = std::max(1, value.lanes * value.dtype.bytes() / vector_bytes_);
  if (by_user_ && value.lanes == 1 && folds_away(instruction)) return 0;
  switch (instruction.opcode) {
    case Opcode::kFor:
      return waiting_in(instruction) * of_loop(instruction, 1, body);
    case Opcode::kWhile:
      return waiting_in(instruction) * (2 + kSegment * (1 + body));
    case Opcode::kIf:
      return only_reports(instruction) ? 1 : 1 + body;
    case Opcode::kConstant:
    case Opcode::kSplat:
    case Opcode::kLaneIds:
    case Opcode::kLocal:
    case Opcode::kRead:
    case Opcode::kEveryNth:  // Its fellows share the load, which is counted for each instead.
      return 0;
    case Opcode::kInterleave:
      return registers * static_cast<double>(instruction.operands.size());
    case Opcode::kGather:
      if (!by_user_) return 1.5 * value.lanes;
      return (value.dtype.bytes() < 4 && instruction.mask.defined() ? 5.0 : 2.5) * value.lanes;
    case Opcode::kScatter:
      return 3.0 * value.lanes;
    case Opcode::kStore:
      return instruction.mask.defined() && value.lanes > 1 ? (by_user_ ? 3 : 8) * registers
                                                           : registers;
    case Opcode::kAtomic:
      return instruction.exclusive ? 2 : 20;
    case Opcode::kReduceLanes:
      return by_user_ && value.dtype.is_bool() ? 2 : 6 + registers;
    case Opcode::kScalar:
      if (!value.dtype.is_float() &&
          (instruction.op == ScalarOp::kDiv || instruction.op == ScalarOp::kFmod))
        return value.lanes > 1 && value.dtype.bits() == 32 ? 10 * registers : 4.0 * value.lanes;
      return loops::is_transcendental(instruction.op) ? 20 * registers : registers;
    default:
      return registers;
  }
}

}  // namespace plait::codegen
