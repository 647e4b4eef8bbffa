#include <limits>
#include <set>

#include "plait/codegen/gpu/legalize.h"
#include "plait/codegen/gpu/maths_pairs.h"

namespace plait::codegen::gpu {
namespace {

using formula::Number;
using loops::Instruction;
using loops::Opcode;
using enum loops::ScalarOp;

bool makes_whole(const Instruction& step) {
  return step.opcode == Opcode::kScalar &&
         (step.op == kFloor || step.op == kCeil || step.op == kRound || step.op == kTrunc ||
          (step.op == kCast && step.result.dtype.is_integer()));
}

// One step of Newton's method, on a remainder that is exact.
Number corrected_quotient(Number a, Number b) {
  const Number quotient = a / b;
  const auto [q_high, q_low] = maths::shortened(quotient);
  const auto [b_high, b_low] = maths::shortened(b);
  const Number rest = a - q_high * b_high - q_high * b_low - q_low * b_high - q_low * b_low;
  const Number better = quotient + rest / b;
  // Below this, the low parts underflow.
  const Number helps = (a.like(0x1p-100) < abs(a)) & (b.like(0x1p-100) < abs(b)) &
                       !equal(quotient, 0) &
                       (abs(better) < std::numeric_limits<double>::infinity());
  return select(helps, better, quotient);
}

}  // namespace

void correct_quotients(loops::Kernel& kernel) {
  std::set<int> rounded;
  loops::walk(kernel, [&](const Instruction& step) {
    if (makes_whole(step)) rounded.insert(step.operands[0].id);
  });
  if (rounded.empty()) return;
  loops::replace_instructions(kernel, [&](loops::Emitter& out, const Instruction& step) {
    const bool matters = step.opcode == Opcode::kScalar && step.op == kDiv &&
                         step.result.dtype == DType::kFloat32 && rounded.contains(step.result.id);
    return matters ? corrected_quotient({&out, step.operands[0]}, {&out, step.operands[1]}).reg
                   : loops::Register();
  });
}

}  // namespace plait::codegen::gpu
