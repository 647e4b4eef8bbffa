// Each value becomes a polynomial in `x` and in `f`, the result of the one function that is
// allowed.
#include "plait/devices/common/activation.h"

#include <algorithm>
#include <cmath>
#include <map>
#include <utility>

#include "plait/graph/op.h"

namespace plait::common {
namespace {

using loops::ScalarOp;
using Polynomial = std::map<std::pair<int, int>, double>;  // By the powers of `x` and `f`.

const std::pair<int, int> kOne{0, 0}, kX{1, 0}, kF{0, 1};

Polynomial sum_of(Polynomial a, const Polynomial& b) {
  for (const auto& [powers, coefficient] : b) a[powers] += coefficient;
  return a;
}

Polynomial product_of(const Polynomial& a, const Polynomial& b) {
  Polynomial product;
  for (const auto& [left, first] : a) {
    for (const auto& [right, second] : b)
      product[{left.first + right.first, left.second + right.second}] += first * second;
  }
  return product;
}

// A model's constants are rounded to its dtype, and a coefficient may be the product of a few.
bool is_near(const Polynomial& a, const Polynomial& b, DType dtype) {
  const double tolerance = dtype == DType::kBFloat16 ? 0x1p-7 : dtype.bits() == 16 ? 0x1p-10 : 1e-6;
  return std::ranges::equal(a, b, [&](const auto& own, const auto& wanted) {
    return own.first == wanted.first && std::abs(own.second / wanted.second - 1) <= tolerance;
  });
}

bool is_positive_zero(const Polynomial& p) {
  return p == Polynomial{{kOne, 0}} && !std::signbit(p.at(kOne));
}

}  // namespace

std::optional<Activation> recognize_activation(const Value& x, std::span<const Node* const> nodes) {
  std::map<const Value*, Polynomial> known = {{&x, {{kX, 1}}}};
  std::optional<ScalarOp> function;
  Polynomial argument;
  for (const Node* node : nodes) {
    const Value* result = node->output();
    const bool keeps_bits =
        result->dtype() == x.dtype() || result->dtype() == x.dtype().arithmetic();
    if (!node->op->scalar_op() || !keeps_bits || result->shape() != x.shape()) return std::nullopt;
    std::vector<Polynomial> operands;
    for (const Value* input : node->inputs) {
      if (input->is_constant() && input->shape().numel() == 1)
        known[input] = {{kOne, input->data.at(0).as<double>()}};
      if (!known.contains(input)) return std::nullopt;
      operands.push_back(known.at(input));
    }
    const ScalarOp op = *node->op->scalar_op();
    if (op == ScalarOp::kCast) {
      known[result] = operands[0];
    } else if (op == ScalarOp::kAdd || op == ScalarOp::kMul) {
      known[result] = op == ScalarOp::kAdd ? sum_of(operands[0], operands[1])
                                           : product_of(operands[0], operands[1]);
    } else if (!function &&
               (op == ScalarOp::kTanh ||
                (op == ScalarOp::kMax && std::ranges::any_of(operands, is_positive_zero)))) {
      function = op;
      argument = is_positive_zero(operands[0]) ? operands.back() : operands[0];
      known[result] = {{kF, 1}};
    } else {
      return std::nullopt;
    }
  }
  const Polynomial& whole = known.at(nodes.back()->output());
  if (function == ScalarOp::kMax && argument == Polynomial{{kX, 1}} && whole == Polynomial{{kF, 1}})
    return Activation::kRelu;
  if (function == ScalarOp::kTanh && whole == Polynomial{{kX, 0.5}, {{1, 1}, 0.5}} &&
      is_near(argument, {{kX, kGeluLinear}, {{3, 0}, kGeluCubic}}, x.dtype()))
    return Activation::kGeluTanh;
  return std::nullopt;
}

}  // namespace plait::common
