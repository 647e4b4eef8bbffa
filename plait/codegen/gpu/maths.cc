#include "plait/codegen/gpu/maths.h"

#include <utility>

#include "plait/codegen/gpu/maths_forms.h"

namespace plait::codegen::gpu {
namespace maths {
namespace {

using loops::Register;
using loops::ScalarOp;

Register expand(loops::Emitter& out, const loops::Instruction& instruction) {
  if (instruction.opcode != loops::Opcode::kScalar || !instruction.result.dtype.is_float())
    return {};
  const Number x{&out, instruction.operands.front()}, y{&out, instruction.operands.back()};
  // clang-format off
  switch (instruction.op) {
    case ScalarOp::kExp: return maths::exp(x).reg;
    case ScalarOp::kExpm1: return formula::expm1(x).reg;
    case ScalarOp::kLog: return formula::log(x).reg;
    case ScalarOp::kLog1p: return formula::log1p(x).reg;
    case ScalarOp::kLog2: return log2(x).reg;
    case ScalarOp::kLog10: return log10(x).reg;
    case ScalarOp::kSin: return sin(x).reg;
    case ScalarOp::kCos: return cos(x).reg;
    case ScalarOp::kTan: return tan(x).reg;
    case ScalarOp::kAsin: return formula::asin(x).reg;
    case ScalarOp::kAcos: return formula::acos(x).reg;
    case ScalarOp::kAtan: return atan(x).reg;
    case ScalarOp::kSinh: return sinh(x).reg;
    case ScalarOp::kCosh: return cosh(x).reg;
    case ScalarOp::kTanh: return tanh(x).reg;
    case ScalarOp::kAsinh: return asinh(x).reg;
    case ScalarOp::kAcosh: return acosh(x).reg;
    case ScalarOp::kAtanh: return atanh(x).reg;
    case ScalarOp::kErf: return formula::erf(x).reg;
    case ScalarOp::kFmod: return fmod(x, y).reg;
    case ScalarOp::kPow: return pow(x, y).reg;
    case ScalarOp::kAtan2: return atan2(x, y).reg;
    default: return {};
  }
  // clang-format on
}

}  // namespace

// Each term that goes is swapped for lower ones by Chebyshev's polynomial of its degree, which is
// the smallest on the interval of all that have a leading 1.
Number economized(Number x, double low, double high, int terms,
                  const formula::Coefficient& coefficient) {
  const int count = terms + 8;
  const double middle = (low + high) / 2, radius = (high - low) / 2;
  std::vector<std::vector<double>> chebyshev = {{1}, {-middle, 1}};
  for (int degree = 2; degree < count; ++degree) {
    std::vector<double> next(degree + 1);
    for (int k = 0; k < degree; ++k) {
      next[k + 1] += chebyshev[degree - 1][k];
      next[k] -= middle * chebyshev[degree - 1][k];
    }
    for (int k = 0; k < degree - 1; ++k)
      next[k] -= radius * radius / (degree == 2 ? 2 : 4) * chebyshev[degree - 2][k];
    chebyshev.push_back(std::move(next));
  }
  std::vector<double> coefficients = formula::first_terms(count, coefficient);
  for (int degree = count - 1; degree >= terms; --degree) {
    for (int k = 0; k < degree; ++k) coefficients[k] -= coefficients[degree] * chebyshev[degree][k];
  }
  coefficients.resize(terms);
  return polynomial(x, coefficients);
}

Number scaled(Number x, Number n) {
  const auto two_to = [&](Number exponent) {
    return ((exponent + exponent_bias(x)) << mantissa_bits(x)).bitcast(x.reg.dtype);
  };
  const Number half = n >> 1;
  return x * two_to(half) * two_to(n - half);
}

std::vector<Number> unless(Number rare, const std::vector<Number>& usual,
                           const std::function<std::vector<Number>(loops::Emitter&)>& instead) {
  loops::Emitter& out = *rare.out;
  std::vector<Number> results = usual;
  for (Number& result : results) result.reg = out.local(result.reg);
  loops::BlockEmitter inner(out.kernel());
  loops::Block body = inner.collect([&] {
    const std::vector<Number> others = instead(inner);
    for (size_t k = 0; k < others.size(); ++k) inner.assign(results[k].reg, others[k].reg);
  });
  out.emit({.opcode = loops::Opcode::kIf, .operands = {rare.reg}, .body = std::move(body)});
  for (Number& result : results) result.reg = out.read(result.reg);
  return results;
}

}  // namespace maths

void expand_all_math(loops::Kernel& kernel, const Features& features) {
  loops::replace_instructions(kernel, [&](loops::Emitter& out, const loops::Instruction& step) {
    using enum loops::ScalarOp;
    const bool is_usual =
        step.result.dtype == DType::kFloat32 &&
        (step.op == kExp || step.op == kLog || step.op == kTanh || step.op == kErf);
    return is_usual && features.usual_maths ? loops::Register() : maths::expand(out, step);
  });
}

}  // namespace plait::codegen::gpu
