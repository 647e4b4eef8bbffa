// Functions of floats, and activations. Integer operands become `float32`.
#include <numbers>

#include "plait/ops/definition.h"

namespace plait::ops {
namespace {

constexpr auto kFloat = Promotion::kFloat;

OpDef primitive(std::string name, std::string doc, ScalarOp op) {
  return unary_op(std::move(name), std::move(doc), DTypes::kFloats).scalar(op);
}

OpDef formula(std::string name, std::string doc, Tensor (*function)(const Tensor&)) {
  return unary_op(std::move(name), std::move(doc), DTypes::kFloats)
      .decompose(widened([function](const Application& in) { return function(in[0]); }));
}

}  // namespace

PLAIT_UNARY_OP(sqrt, kFloat, primitive("Sqrt", "The square root.", ScalarOp::kSqrt));
PLAIT_UNARY_OP(rsqrt, kFloat,
               formula("Rsqrt", "`1 / sqrt(x)`.", [](const Tensor& x) { return 1 / sqrt(x); }));
PLAIT_UNARY_OP(exp, kFloat, primitive("Exp", "e to the power `x`.", ScalarOp::kExp));
PLAIT_UNARY_OP(expm1, kFloat,
               primitive("Expm1", "`exp(x) - 1`, accurate near 0.", ScalarOp::kExpm1));
PLAIT_UNARY_OP(log, kFloat, primitive("Log", "The natural logarithm.", ScalarOp::kLog));
PLAIT_UNARY_OP(log1p, kFloat,
               primitive("Log1p", "`log(1 + x)`, accurate near 0.", ScalarOp::kLog1p));
PLAIT_UNARY_OP(log2, kFloat, primitive("Log2", "The logarithm to base 2.", ScalarOp::kLog2));
PLAIT_UNARY_OP(log10, kFloat, primitive("Log10", "The logarithm to base 10.", ScalarOp::kLog10));
PLAIT_UNARY_OP(sin, kFloat, primitive("Sin", "The sine, of radians.", ScalarOp::kSin));
PLAIT_UNARY_OP(cos, kFloat, primitive("Cos", "The cosine, of radians.", ScalarOp::kCos));
PLAIT_UNARY_OP(tan, kFloat, primitive("Tan", "The tangent, of radians.", ScalarOp::kTan));
PLAIT_UNARY_OP(asin, kFloat, primitive("Asin", "The inverse sine.", ScalarOp::kAsin));
PLAIT_UNARY_OP(acos, kFloat, primitive("Acos", "The inverse cosine.", ScalarOp::kAcos));
PLAIT_UNARY_OP(atan, kFloat, primitive("Atan", "The inverse tangent.", ScalarOp::kAtan));
PLAIT_BINARY_OP(atan2, kFloat,
                binary_op("Atan2",
                          "The inverse tangent of `x / y`, in the quadrant that their signs give.",
                          DTypes::kFloats)
                    .scalar(ScalarOp::kAtan2));
PLAIT_UNARY_OP(sinh, kFloat, primitive("Sinh", "The hyperbolic sine.", ScalarOp::kSinh));
PLAIT_UNARY_OP(cosh, kFloat, primitive("Cosh", "The hyperbolic cosine.", ScalarOp::kCosh));
PLAIT_UNARY_OP(tanh, kFloat, primitive("Tanh", "The hyperbolic tangent.", ScalarOp::kTanh));
PLAIT_UNARY_OP(asinh, kFloat, primitive("Asinh", "The inverse hyperbolic sine.", ScalarOp::kAsinh));
PLAIT_UNARY_OP(acosh, kFloat,
               primitive("Acosh", "The inverse hyperbolic cosine.", ScalarOp::kAcosh));
PLAIT_UNARY_OP(atanh, kFloat,
               primitive("Atanh", "The inverse hyperbolic tangent.", ScalarOp::kAtanh));
PLAIT_UNARY_OP(erf, kFloat, primitive("Erf", "The error function.", ScalarOp::kErf));

PLAIT_UNARY_OP(relu, Promotion::kCommon,
               unary_op("Relu", "`maximum(x, 0)`, which keeps NaN, and an integer dtype.",
                        DTypes::kNumbers)
                   .decompose([](const Application& in) { return maximum(in[0], 0); }));
PLAIT_UNARY_OP(sigmoid, kFloat, formula("Sigmoid", "`1 / (1 + exp(-x))`.", [](const Tensor& x) {
                 return 1 / (1 + exp(-x));
               }));
PLAIT_UNARY_OP(silu, kFloat, formula("Silu", "`x * sigmoid(x)`.", [](const Tensor& x) {
                 return x / (1 + exp(-x));
               }));
PLAIT_UNARY_OP(softplus, kFloat,
               formula("Softplus", "`log(1 + exp(x))`, without overflow.",
                       [](const Tensor& x) { return maximum(x, 0) + log1p(exp(-abs(x))); }));
PLAIT_UNARY_OP(gelu, kFloat,
               formula("Gelu", "`x * (1 + erf(x / sqrt(2))) / 2`.", [](const Tensor& x) {
                 return x * 0.5 * (1 + erf(x * (1 / std::numbers::sqrt2)));
               }));
PLAIT_UNARY_OP(gelu_tanh, kFloat,
               formula("GeluTanh", "The approximation to `gelu` that uses `tanh`.",
                       [](const Tensor& x) {
                         constexpr double kScale = std::numbers::sqrt2 * std::numbers::inv_sqrtpi;
                         return x * 0.5 * (1 + tanh(x * (kScale + kScale * 0.044715 * (x * x))));
                       }));

static const OpDef& leaky_relu_op =
    define(unary_op("LeakyRelu", "`x`, times `slope` where it is negative.", DTypes::kFloats)
               .attribute("slope", 0.01)
               .decompose(widened([](const Application& in) {
                 return where(in[0] < 0, in[0] * in.get<double>("slope"), in[0]);
               })));

Tensor leaky_relu(const Operand& x, double slope) {
  return apply_elementwise(leaky_relu_op, kFloat, {x}, {{"slope", slope}});
}

Tensor leaky_relu_(const Operand& x, double slope) {
  return apply_inplace(leaky_relu_op, kFloat, {x}, {{"slope", slope}});
}

static const Function& leaky_relu_function =
    expose("leaky_relu", leaky_relu, leaky_relu_, Effect::kWrite, leaky_relu_op.doc(),
           {"x", {"slope", 0.01}});

}  // namespace plait::ops
