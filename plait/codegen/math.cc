#include "plait/codegen/math.h"

#include <numbers>
#include <utility>

#include "plait/codegen/lane_values.h"
#include "plait/codegen/math_forms.h"

namespace plait::codegen {
namespace formula {
namespace {

using loops::Instruction;
using loops::Opcode;

Number tanh(Number x) {
  const Number magnitude = at_most(abs(x), 10);
  const Number half = half_expm1(magnitude + magnitude);
  return flip_sign(half / (half + 1), x);
}

// The argument is reduced in `float64`, which is enough until it has millions of periods.
Number sin_or_cos(ScalarOp op, Number x) {
  constexpr double kRounder = 0x1.8p52;
  // The first has few enough bits that its product with `turns` is exact.
  constexpr double kPiHigh = 0x1.921fb54p1, kPiLow = 0x1.10b4611a62633p-29;
  const bool is_sin = op == ScalarOp::kSin;
  const Number magnitude = abs(x), wide = magnitude.cast(DType::kFloat64);
  // cos x = sin(x + pi/2), and sin(n pi + r) = (-1)^n sin r.
  const Number rounded = mul_add(wide, std::numbers::inv_pi, is_sin ? -0.0 : 0.5) + kRounder;
  const Number turns = (rounded - kRounder) - (is_sin ? 0.0 : 0.5);
  const Number rest = mul_add(turns, -kPiLow, mul_add(turns, -kPiHigh, wide));
  const Number r =
      (rest.bits() ^ (rounded.bits() << 63)).bitcast(DType::kFloat64).cast(DType::kFloat32);
  const Number square = r * r;
  const Number curve =
      polynomial(square, {-0.1666666f, 0.008333066f, -0.00019809401f, 2.6051725e-06f});
  // Rounding may carry a peak just past 1.
  const Number result = at_least(at_most(mul_add(r * square, curve, r), 1), -1);
  return unless_rare(x.like(0x1p22) < magnitude, op, {x.reg},
                     is_sin ? flip_sign(result, x) : result);
}

Register expand(Emitter& out, const Instruction& instruction) {
  if (instruction.opcode != Opcode::kScalar || instruction.result.dtype != DType::kFloat32)
    return {};
  const Number x{&out, instruction.operands[0]};
  switch (instruction.op) {
    case ScalarOp::kExp:
      return exp(x).reg;
    case ScalarOp::kExpm1:
      return expm1(x).reg;
    case ScalarOp::kLog:
      return log(x).reg;
    case ScalarOp::kLog1p:
      return log1p(x).reg;
    case ScalarOp::kTanh:
      return tanh(x).reg;
    case ScalarOp::kErf:
      return erf(x).reg;
    case ScalarOp::kSin:
    case ScalarOp::kCos:
      return sin_or_cos(instruction.op, x).reg;
    default:
      return {};
  }
}

}  // namespace

Number flip_sign(Number value, Number source) {
  const Number bits = source.bits();
  const Number sign = bits & Scalar::lowest(bits.reg.dtype);
  return (value.bits() ^ sign).bitcast(value.reg.dtype);
}

Number unless_rare(Number rare, ScalarOp op, std::vector<Register> operands, Number result) {
  Emitter& out = *result.out;
  const Register local = out.local(result.reg);
  const Register any = any_lane(out, rare.reg);
  loops::BlockEmitter inner(out.kernel());
  loops::Block body = inner.collect([&] {
    inner.assign(local, inner.select(rare.reg, inner.apply(op, std::move(operands)), result.reg));
  });
  out.emit({.opcode = Opcode::kIf, .operands = {any}, .body = std::move(body)});
  return {&out, out.read(local)};
}

}  // namespace formula

void expand_math(loops::Kernel& kernel) {
  loops::replace_instructions(kernel, [&](loops::Emitter& out, const loops::Instruction& step) {
    const loops::Register result = formula::expand(out, step);
    return result.defined() || !kernel.handwritten ? result : formula::expand_as_series(out, step);
  });
}

}  // namespace plait::codegen
