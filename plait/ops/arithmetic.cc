// Elementwise arithmetic.
#include "plait/graph/element.h"
#include "plait/ops/definition.h"

namespace plait::ops {
namespace {

constexpr auto kCommon = Promotion::kCommon;
constexpr auto kNumbers = DTypes::kNumbers;

// Where truncating division went up rather than down, given its remainder.
Tensor truncated_upwards(const Tensor& remainder, const Tensor& divisor) {
  return (remainder != 0) & ((remainder < 0) != (divisor < 0));
}

Tensor floored_quotient(const Application& in) {
  const Tensor& x = in[0];
  const Tensor& y = in[1];
  if (x.dtype().is_unsigned()) return x / y;
  const Tensor rest = x % y;
  const Tensor correction = cast(truncated_upwards(rest, y), x.dtype());
  if (x.dtype().is_signed()) return x / y - correction;
  // `floor(x / y)` is one too high where the quotient rounds up to a whole number.
  const Tensor quotient = round((x - rest) / y) - correction;
  return where(y == 0, x / y, where(quotient == 0, x / y * 0, quotient));
}

Tensor floored_remainder(const Application& in) {
  const Tensor& y = in[1];
  Tensor rest = in[0] % y;
  if (y.dtype().is_unsigned()) return rest;
  const Tensor floored = where(truncated_upwards(rest, y), rest + y, rest);
  return y.dtype().is_signed() ? floored
                               : where(rest == 0, where(y < 0, -abs(rest), abs(rest)), floored);
}

// Integers are whole already.
OpDef rounding_op(std::string name, std::string doc, ScalarOp op) {
  return unary_op(std::move(name), std::move(doc), kNumbers)
      .scalar(op)
      .element(
          [op](Element& e) {
            const loops::Register x = e.load_broadcast(0);
            return x.dtype.is_float() ? e.emitter().apply(op, {x}) : x;
          },
          Cost::kCheap);
}

}  // namespace

PLAIT_BINARY_OP(add, kCommon,
                binary_op("Add", "`x + y`. Integers wrap.", kNumbers).scalar(ScalarOp::kAdd));
PLAIT_BINARY_OP(sub, kCommon,
                binary_op("Sub", "`x - y`. Integers wrap.", kNumbers).scalar(ScalarOp::kSub));
PLAIT_BINARY_OP(mul, kCommon,
                binary_op("Mul", "`x * y`. Integers wrap.", kNumbers).scalar(ScalarOp::kMul));
PLAIT_BINARY_OP(div, kCommon,
                binary_op("Div", "`x / y`. Integers truncate, and give 0 where `y` is 0.", kNumbers)
                    .scalar(ScalarOp::kDiv));
PLAIT_BINARY_OP(true_divide, Promotion::kFloat,
                binary_op("TrueDivide", "Python's `x / y`: integers give `float32`.",
                          DTypes::kFloats)
                    .decompose([](const Application& in) { return in[0] / in[1]; }));
PLAIT_BINARY_OP(floor_divide, kCommon,
                binary_op("FloorDivide", "Python's `x // y`. Integers give 0 where `y` is 0.",
                          kNumbers)
                    .decompose(widened(floored_quotient)));
PLAIT_BINARY_OP(fmod, kCommon,
                binary_op("Fmod", "The remainder of truncating division, with the sign of `x`.",
                          kNumbers)
                    .scalar(ScalarOp::kFmod));
PLAIT_BINARY_OP(remainder, kCommon,
                binary_op("Remainder", "Python's `x % y`, with the sign of `y`.", kNumbers)
                    .decompose(widened(floored_remainder)));
PLAIT_ELEMENTWISE_OP(
    pow, kCommon,
    binary_op("Pow",
              "`x` to the power `y`. For integers a negative power truncates, to 0 "
              "unless `x` is 1 or -1.",
              kNumbers)
        .scalar(ScalarOp::kPow),
    (const Operand& x, const Operand& y), ({x, y}), ({Parameter("x"), Parameter("y").also("e")}));
PLAIT_BINARY_OP(maximum, kCommon,
                binary_op("Maximum", "The greater of `x` and `y`, or NaN if either is.",
                          DTypes::kAny)
                    .scalar(ScalarOp::kMax));
PLAIT_BINARY_OP(minimum, kCommon,
                binary_op("Minimum", "The lesser of `x` and `y`, or NaN if either is.",
                          DTypes::kAny)
                    .scalar(ScalarOp::kMin));

PLAIT_UNARY_OP(positive, kCommon,
               unary_op("Positive", "`+x`.", kNumbers).decompose([](const Application& in) {
                 return clone(in[0]);
               }));
PLAIT_UNARY_OP(imag, kCommon,
               unary_op("Imag", "Zeros, since every dtype is real.", kNumbers)
                   .decompose([](const Application& in) { return zeros_like(in[0]); }));
PLAIT_UNARY_OP(neg, kCommon,
               unary_op("Neg", "`-x`. Integers wrap.", kNumbers).scalar(ScalarOp::kNeg));
PLAIT_UNARY_OP(abs, kCommon,
               unary_op("Abs", "The magnitude. That of the lowest integer is itself.", kNumbers)
                   .scalar(ScalarOp::kAbs));
PLAIT_UNARY_OP(
    sign, kCommon,
    unary_op("Sign", "-1, 0 or 1, or NaN for NaN.", kNumbers).decompose([](const Application& in) {
      const Tensor& x = in[0];
      return where(x > 0, 1, x.dtype().is_unsigned() ? x : where(x < 0, -1, x));
    }));
PLAIT_UNARY_OP(square, kCommon,
               unary_op("Square", "`x * x`.", kNumbers).decompose([](const Application& in) {
                 return in[0] * in[0];
               }));
PLAIT_UNARY_OP(reciprocal, Promotion::kFloat,
               unary_op("Reciprocal", "`1 / x`.", DTypes::kFloats)
                   .decompose([](const Application& in) { return 1 / in[0]; }));
PLAIT_UNARY_OP(floor, kCommon, rounding_op("Floor", "Rounds down.", ScalarOp::kFloor));
PLAIT_UNARY_OP(ceil, kCommon, rounding_op("Ceil", "Rounds up.", ScalarOp::kCeil));
PLAIT_UNARY_OP(trunc, kCommon, rounding_op("Trunc", "Rounds towards zero.", ScalarOp::kTrunc));
PLAIT_UNARY_OP(round, kCommon,
               rounding_op("Round",
                           "Rounds to the nearest whole number, and halves to the even one.",
                           ScalarOp::kRound));

static const OpDef& clip_op = define(
    unary_op("Clip", "Limits `x` to the range from `min` to `max`; either may be left out.",
             DTypes::kAny)
        .operand("min")
        .operand("max")
        .decompose([](const Application& in) { return minimum(maximum(in[0], in[1]), in[2]); }));

Tensor clip(const Operand& x, const OptionalOperand& min, const OptionalOperand& max) {
  if (min && max) return apply_elementwise(clip_op, kCommon, {x, *min, *max});
  return min ? maximum(x, *min) : max ? minimum(x, *max) : clone(x);
}

Tensor clip_(const Operand& x, const OptionalOperand& min, const OptionalOperand& max) {
  if (min && max) return apply_inplace(clip_op, kCommon, {x, *min, *max});
  return min ? maximum_(x, *min) : minimum_(x, max.value_or(x));
}

static const Function& clip_function = expose("clip", clip, clip_, Effect::kWrite, clip_op.doc(),
                                              {"x", {"min", kNone}, {"max", kNone}});

}  // namespace plait::ops
