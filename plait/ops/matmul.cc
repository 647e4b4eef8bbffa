// Matrix products.
#include <algorithm>

#include "plait/graph/element.h"
#include "plait/graph/tiling.h"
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

// A leading axis along which `w` does not change only makes more rows.
std::optional<Tiling> product_tiling(const Node& node) {
  // Plain loops are as good for a single column or term, and better for matrices of a few elements.
  constexpr int64_t kTiny = 4;
  const Shape &x = node.inputs[0]->shape(), &w = node.inputs[1]->shape();
  const Shape& shape = node.output()->shape();
  if (w.back() == 1 || x.back() == 1 ||
      (provably_at_most(w.back(), kTiny) && provably_at_most(x.back(), kTiny)))
    return std::nullopt;
  const Index result = index_over(shape, "r"), depth = index_over({x.back()}, "k");
  const auto batch = [&](const Shape& own) {
    return broadcast_index(batch_of(result), batch_of(own), batch_of(shape));
  };
  Contraction product{.depth = depth,
                      .column = result.back(),
                      .result = result,
                      .left = batch(x).append({rows_of(result), depth[0]}),
                      .right = batch(w).append({depth[0], result.back()})};
  for (const Dim& variable : result.slice(0, result.rank() - 1)) {
    const auto holds = [&](const Dim& dim) { return dim.contains(variable); };
    (std::ranges::any_of(product.right, holds) ? product.batch : product.rows).push_back(variable);
  }
  return Tiling{product};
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
               .element(product_element, Cost::kReduction)
               .tiles(product_tiling));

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

}  // namespace plait::ops
