// Elementwise ops that look at a float's bits, or that must take care near the ends of its range.
#include <limits>
#include <numbers>

#include "plait/graph/element.h"
#include "plait/ops/definition.h"

namespace plait::ops {
namespace {

using loops::Register;

constexpr auto kFloat = Promotion::kFloat;

// The floats of one dtype, as signed integers of the same width.
class Bits {
 public:
  explicit Bits(Element& e)
      : out_(e.emitter()),
        float_(e.dtype()),
        integer_(*DType::from_name(cat('i', float_.bits()))) {}

  Register of(Register value) { return out_.bitcast(out_.cast(value, float_), integer_); }
  Register to_float(Register bits) {
    return out_.cast(out_.bitcast(bits, float_), float_.arithmetic());
  }
  Register magnitude(Register bits) { return masked(bits, Scalar::highest(integer_)); }
  Register sign(Register bits) { return masked(bits, Scalar::lowest(integer_)); }

 private:
  Register masked(Register bits, const Scalar& mask) {
    return out_.apply(ScalarOp::kAnd, {bits, out_.constant(mask, bits)});
  }

  loops::Emitter& out_;
  DType float_, integer_;
};

Register copysign_element(Element& e) {
  Bits bits(e);
  return bits.to_float(e.emitter().apply(
      ScalarOp::kOr,
      {bits.magnitude(bits.of(e.load_broadcast(0))), bits.sign(bits.of(e.load_broadcast(1)))}));
}

// It compares bits, so that a device which takes subnormals for zero still steps through them.
Register nextafter_element(Element& e) {
  loops::Emitter& out = e.emitter();
  Bits bits(e);
  const Register x = e.load_broadcast(0);
  const Register y = e.load_broadcast(1);
  const Register from = bits.of(x);
  const Register to = bits.of(y);
  const Register zero = out.constant(0, from);
  const Register one = out.constant(1, from);
  const auto is_zero = [&](Register value) { return out.apply(ScalarOp::kEqual, {value, zero}); };
  const Register same_sign = is_zero(bits.sign(out.apply(ScalarOp::kXor, {from, to})));
  const Register outwards = out.apply(
      ScalarOp::kAnd,
      {same_sign, out.apply(ScalarOp::kLess, {bits.magnitude(from), bits.magnitude(to)})});
  const Register stepped = out.select(outwards, out.apply(ScalarOp::kAdd, {from, one}),
                                      out.apply(ScalarOp::kSub, {from, one}));
  const Register off_zero =
      out.select(is_zero(bits.magnitude(to)), to, out.apply(ScalarOp::kOr, {bits.sign(to), one}));
  const Register next = out.select(out.apply(ScalarOp::kEqual, {from, to}), to,
                                   out.select(is_zero(bits.magnitude(from)), off_zero, stepped));
  const auto or_nan = [&](Register operand, Register result) {
    return out.select(out.apply(ScalarOp::kNotEqual, {operand, operand}), operand, result);
  };
  return or_nan(x, or_nan(y, bits.to_float(next)));
}

// Scaling by a power of two is exact, and keeps the squares in range.
Tensor hypotenuse(const Application& in) {
  const bool wide = in[0].dtype() == DType::kFloat64;
  const double limit = wide ? 0x1p500 : 0x1p50;
  const double factor = wide ? 0x1p600 : 0x1p90;
  const Tensor longer = maximum(abs(in[0]), abs(in[1]));
  const auto by_size = [&](double if_large) {
    const Tensor one = Operand(1).to_tensor(longer.dtype());
    return where(longer > limit, if_large, where(longer < 1 / limit, 1 / if_large, one));
  };
  const Tensor scale = by_size(1 / factor);
  const Tensor length = sqrt(square(in[0] * scale) + square(in[1] * scale)) * by_size(factor);
  return where(isinf(in[0]) | isinf(in[1]), std::numeric_limits<double>::infinity(), length);
}

}  // namespace

PLAIT_BINARY_OP(copysign, kFloat,
                binary_op("Copysign", "The magnitude of `x` with the sign of `y`.", DTypes::kFloats)
                    .element(copysign_element, Cost::kCheap));
PLAIT_BINARY_OP(nextafter, kFloat,
                binary_op("Nextafter", "The float next to `x` on the way to `y`.", DTypes::kFloats)
                    .infer([](Call& call) {
                      if (call.common_dtype().is_packed())
                        call.fail(ErrorKind::kType, "the dtype must not be packed");
                      return TensorType{call.dtype(0), call.broadcast_operands()};
                    })
                    .element(nextafter_element, Cost::kCheap));
PLAIT_UNARY_OP(signbit, kFloat,
               unary_op("Signbit", "Whether the sign of `x` is set, as for -0.", DTypes::kFloats)
                   .infer([](Call& call) { return TensorType{DType::kBool, call.shape(0)}; })
                   .without_twin()
                   .decompose([](const Application& in) { return copysign(1, in[0]) < 0; }));
PLAIT_BINARY_OP(hypot, kFloat,
                binary_op("Hypot", "`sqrt(x * x + y * y)`, without overflow.", DTypes::kFloats)
                    .decompose(widened(hypotenuse)));
PLAIT_BINARY_OP(logaddexp, kFloat,
                binary_op("Logaddexp", "`log(exp(x) + exp(y))`, without overflow.", DTypes::kFloats)
                    .decompose(widened([](const Application& in) {
                      // The difference of two equal infinities is NaN.
                      return where(in[0] == in[1], in[0] + std::numbers::ln2,
                                   maximum(in[0], in[1]) + log1p(exp(-abs(in[0] - in[1]))));
                    })));

}  // namespace plait::ops
