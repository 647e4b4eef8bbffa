// Arithmetic, logic, casts and activations.
#include <limits>

#include "plait/formats/onnx_casts.h"
#include "plait/formats/onnx_importer.h"

namespace plait::onnx {
namespace {

using Unary = Tensor (*)(const Operand&);
using Binary = Tensor (*)(const Operand&, const Operand&);

constexpr double kInfinity = std::numeric_limits<double>::infinity();

template <Unary kBuilder>
Results unary(Context& c) {
  return kBuilder(c.input(0));
}

// Builders promote, but in ONNX differing dtypes are a mistake.
std::vector<Tensor> pair_of_inputs(Context& c, size_t first = 0) {
  std::vector<Tensor> pair = c.inputs_of_one_dtype(first);
  if (pair.size() != 2) {
    fail(ErrorKind::kValue, "expected ", first + 2, " inputs, got ", first + pair.size());
  }
  return pair;
}

Results apply_binary(Context& c, Binary builder) {
  const std::vector<Tensor> pair = pair_of_inputs(c);
  return builder(pair[0], pair[1]);
}

template <Binary kBuilder>
Results binary(Context& c) {
  return apply_binary(c, kBuilder);
}

Tensor combine(const std::vector<Tensor>& tensors, Binary builder) {
  Tensor total = tensors[0];
  for (size_t i = 1; i < tensors.size(); ++i) total = builder(total, tensors[i]);
  return total;
}

template <Binary kBuilder>
Results variadic(Context& c) {
  return combine(c.inputs_of_one_dtype(), kBuilder);
}

Results mean(Context& c) {
  const std::vector<Tensor> tensors = c.inputs_of_one_dtype();
  return combine(tensors, ops::add) / tensors.size();
}

Results mod(Context& c) { return apply_binary(c, c.flag("fmod") ? ops::fmod : ops::remainder); }

Results bit_shift(Context& c) {
  c.get<std::string>("direction");  // It has no default.
  const bool left = c.choice("direction", {"LEFT", "RIGHT"}) == "LEFT";
  return apply_binary(c, left ? ops::shift_left : ops::shift_right);
}

// The result has the base's dtype, whatever the exponent's.
Results pow(Context& c) {
  const Tensor &x = c.input(0), &y = c.input(1);
  if (x.dtype().is_float()) return as_dtype(ops::pow(x, y), x.dtype());
  const DType common = y.dtype().is_float() ? DType::kFloat64 : x.dtype();
  return as_dtype(ops::pow(as_dtype(x, common), as_dtype(y, common)), x.dtype());
}

Results where(Context& c) {
  const std::vector<Tensor> choices = pair_of_inputs(c, 1);
  return ops::where(c.input(0), choices[0], choices[1]);
}

Results is_inf(Context& c) {
  const Tensor& x = c.input(0);
  const bool negative = c.flag("detect_negative", true), positive = c.flag("detect_positive", true);
  if (negative == positive) return positive ? ops::isinf(x) : ops::zeros_like(x, DType::kBool);
  return x == (positive ? kInfinity : -kInfinity);
}

Results clip(Context& c) {
  const Tensor& x = c.input(0);
  if (c.opset() < 11) {
    constexpr double kLargest = std::numeric_limits<float>::max();
    return ops::clip(x, c.get("min", -kLargest), c.get("max", kLargest));
  }
  if (!c.has_input(1) && !c.has_input(2)) return x;
  return ops::clip(x, c.optional_input(1), c.optional_input(2));
}

Results cast(Context& c) { return import_cast(c, dtype_of(c.get<int64_t>("to"), "its result")); }

Results cast_like(Context& c) { return import_cast(c, c.input(1).dtype()); }

Results gelu(Context& c) {
  const bool exact = c.choice("approximate", {"none", "tanh"}) == "none";
  return exact ? ops::gelu(c.input(0)) : ops::gelu_tanh(c.input(0));
}

Results leaky_relu(Context& c) { return ops::leaky_relu(c.input(0), c.get("alpha", 0.01)); }

Results prelu(Context& c) {
  const std::vector<Tensor> pair = pair_of_inputs(c);
  return ops::where(pair[0] < 0, pair[0] * pair[1], pair[0]);
}

Results thresholded_relu(Context& c) {
  const Tensor& x = c.input(0);
  return ops::where(x > c.get("alpha", 1.0), x, 0);
}

Tensor exponential_linear(const Tensor& x, double alpha) {
  return ops::where(x < 0, ops::expm1(x) * alpha, x);
}

Results elu(Context& c) { return exponential_linear(c.input(0), c.get("alpha", 1.0)); }

Results selu(Context& c) {
  return exponential_linear(c.input(0), c.get("alpha", 1.67326319217681884765625)) *
         c.get("gamma", 1.05070102214813232421875);
}

Results celu(Context& c) {
  const Tensor& x = c.input(0);
  const double alpha = c.get("alpha", 1.0);
  return ops::where(x < 0, ops::expm1(x / alpha) * alpha, x);
}

Tensor hard_step(const Tensor& x, double slope, double offset) {
  return ops::clip(x * slope + offset, 0, 1);
}

Results hard_sigmoid(Context& c) {
  return hard_step(c.input(0), c.get("alpha", 0.2), c.get("beta", 0.5));
}

Results hard_swish(Context& c) { return c.input(0) * hard_step(c.input(0), 1.0 / 6, 0.5); }

Results swish(Context& c) {
  const Tensor& x = c.input(0);
  const double alpha = c.get("alpha", 1.0);
  return alpha == 1 ? ops::silu(x) : x * ops::sigmoid(x * alpha);
}

Results mish(Context& c) { return c.input(0) * ops::tanh(ops::softplus(c.input(0))); }

Results softsign(Context& c) { return c.input(0) / (ops::abs(c.input(0)) + 1); }

}  // namespace

std::vector<Importer> elementwise_importers() {
  return {
      {"Abs", 6, unary<ops::abs>},
      {"Acos", 7, unary<ops::acos>},
      {"Acosh", 9, unary<ops::acosh>},
      {"Add", 7, binary<ops::add>},
      {"And", 7, binary<ops::logical_and>},
      {"Asin", 7, unary<ops::asin>},
      {"Asinh", 9, unary<ops::asinh>},
      {"Atan", 7, unary<ops::atan>},
      {"Atanh", 9, unary<ops::atanh>},
      {"BitShift", 11, bit_shift},
      {"BitwiseAnd", 18, binary<ops::bitwise_and>},
      {"BitwiseNot", 18, unary<ops::bitwise_not>},
      {"BitwiseOr", 18, binary<ops::bitwise_or>},
      {"BitwiseXor", 18, binary<ops::bitwise_xor>},
      {"Cast", 6, cast},
      {"CastLike", 15, cast_like},
      {"Ceil", 6, unary<ops::ceil>},
      {"Celu", 12, celu},
      {"Clip", 6, clip},
      {"Cos", 7, unary<ops::cos>},
      {"Cosh", 9, unary<ops::cosh>},
      {"Div", 7, binary<ops::div>},
      {"Elu", 6, elu},
      {"Equal", 7, binary<ops::equal>},
      {"Erf", 9, unary<ops::erf>},
      {"Exp", 6, unary<ops::exp>},
      {"Expm1", 29, unary<ops::expm1>},
      {"Floor", 6, unary<ops::floor>},
      {"Gelu", 20, gelu},
      {"Greater", 7, binary<ops::greater>},
      {"GreaterOrEqual", 12, binary<ops::greater_equal>},
      {"HardSigmoid", 6, hard_sigmoid},
      {"HardSwish", 14, hard_swish},
      {"IsInf", 10, is_inf},
      {"IsNaN", 9, unary<ops::isnan>},
      {"LeakyRelu", 6, leaky_relu},
      {"Less", 7, binary<ops::less>},
      {"LessOrEqual", 12, binary<ops::less_equal>},
      {"Log", 6, unary<ops::log>},
      {"Log1p", 29, unary<ops::log1p>},
      {"Max", 6, variadic<ops::maximum>},
      {"Mean", 6, mean},
      {"Min", 6, variadic<ops::minimum>},
      {"Mish", 18, mish},
      {"Mod", 10, mod},
      {"Mul", 7, binary<ops::mul>},
      {"Neg", 6, unary<ops::neg>},
      {"Not", 1, unary<ops::logical_not>},
      {"Or", 7, binary<ops::logical_or>},
      {"PRelu", 7, prelu},
      {"Pow", 7, pow},
      {"Reciprocal", 6, unary<ops::reciprocal>},
      {"Relu", 6, unary<ops::relu>},
      {"Round", 11, unary<ops::round>},
      {"Selu", 6, selu},
      {"Sigmoid", 6, unary<ops::sigmoid>},
      {"Sign", 9, unary<ops::sign>},
      {"Sin", 7, unary<ops::sin>},
      {"Sinh", 9, unary<ops::sinh>},
      {"Softplus", 1, unary<ops::softplus>},
      {"Softsign", 1, softsign},
      {"Sqrt", 6, unary<ops::sqrt>},
      {"Sub", 7, binary<ops::sub>},
      {"Sum", 6, variadic<ops::add>},
      {"Swish", 24, swish},
      {"Tan", 7, unary<ops::tan>},
      {"Tanh", 6, unary<ops::tanh>},
      {"ThresholdedRelu", 10, thresholded_relu},
      {"Where", 9, where},
      {"Xor", 7, binary<ops::logical_xor>},
  };
}

}  // namespace plait::onnx
