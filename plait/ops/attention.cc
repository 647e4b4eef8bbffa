// Scaled dot-product attention.
#include <limits>

#include "plait/graph/element.h"
#include "plait/graph/tiling.h"
#include "plait/ops/definition.h"

namespace plait::ops {
namespace {

using loops::Register;

constexpr double kNever = -std::numeric_limits<double>::infinity();

Shape batch_of(const Shape& shape) { return shape.slice(0, shape.rank() - 2); }
const Dim& length_of(const Shape& shape) { return shape[shape.size() - 2]; }

double cap_of(const Attributes& attributes) {
  return attributes.find("cap") != nullptr ? attributes.get<double>("cap") : 0;
}

TensorType infer_attention(Call& call) {
  call.check(call.rank(0) >= 2 && call.rank(1) >= 2 && call.rank(2) >= 2,
             "query, key and value need at least two axes");
  const DType dtype = call.common_dtype(0, 3);
  const Shape &query = call.shape(0), &key = call.shape(1), &value = call.shape(2);
  call.require_equal(query.back(), key.back(), "the features of query and key differ");
  const Shape batch = call.broadcast(batch_of(query), batch_of(key));
  if (call.count() > 3 && !call.dtype(3).is_bool() && call.dtype(3) != dtype)
    call.fail(ErrorKind::kType, "the mask must be bool or of the query's dtype");
  for (size_t mask = 3; mask < call.count(); ++mask)
    call.require_broadcasts_to(call.shape(mask), batch.append({length_of(query), length_of(key)}));
  call.require_equal(length_of(key), length_of(value), "the lengths of key and value differ");
  return {dtype, call.broadcast(batch, batch_of(value)).append({length_of(query), value.back()})};
}

Tensor attend(const Application& in) {
  Tensor scale = Operand(in.get<double>("scale")).to_tensor(in[0].dtype());
  if (in.get<bool>("over_root_features"))
    scale = scale / sqrt(Operand(in[0].shape().back()).to_tensor(in[0].dtype()));
  Tensor scores = matmul(in[0], matrix_transpose(in[1])) * scale;
  if (const double cap = cap_of(in.attributes); cap != 0) scores = tanh(scores) * cap;
  if (in.operands.size() > 4) scores = where(broadcast_to(in[4], scores.shape()), scores, 0);
  if (in.operands.size() > 3) {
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

// An element of query, key or value, at the wanted element's leading axes.
Register load_matrix(Element& e, size_t operand, const Dim& row, const Dim& column) {
  const Index batch = broadcast_index(batch_of(e.index()), batch_of(e.shape(operand)),
                                      batch_of(e.node().output()->shape()));
  return e.load(operand, batch.append({row, column}));
}

Register masked_score(Element& e, const Dim& key, Register scale) {
  loops::Emitter& out = e.emitter();
  const Dim& query = length_of(e.index());
  Register score = e.reduce(ScalarOp::kAdd, scale.dtype, {e.shape(0).back()}, [&](const Index& at) {
    return out.apply(ScalarOp::kMul,
                     {load_matrix(e, 0, query, at[0]), load_matrix(e, 1, key, at[0])});
  });
  score = out.apply(ScalarOp::kMul, {score, scale});
  if (const double cap = cap_of(e.node().attributes); cap != 0) {
    score =
        out.apply(ScalarOp::kMul, {out.apply(ScalarOp::kTanh, {score}), out.constant(cap, score)});
  }
  const auto load_mask = [&](size_t operand) {
    const int last = e.index().rank() - 1;
    const Shape scores = e.node().output()->shape().with(last, length_of(e.shape(1)));
    return e.load(operand, broadcast_index(e.index().with(last, key), e.shape(operand), scores));
  };
  if (e.count() > 4) score = out.select(load_mask(4), score, out.constant(0, score));
  const Register never = out.constant(kNever, score);
  if (e.count() > 3) {
    const Register mask = load_mask(3);
    score = mask.dtype.is_bool() ? out.select(mask, score, never)
                                 : out.apply(ScalarOp::kAdd, {score, mask});
  }
  if (!e.get<bool>("causal")) return score;
  return out.select(out.apply(ScalarOp::kLess, {out.index(query), out.index(key)}), never, score);
}

// One pass over the keys, which scales its sums down whenever the peak rises. Each operand is then
// read in one place, as the template reads it, which lets fusion make a hook of what computes it.
Register attention_element(Element& e) {
  loops::Emitter& out = e.emitter();
  const DType dtype = e.dtype().arithmetic();
  Register scale = out.constant(e.get<double>("scale"), dtype);
  if (e.get<bool>("over_root_features")) {
    const Register features = out.cast(out.index(e.shape(0).back()), dtype);
    scale = out.apply(ScalarOp::kDiv, {scale, out.apply(ScalarOp::kSqrt, {features})});
  }
  const Dim& keys = length_of(e.shape(1));
  const Register zero = out.constant(0, dtype);
  // The lowest finite number, since -inf less -inf would be NaN.
  const Register peak =
      out.local(out.constant(dtype == DType::kFloat32 ? -double{std::numeric_limits<float>::max()}
                                                      : -std::numeric_limits<double>::max(),
                             dtype));
  const Register total = out.local(zero), sum = out.local(zero);
  e.loop({keys}, [&](const Index& key) {
    const Register score = masked_score(e, key[0], scale), before = out.read(peak);
    const Register after = out.apply(ScalarOp::kMax, {before, score});
    const auto below_peak = [&](Register x) {
      return out.apply(ScalarOp::kExp, {out.apply(ScalarOp::kSub, {x, after})});
    };
    const Register decay = below_peak(before), weight = below_peak(score);
    const Register term =
        out.apply(ScalarOp::kMul, {weight, load_matrix(e, 2, key[0], e.index().back())});
    out.assign(total, out.apply(ScalarOp::kMulAdd, {out.read(total), decay, weight}));
    out.assign(sum, out.apply(ScalarOp::kMulAdd, {out.read(sum), decay, term}));
    out.assign(peak, after);
  });
  return out.select(out.within(0, keys),
                    out.apply(ScalarOp::kDiv, {out.read(sum), out.read(total)}), zero);
}

std::optional<Tiling> attention_tiling(const Node& node) {
  return Tiling{Attending{node.attributes.get<double>("scale"),
                          node.attributes.get<bool>("over_root_features"),
                          node.attributes.get<bool>("causal"), cap_of(node.attributes)}};
}

OpDef attention_like(std::string name, std::string doc) {
  return OpDef(std::move(name), std::move(doc))
      .operand("query", DTypes::kFloats)
      .operand("key", DTypes::kFloats)
      .operand("value", DTypes::kFloats)
      .operand("mask", DTypes::kAny, kOptional)
      .attribute("scale", 1.0)
      .attribute("over_root_features", true)
      .attribute("causal", false)
      .infer(infer_attention)
      .element(attention_element, Cost::kReduction)
      .tiles(attention_tiling)
      .decompose(widened(attend));
}

Dim heads_of(const Operand& x) { return x.rank() < 3 ? Dim(1) : x.shape()[x.rank() - 3]; }

// How many heads of key and value there are, if each serves several of the query's but not all.
std::optional<int64_t> count_groups(const Operands& operands) {
  const Dim heads = heads_of(operands[0]);
  for (const Dim& own : {heads_of(operands[1]), heads_of(operands[2])}) {
    if (heads.is_static() && own.is_static() && own > 1 && own < heads && heads % own == 0)
      return own.value();
  }
  return std::nullopt;
}

// Makes two axes of the heads, the group and the place within it, which then broadcast. These are
// aliases, so that an eager call copies no cache.
void split_heads(Operands& operands, int64_t groups) {
  const Dim heads = heads_of(operands[0]);
  for (size_t i = 0; i < operands.size(); ++i) {
    Operand& x = operands[i];
    if (x.rank() < 3) continue;
    const Dim own = heads_of(x);
    if (own == 1 || (own == groups && i < 3)) {
      x = unsqueeze_(x, -3);
      continue;
    }
    if (own.is_static() && own != heads)
      refuse(ErrorKind::kValue, "attention", cat("its heads do not fit the query's ", heads), x);
    const int axis = x.rank() - 3;
    const Shape shape = x.shape();
    if (own != heads) x = broadcast_to(x, shape.with(axis, heads));
    x = reshape_(x, shape.slice(0, axis)
                        .append({groups, heads / groups})
                        .append(shape.slice(axis + 1, shape.rank())));
  }
}

}  // namespace

static const OpDef& attention_op = define(attention_like(
    "Attention",
    "`softmax(query @ key.T * scale + mask) @ value`, on [..., length, features]. A "
    "`bool` mask is true where attention is allowed. `scale` defaults to 1 / "
    "sqrt(features). With `causal`, query i sees keys 0 to i. A query that may see no "
    "key gives NaN. Leading axes broadcast. Along the axis before the length, `key` "
    "and `value` may also have a static number of heads that divides the query's: "
    "each then serves a group of neighbouring heads."));

// An op of its own, so that a device which claims `Attention` need know of nothing more.
static const OpDef& adjusted_attention_op =
    define(attention_like("AdjustedAttention",
                          "`Attention` whose scaled products become `tanh(product) * cap` unless "
                          "`cap` is 0, and then 0 where `kept` is false, before the mask applies.")
               .operand("kept", DTypes::kBools, kOptional)
               .attribute("cap", 0.0)
               .internal()
               .fuses());

Tensor attention(const Operand& query, const Operand& key, const Operand& value,
                 const OptionalOperand& mask, std::optional<double> scale, bool causal) {
  const CallSite site(query);
  Operands operands = promote("attention", {query, key, value}, Promotion::kFloat);
  if (mask)
    operands.push_back(mask->dtype().is_float() ? with_dtype(*mask, operands[0].dtype()) : *mask);
  const std::optional<int64_t> groups = count_groups(operands);
  if (groups) split_heads(operands, *groups);
  const Tensor result =
      apply_op(attention_op, operands,
               {{"scale", scale.value_or(1)}, {"over_root_features", !scale}, {"causal", causal}});
  if (!groups) return result;
  const Shape& shape = result.shape();
  return reshape(
      result,
      shape.slice(0, shape.rank() - 4).append({heads_of(query), length_of(shape), shape.back()}));
}

static const Function& attention_function =
    expose("attention", attention, attention_op.doc(),
           {"query", "key", "value", {"mask", kNone}, {"scale", kNone}, {"causal", false}});

}  // namespace plait::ops
