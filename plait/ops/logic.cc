// Comparisons, bitwise and logical ops, and selection.
#include <limits>

#include "plait/ops/definition.h"

namespace plait::ops {
namespace {

constexpr auto kCommon = Promotion::kCommon;
constexpr auto kComparison = Promotion::kComparison;
constexpr double kInfinity = std::numeric_limits<double>::infinity();

TensorType infer_bools(Call& call) {
  call.common_dtype();
  return {DType::kBool, call.broadcast_operands()};
}

OpDef comparison(std::string name, std::string doc) {
  return binary_op(std::move(name), std::move(doc), DTypes::kAny).infer(infer_bools);
}

OpDef float_test(std::string name, std::string doc) {
  return unary_op(std::move(name), std::move(doc), DTypes::kFloats)
      .infer(infer_bools)
      .without_twin();
}

}  // namespace

PLAIT_BINARY_OP(equal, kComparison, comparison("Equal", "`x == y`.").scalar(ScalarOp::kEqual));
PLAIT_BINARY_OP(not_equal, kComparison,
                comparison("NotEqual", "`x != y`.").scalar(ScalarOp::kNotEqual));
PLAIT_BINARY_OP(less, kComparison, comparison("Less", "`x < y`.").scalar(ScalarOp::kLess));
PLAIT_BINARY_OP(less_equal, kComparison,
                comparison("LessEqual", "`x <= y`.").scalar(ScalarOp::kLessEqual));
PLAIT_BINARY_OP(greater, kComparison,
                comparison("Greater", "`x > y`.").decompose([](const Application& in) {
                  return in[1] < in[0];
                }));
PLAIT_BINARY_OP(greater_equal, kComparison,
                comparison("GreaterEqual", "`x >= y`.").decompose([](const Application& in) {
                  return in[1] <= in[0];
                }));

PLAIT_UNARY_OP(isnan, Promotion::kFloat,
               float_test("Isnan", "Whether `x` is NaN.").decompose([](const Application& in) {
                 return in[0] != in[0];
               }));
PLAIT_UNARY_OP(isinf, Promotion::kFloat,
               float_test("Isinf", "Whether `x` is infinite.").decompose([](const Application& in) {
                 return abs(in[0]) == kInfinity;
               }));
PLAIT_UNARY_OP(isfinite, Promotion::kFloat,
               float_test("Isfinite", "Whether `x` is neither infinite nor NaN.")
                   .decompose([](const Application& in) { return abs(in[0]) < kInfinity; }));

PLAIT_BINARY_OP(
    bitwise_and, kCommon,
    binary_op("BitwiseAnd", "`x & y`.", DTypes::kIntegersOrBools).scalar(ScalarOp::kAnd));
PLAIT_BINARY_OP(bitwise_or, kCommon,
                binary_op("BitwiseOr", "`x | y`.", DTypes::kIntegersOrBools).scalar(ScalarOp::kOr));
PLAIT_BINARY_OP(
    bitwise_xor, kCommon,
    binary_op("BitwiseXor", "`x ^ y`.", DTypes::kIntegersOrBools).scalar(ScalarOp::kXor));
PLAIT_UNARY_OP(bitwise_not, kCommon,
               unary_op("BitwiseNot", "`~x`.", DTypes::kIntegersOrBools).scalar(ScalarOp::kNot));
PLAIT_BINARY_OP(shift_left, kCommon,
                binary_op("ShiftLeft", "`x << y`. A count that is negative or too large gives 0.",
                          DTypes::kIntegers)
                    .scalar(ScalarOp::kShiftLeft));
PLAIT_BINARY_OP(
    shift_right, kCommon,
    binary_op("ShiftRight",
              "`x >> y`. A count that is negative or too large gives 0, or -1 for a negative `x`.",
              DTypes::kIntegers)
        .scalar(ScalarOp::kShiftRight));

PLAIT_BINARY_OP(logical_and, Promotion::kBool,
                binary_op("LogicalAnd", "Whether both are nonzero.", DTypes::kBools)
                    .decompose([](const Application& in) { return in[0] & in[1]; }));
PLAIT_BINARY_OP(logical_or, Promotion::kBool,
                binary_op("LogicalOr", "Whether either is nonzero.", DTypes::kBools)
                    .decompose([](const Application& in) { return in[0] | in[1]; }));
PLAIT_BINARY_OP(logical_xor, Promotion::kBool,
                binary_op("LogicalXor", "Whether exactly one is nonzero.", DTypes::kBools)
                    .decompose([](const Application& in) { return in[0] ^ in[1]; }));
PLAIT_UNARY_OP(logical_not, Promotion::kBool,
               unary_op("LogicalNot", "Whether `x` is zero.", DTypes::kBools)
                   .decompose([](const Application& in) { return ~in[0]; }));

static const OpDef& where_op =
    define(OpDef("Where", "`x` where `condition` is nonzero, and `y` elsewhere.")
               .operand("condition", DTypes::kBools)
               .operand("x")
               .operand("y")
               .infer([](Call& call) {
                 return TensorType{call.common_dtype(1), call.broadcast_operands()};
               })
               .scalar(ScalarOp::kSelect)
               .without_twin());

Tensor where(const Operand& condition, const Operand& x, const Operand& y) {
  const Operands choices = promote("where", {x, y}, kCommon);
  return apply_op(where_op, {with_dtype(condition, DType::kBool), choices[0], choices[1]});
}

Tensor where_(const Operand& condition, const Operand& x, const Operand& y) {
  check_writable_result("where_", x, promoted_dtype("where_", {x, y}, kCommon));
  return copy_(x, where(condition, x, y));
}

static const Function& where_twin_function =
    expose("where_", where_, "Writes the result of `where` into `x`, and returns an alias of it.",
           {"condition", "x", "y"});
static const Function& where_function =
    expose("where", where, where_op.doc(), {"condition", "x", "y"});

}  // namespace plait::ops
