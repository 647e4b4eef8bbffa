// Matrix products, and attention.
#include <limits>

#include "plait/graph/element.h"
#include "plait/ops/definition.h"

namespace plait::ops {
namespace {

Shape batch_of(const Shape& shape) { return shape.slice(0, shape.rank() - 2); }
const Dim& rows_of(const Shape& shape) { return shape[shape.size() - 2]; }

Shape product_shape(Call& call, const Shape& x, const Shape& w, std::string_view problem) {
  call.require_equal(x.back(), rows_of(w), problem);
  return call.broadcast(batch_of(x), batch_of(w)).append({rows_of(x), w.back()});
}

loops::Register product_element(Element& e) {
  const Index& index = e.index();
  const auto batch = [&](size_t operand) {
    return broadcast_index(batch_of(index), batch_of(e.shape(operand)),
                           batch_of(e.node().output()->shape()));
  };
  return e.reduce(ScalarOp::kAdd, e.dtype().arithmetic(), {e.shape(0).back()},
                  [&](const Index& inner) {
                    return e.emitter().apply(
                        ScalarOp::kMul, {e.load(0, batch(0).append({rows_of(index), inner[0]})),
                                         e.load(1, batch(1).append({inner[0], index.back()}))});
                  });
}

Ints swapping_last_two(int rank) {
  Ints permutation = Ints::range(0, rank);
  std::swap(permutation[rank - 2], permutation[rank - 1]);
  return permutation;
}

TensorType infer_attention(Call& call) {
  call.check(call.rank(0) >= 2 && call.rank(1) >= 2 && call.rank(2) >= 2,
             "query, key and value need at least two axes");
  const DType dtype = call.common_dtype(0, 3);
  const Shape scores =
      product_shape(call, call.shape(0), call.shape(1).select(swapping_last_two(call.rank(1))),
                    "the features of query and key differ");
  if (call.count() == 4) {
    if (!call.dtype(3).is_bool() && call.dtype(3) != dtype)
      call.fail(ErrorKind::kType, "the mask must be bool or of the query's dtype");
    call.require_broadcasts_to(call.shape(3), scores);
  }
  return {dtype, product_shape(call, scores, call.shape(2), "the lengths of key and value differ")};
}

Tensor attend(const Application& in) {
  constexpr double kNever = -std::numeric_limits<double>::infinity();
  Tensor scale = Operand(in.get<double>("scale")).to_tensor(in[0].dtype());
  if (in.get<bool>("over_root_features"))
    scale = scale / sqrt(Operand(in[0].shape().back()).to_tensor(in[0].dtype()));
  Tensor scores = matmul(in[0], matrix_transpose(in[1])) * scale;
  if (in.operands.size() == 4) {
    const Tensor mask = broadcast_to(in[3], scores.shape());
    scores = mask.dtype().is_bool() ? where(mask, scores, kNever) : scores + mask;
  }
  if (in.get<bool>("causal")) {
    const Shape shape = scores.shape();
    scores = where(positions(shape, shape.rank() - 1) <= positions(shape, shape.rank() - 2), scores,
                   kNever);
  }
  return matmul(softmax(scores), in[2]);
}

}  // namespace

static const OpDef& matmul_op =
    define(OpDef("MatMul",
                 "The matrix product over the last two axes, as in NumPy: leading axes broadcast, "
                 "and a vector counts as one row of `x` or one column of `w`.")
               .called("matmul")
               .operand("x", DTypes::kNumbers)
               .operand("w", DTypes::kNumbers)
               .infer([](Call& call) {
                 call.check(call.rank(0) >= 2 && call.rank(1) >= 2, "an operand has too few axes");
                 return TensorType{
                     call.common_dtype(),
                     product_shape(call, call.shape(0), call.shape(1), "the inner sizes differ")};
               })
               .element(product_element, Cost::kReduction));

Tensor matmul(const Operand& x, const Operand& w) {
  const CallSite site(x);
  Operands operands = promote("matmul", {x, w}, Promotion::kCommon);
  Ints added;
  if (x.rank() == 1) {
    operands[0] = unsqueeze(operands[0], 0);
    added.push_back(-2);
  }
  if (w.rank() == 1) {
    operands[1] = unsqueeze(operands[1], 1);
    added.push_back(-1);
  }
  const Tensor product = apply_op(matmul_op, operands);
  return added.empty() ? product : squeeze(product, added);
}

// A wider result keeps what the operands' dtype would round away or wrap.
static Tensor matmul_as(const Operand& x, const Operand& w, std::optional<DType> output_type) {
  if (!output_type) return matmul(x, w);
  const CallSite site(x);
  const DType common = promoted_dtype("matmul", {x, w}, Promotion::kCommon);
  const DType wide = plait::promote(common, *output_type).value_or(common);
  return Operand(matmul(with_dtype(x, wide), with_dtype(w, wide))).to_tensor(*output_type);
}

static const Function& matmul_function =
    expose("matmul", matmul_as, matmul_op.doc(),
           {Parameter("x").also("lhs"), Parameter("w").also("rhs"), {"output_type", kNone}});

static const OpDef& attention_op =
    define(OpDef("Attention",
                 "`softmax(query @ key.T * scale + mask) @ value`, on [..., length, features]. A "
                 "`bool` mask is true where attention is allowed. `scale` defaults to 1 / "
                 "sqrt(features). With `causal`, query i sees keys 0 to i. A query that may see no "
                 "key gives NaN.")
               .operand("query", DTypes::kFloats)
               .operand("key", DTypes::kFloats)
               .operand("value", DTypes::kFloats)
               .operand("mask", DTypes::kAny, kOptional)
               .attribute("scale", 1.0)
               .attribute("over_root_features", true)
               .attribute("causal", false)
               .infer(infer_attention)
               .decompose(widened(attend)));

Tensor attention(const Operand& query, const Operand& key, const Operand& value,
                 const OptionalOperand& mask, std::optional<double> scale, bool causal) {
  Operands operands = promote("attention", {query, key, value}, Promotion::kFloat);
  if (mask)
    operands.push_back(mask->dtype().is_float() ? with_dtype(*mask, operands[0].dtype()) : *mask);
  return apply_op(
      attention_op, operands,
      {{"scale", scale.value_or(1)}, {"over_root_features", !scale}, {"causal", causal}});
}

static const Function& attention_function =
    expose("attention", attention, attention_op.doc(),
           {"query", "key", "value", {"mask", kNone}, {"scale", kNone}, {"causal", false}});

}  // namespace plait::ops
