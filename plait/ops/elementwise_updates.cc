// The elementwise ops that exist mostly for their twins, which update a tensor in one step.
#include <cmath>

#include "plait/ops/definition.h"

namespace plait::ops {

static const OpDef& masked_fill_op =
    define(OpDef("MaskedFill", "`x` with `value` wherever `mask` is true. All three broadcast.")
               .operand("x")
               .operand("mask", DTypes::kBools)
               .operand("value")
               .infer([](Call& call) {
                 if (call.dtype(2) != call.dtype(0))
                   call.fail(ErrorKind::kType, "the value must have the dtype of x");
                 return TensorType{call.dtype(0), call.broadcast_operands()};
               })
               .elementwise()
               .decompose([](const Application& in) { return where(in[1], in[2], in[0]); }));

Tensor masked_fill(const Operand& x, const Operand& mask, const Operand& value) {
  return apply_op(masked_fill_op, {x, mask, with_dtype(value, x.dtype())});
}

Tensor masked_fill_(const Operand& x, const Operand& mask, const Operand& value) {
  return apply_op(*masked_fill_op.inplace(), {x, mask, with_dtype(value, x.dtype())});
}

static const Function& masked_fill_function =
    expose("masked_fill", masked_fill, masked_fill_, Effect::kWrite, masked_fill_op.doc(),
           {"x", "mask", "value"});

static const OpDef& scaled_add_op = define(
    binary_op("ScaledAdd", "`a * x + b * y`.", DTypes::kNumbers)
        .operand("a", DTypes::kNumbers)
        .operand("b", DTypes::kNumbers)
        .decompose(widened([](const Application& in) { return in[2] * in[0] + in[3] * in[1]; })));

// With integers, 2.0 stands for 2, since PopXL's forms of these ops take only floats.
static Operand whole_if_possible(const Operand& x, const Operand& factor) {
  const Scalar* number = factor.if_scalar();
  if (number == nullptr || !number->is_float() || !x.dtype().is_integer()) return factor;
  const auto whole = number->as<int64_t>();
  if (static_cast<double>(whole) != number->as<double>()) return factor;
  return {whole, factor.location()};
}

Tensor scaled_add(const Operand& x, const Operand& y, const Operand& a, const Operand& b) {
  return apply_elementwise(scaled_add_op, Promotion::kCommon,
                           {x, y, whole_if_possible(x, a), whole_if_possible(x, b)});
}

Tensor scaled_add_(const Operand& x, const Operand& y, const Operand& a, const Operand& b) {
  return apply_inplace(scaled_add_op, Promotion::kCommon,
                       {x, y, whole_if_possible(x, a), whole_if_possible(x, b)});
}

static const Function& scaled_add_function = expose(
    "scaled_add", scaled_add, scaled_add_, Effect::kWrite, scaled_add_op.doc(),
    {Parameter("x").also("X"), Parameter("y").also("Y"), {"a", Operand(1)}, {"b", Operand(1)}});

static const OpDef& increment_mod_op = define(
    unary_op("IncrementMod", "Python's `(x + increment) % modulus`.", DTypes::kNumbers)
        .operand("increment", DTypes::kNumbers)
        .operand("modulus", DTypes::kNumbers)
        .decompose(widened([](const Application& in) { return remainder(in[0] + in[1], in[2]); })));

Tensor increment_mod(const Operand& x, const Operand& increment, const Operand& modulus) {
  return apply_elementwise(increment_mod_op, Promotion::kCommon,
                           {x, whole_if_possible(x, increment), whole_if_possible(x, modulus)});
}

Tensor increment_mod_(const Operand& x, const Operand& increment, const Operand& modulus) {
  return apply_inplace(increment_mod_op, Promotion::kCommon,
                       {x, whole_if_possible(x, increment), whole_if_possible(x, modulus)});
}

static const Function& increment_mod_function =
    expose("increment_mod", increment_mod, increment_mod_, Effect::kWrite, increment_mod_op.doc(),
           {"x", "increment", "modulus"});

}  // namespace plait::ops
