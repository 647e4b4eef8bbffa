// Softmax and the norms. All are composites, which fusion makes into one kernel each.
#include "plait/ops/definition.h"

namespace plait::ops {
namespace {

constexpr auto kFloats = DTypes::kFloats;

OpDef along_axis(std::string name, std::string doc) {
  return OpDef(std::move(name), std::move(doc))
      .operand("x", kFloats)
      .attribute("axis", AttributeKind::kInt)
      .infer([](Call& call) {
        const Shape normalized = call.shape(0).slice(call.axis(), call.rank(0));
        for (size_t i = 1; i < call.count(); ++i)
          call.require_broadcasts_to(call.shape(i), normalized);
        return TensorType{call.common_dtype(), call.shape(0)};
      });
}

Tensor apply_along_axis(const OpDef& op, Operands operands, int64_t axis,
                        Attributes attributes = {}) {
  if (const Operand x = operands.front(); x.rank() == 0) {  // It counts as a row of one.
    operands.front() = {flatten(x), x.location()};
    return reshape(apply_along_axis(op, std::move(operands), axis, std::move(attributes)), {});
  }
  attributes.set("axis", normalize_axis(op.function_name(), axis, operands.front()));
  return apply_op(op, promote(op.function_name(), std::move(operands), Promotion::kFloat),
                  std::move(attributes));
}

Tensor standardize(const Tensor& x, const Ints& axes, double eps) {
  const Tensor centred = x - mean(x, axes, true);
  return centred * rsqrt(mean(square(centred), axes, true) + eps);
}

Ints trailing_axes(const Application& in) {
  return Ints::range(in.get<int64_t>("axis"), in[0].rank());
}

// Applies the weight and the bias, where there are any.
Tensor scale_and_shift(Tensor x, const Application& in) {
  if (in.operands.size() > 1) x = x * broadcast_to(in[1], x.shape());
  return in.operands.size() > 2 ? x + broadcast_to(in[2], x.shape()) : x;
}

TensorType infer_per_channel(Call& call) {
  call.check(call.rank(0) >= 2, "x needs a batch axis and a channel axis");
  for (size_t i = 1; i < call.count(); ++i) {
    call.check(call.rank(i) == 1, "every operand but x must have one axis");
    call.require_equal(call.shape(i)[0], call.shape(0)[1], "the numbers of channels differ");
  }
  return {call.common_dtype(), call.shape(0)};
}

// `values`, shaped to broadcast along the channel axis of `x`.
Tensor per_channel(const Tensor& values, const Tensor& x) {
  return reshape(values, Shape::filled(x.rank() - 1, 1).with(0, x.shape()[1]));
}

}  // namespace

static const OpDef& softmax_op =
    define(along_axis("Softmax", "`exp(x)`, scaled to sum to 1 along `axis`.")
               .decompose(widened([](const Application& in) {
                 const auto axis = in.get<int64_t>("axis");
                 const Tensor powers = exp(in[0] - max(in[0], axis, true));
                 return powers * reciprocal(sum(powers, axis, true));
               })));

static const OpDef& log_softmax_op =
    define(along_axis("LogSoftmax", "`log(softmax(x, axis))`, without underflow.")
               .decompose(widened([](const Application& in) {
                 const auto axis = in.get<int64_t>("axis");
                 const Tensor shifted = in[0] - max(in[0], axis, true);
                 // One maximum's term, which is 1, is left out of the sum, so that a result near 0
                 // keeps its digits.
                 const Tensor is_maximum = shifted == 0;
                 const Tensor ties = sum(cast(is_maximum, shifted.dtype()), axis, true) - 1;
                 return shifted - log1p(sum(where(is_maximum, 0, exp(shifted)), axis, true) + ties);
               })));

Tensor softmax(const Operand& x, int64_t axis) { return apply_along_axis(softmax_op, {x}, axis); }
Tensor log_softmax(const Operand& x, int64_t axis) {
  return apply_along_axis(log_softmax_op, {x}, axis);
}

static const Function& softmax_function =
    expose("softmax", softmax, softmax_op.doc(), {"x", {"axis", int64_t{-1}}});
static const Function& log_softmax_function =
    expose("log_softmax", log_softmax, log_softmax_op.doc(), {"x", {"axis", int64_t{-1}}});

static const OpDef& layer_norm_op = define(
    along_axis(
        "LayerNorm",
        "`(x - mean) / sqrt(variance + eps) * weight + bias`, over `axis` and all later axes.")
        .operand("weight", kFloats, kOptional)
        .operand("bias", kFloats, kOptional)
        .attribute("eps", 1e-5)
        .decompose(widened([](const Application& in) {
          return scale_and_shift(standardize(in[0], trailing_axes(in), in.get<double>("eps")), in);
        })));

Tensor layer_norm(const Operand& x, const OptionalOperand& weight, const OptionalOperand& bias,
                  double eps, int64_t axis) {
  Operands operands = {x};
  if (weight || bias) operands.push_back(weight.value_or(1));
  if (bias) operands.push_back(*bias);
  return apply_along_axis(layer_norm_op, std::move(operands), axis, {{"eps", eps}});
}

static const Function& layer_norm_function =
    expose("layer_norm", layer_norm, layer_norm_op.doc(),
           {"x", {"weight", kNone}, {"bias", kNone}, {"eps", 1e-5}, {"axis", int64_t{-1}}});

static const OpDef& rms_norm_op = define(
    along_axis("RmsNorm", "`x / sqrt(mean(x * x) + eps) * weight`, over `axis` and all later axes.")
        .operand("weight", kFloats, kOptional)
        .attribute("eps", 1e-5)
        .decompose(widened([](const Application& in) {
          const Tensor power = mean(square(in[0]), trailing_axes(in), true);
          return scale_and_shift(in[0] * rsqrt(power + in.get<double>("eps")), in);
        })));

Tensor rms_norm(const Operand& x, const OptionalOperand& weight, double eps, int64_t axis) {
  return apply_along_axis(rms_norm_op, weight ? Operands{x, *weight} : Operands{x}, axis,
                          {{"eps", eps}});
}

static const Function& rms_norm_function =
    expose("rms_norm", rms_norm, rms_norm_op.doc(),
           {"x", {"weight", kNone}, {"eps", 1e-5}, {"axis", int64_t{-1}}});

static const OpDef& batch_norm_op =
    define(OpDef("BatchNorm",
                 "`(x - mean) / sqrt(variance + eps) * weight + bias`, with given statistics for "
                 "each channel, which is axis 1.")
               .operand("x", kFloats)
               .operand("weight", kFloats)
               .operand("bias", kFloats)
               .operand("mean", kFloats)
               .operand("variance", kFloats)
               .attribute("eps", 1e-5)
               .infer(infer_per_channel)
               .decompose(widened([](const Application& in) {
                 const Tensor& x = in[0];
                 const Tensor scale = in[1] / sqrt(in[4] + in.get<double>("eps"));
                 return x * per_channel(scale, x) + per_channel(in[2] - in[3] * scale, x);
               })));

Tensor batch_norm(const Operand& x, const Operand& weight, const Operand& bias, const Operand& mean,
                  const Operand& variance, double eps) {
  return apply_op(batch_norm_op,
                  promote("batch_norm", {x, weight, bias, mean, variance}, Promotion::kFloat),
                  {{"eps", eps}});
}

static const Function& batch_norm_function =
    expose("batch_norm", batch_norm, batch_norm_op.doc(),
           {"x", "weight", "bias", "mean", "variance", {"eps", 1e-5}});

Tensor batch_norm_inference(const Operand& x, const Operand& scale, const Operand& bias,
                            const Operand& mean, const Operand& variance, double epsilon,
                            double /*momentum*/) {
  return batch_norm(x, scale, bias, mean, variance, epsilon);
}

static const Function& batch_norm_inference_function =
    expose("batch_norm_inference", batch_norm_inference, "`batch_norm`. `momentum` has no effect.",
           {"x", "scale", "bias", "mean", "var", {"epsilon", 1e-5}, {"momentum", 0.9}});

static const OpDef& group_norm_op = define(
    OpDef("GroupNorm",
          "Normalises each of `num_groups` groups of channels (axis 1) in each item of the batch, "
          "then applies each channel's `weight` and `bias`.")
        .operand("x", kFloats)
        .operand("weight", kFloats)
        .operand("bias", kFloats)
        .attribute("groups", AttributeKind::kInt)
        .attribute("eps", 1e-5)
        .infer([](Call& call) {
          TensorType type = infer_per_channel(call);
          const auto groups = call.get<int64_t>("groups");
          call.check(groups >= 1, "there must be at least one group");
          call.require_equal(type.shape[1] % groups, 0,
                             cat("the channels do not divide into ", groups, " groups"));
          return type;
        })
        .decompose(widened([](const Application& in) {
          const Shape& shape = in[0].shape();
          const auto groups = in.get<int64_t>("groups");
          const Shape grouped = {shape[0], groups, shape[1] / groups,
                                 shape.slice(2, shape.rank()).numel()};
          const Shape parameters = {groups, grouped[2], 1};
          const Tensor standard =
              standardize(reshape(in[0], grouped), {2, 3}, in.get<double>("eps"));
          return reshape(standard * reshape(in[1], parameters) + reshape(in[2], parameters), shape);
        })));

Tensor group_norm(const Operand& x, const Operand& weight, const Operand& bias, int64_t num_groups,
                  double eps) {
  return apply_op(group_norm_op, promote("group_norm", {x, weight, bias}, Promotion::kFloat),
                  {{"groups", num_groups}, {"eps", eps}});
}

static const Function& group_norm_function =
    expose("group_norm", group_norm, group_norm_op.doc(),
           {"x", "weight", "bias", "num_groups", {"eps", 1e-5}});

}  // namespace plait::ops
