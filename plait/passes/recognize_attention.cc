// Every node is copied. Where one ends an attention, the op stands in for it, and the scores and
// the masks as they were written are left for dead code removal.
#include <algorithm>
#include <cmath>
#include <unordered_map>
#include <utility>

#include "plait/graph/op.h"
#include "plait/graph/rewriter.h"
#include "plait/ops/ops.h"
#include "plait/passes/attention_match.h"
#include "plait/passes/passes.h"
#include "plait/passes/versions.h"

namespace plait::passes {
namespace attention {
namespace {

using Kind = Adjustment::Kind;

// Whether the nodes can all run where the last does.
bool can_move(const Match& match, const Node& last, const Graph& graph, const Versions& versions) {
  bool reads_overwritten = false;
  for (const Node* node : match.nodes) {
    if (node->sequence != last.sequence || node->device != last.device) return false;
    for (const Value* input : node->inputs) reads_overwritten |= versions.is_overwritten(input);
  }
  // A read that moved past a write might force a copy.
  const auto nodes = graph.nodes().begin();
  return !reads_overwritten || std::all_of(nodes + match.product->id, nodes + last.id,
                                           [](const Node& node) { return ties_of(node).empty(); });
}

// Two layers with a softmax between them do better with their weights packed once.
bool has_only_weights(const Match& match, const Node& last) {
  return match.product->inputs[1]->is_constant() && last.inputs[1]->is_constant();
}

// The node that makes `value`, if that only rearranges or converts its operand.
const Node* view_making(const Value* value) {
  const Node* node = value->producer;
  return node != nullptr && (node->op->view_map() || node->is("Cast")) ? node : nullptr;
}

// Whether `value` is views that repeat each head, which is the last leading axis, `count` times in
// a row.
bool repeats_heads(const Value* value, const Dim& count) {
  const int axis = value->shape().rank() - 3;
  const Dim distinct = value->shape()[axis] / count;
  if (distinct * count != value->shape()[axis]) return false;
  const Dim repeat = Dim::index("repeat", count);
  Index index = index_over(value->shape().with(axis, distinct), "head");
  index[axis] = index[axis] * count + repeat;
  for (const Node* node = view_making(value); node != nullptr;
       node = view_making(node->inputs[0])) {
    if (!node->op->view_map()) continue;
    index = node->op->view_map()(
        {index, node->inputs[0]->shape(), node->output()->shape(), node->attributes});
  }
  return std::ranges::none_of(index, [&](const Dim& dim) { return dim.contains(repeat); });
}

// How many queries' heads share each head of keys and values, by way of a broadcast.
Dim group_size(const Value* key, const Value* value, const Shape& batch) {
  const auto has_all_heads = [&](const Value* x) {
    return batch_of(x->shape()).back() == batch.back();
  };
  if (batch.empty() || !has_all_heads(key) || !has_all_heads(value)) return 1;
  for (const Node* node = view_making(key); node != nullptr; node = view_making(node->inputs[0])) {
    if (!node->is("BroadcastTo")) continue;
    for (const Dim& count : node->output()->shape()) {
      if (count != 0 && count != 1 && repeats_heads(key, count) && repeats_heads(value, count))
        return count;
    }
  }
  return 1;
}

class Builder {
 public:
  Builder(Rewriter& rewriter, const std::unordered_set<const Node*>& pinned, const Match& match,
          const Node& last)
      : rewriter_(rewriter), pinned_(pinned), match_(match), last_(last) {}

  // What stands for the result of the last node.
  std::optional<Tensor> build() {
    take_operands();
    std::vector<Adjustment> adjustments = match_.adjustments;
    for (Adjustment& each : adjustments) {
      if (!take_factor(each)) return std::nullopt;
      for (const Value** x : {&each.operand, &each.fill}) {
        if (*x != nullptr) *x = in_batch(rewriter_[*x], each.batch).value();
      }
    }
    const TensorType& scores = match_.softmax->output()->type;
    const std::optional<Masking> masking = translate_masks(
        adjustments, {scores.dtype, batch_.append(matrix_of(scores.shape))}, pinned_);
    const auto is_normal = [](double x) { return std::isnormal(static_cast<float>(x)); };
    if (!masking || !is_normal(scale_) || !is_normal(cap_.value_or(1))) return std::nullopt;
    const TensorType& result = last_.output()->type;
    return ops::reshape(Operand(attend(*masking)).to_tensor(result.dtype), result.shape);
  }

 private:
  Tensor in_batch(const Tensor& x, const Shape& from) const {
    return rebatch(rebatch(x, from, heads_), heads_, batch_);
  }

  void take_operands() {
    // Where the leading axes are merged and split on the way, the masks follow the split form.
    const Shape first = batch_of(match_.product->output()->shape());
    heads_ = first;
    for (const Node* node : match_.nodes) {
      const Shape batch = batch_of(node->output()->shape());
      if (batch.rank() > heads_.rank()) heads_ = batch;
    }
    batch_ = heads_;
    query_ = rebatch(unscaled(match_.product->inputs[0]), first, heads_);
    key_ = rebatch(ops::matrix_transpose(unscaled(match_.product->inputs[1])), first, heads_);
    value_ = rebatch(rewriter_[last_.inputs[1]], batch_of(last_.output()->shape()), heads_);

    const Dim group = group_size(key_.value(), value_.value(), heads_);
    if (group == 1) return;
    batch_ = heads_.with(heads_.rank() - 1, heads_.back() / group).append({group});
    query_ = rebatch(query_, heads_, batch_);
    for (Tensor* x : {&key_, &value_})
      *x = ops::slice(rebatch(*x, heads_, batch_), {0}, {1}, {1}, batch_.rank() - 1);
  }

  // Exporters put half of the scale on the queries, and half on the keys.
  Tensor unscaled(const Value* operand) {
    const Tensor x = rewriter_[operand];
    const Node* node = x.value()->producer;
    if (node == nullptr || pinned_.contains(node) || !(node->is("Mul") || is_division(*node)))
      return x;
    for (size_t side = 0; side < (node->is("Mul") ? 2 : 1); ++side) {
      const Value *inner = node->inputs[side], *factor = node->inputs[1 - side];
      if (factor->shape().numel() != 1 || inner->shape() != x.shape()) continue;
      apply_factor(ops::reshape(Tensor(factor), {}), {},
                   node->is("Mul") ? Kind::kMultiply : Kind::kDivide, number_of(factor));
      return Tensor(inner);
    }
    return x;
  }

  // Factors before a tanh make the scale, and those after it the cap. False if the op has no way.
  bool take_factor(const Adjustment& adjustment) {
    if (adjustment.kind == Kind::kTanh) return !std::exchange(cap_, 1.0).has_value();
    if (!adjustment.scales()) return true;
    const std::optional<double> number = number_of(adjustment.operand);
    apply_factor(rewriter_[adjustment.operand], adjustment.batch, adjustment.kind, number);
    return number || !cap_;
  }

  void apply_factor(const Tensor& factor, const Shape& batch, Kind kind,
                    std::optional<double> number) {
    if (number) {
      (cap_ ? *cap_ : scale_) *= kind == Kind::kDivide ? 1 / *number : *number;
    } else {
      factors_.push_back({kind, factor.value(), nullptr, batch});
    }
  }

  // 16-bit operands are computed on in `float32` anyway, so widen only for other wide operands.
  DType dtype_for(const Masking& masking) const {
    const DType own = promote(query_.dtype(), value_.dtype()).value();
    const DType scores = match_.softmax->output()->dtype();
    const bool adds = masking.mask && masking.mask->dtype().is_float();
    return adds || !factors_.empty() || scores == DType::kFloat64 ? promote(own, scores).value()
                                                                  : own;
  }

  Tensor attend(const Masking& masking) const {
    const DType dtype = dtype_for(masking);
    const auto converted = [&](const Tensor& x) { return Operand(x).to_tensor(dtype); };
    Tensor query = converted(query_);
    const Tensor key = converted(key_), value = converted(value_);
    for (const Adjustment& each : factors_) {
      Tensor factor = converted(Tensor(each.operand));
      if (factor.rank() > 0) factor = in_batch(factor, each.batch);
      query = each.kind == Kind::kDivide ? query / factor : query * factor;
    }
    std::vector<Tensor> operands = {query, key, value};
    if (masking.mask)
      operands.push_back(masking.mask->dtype().is_bool() ? *masking.mask
                                                         : converted(*masking.mask));
    if (masking.kept) operands.push_back(*masking.kept);
    Attributes attributes = {
        {"scale", scale_}, {"over_root_features", false}, {"causal", masking.causal}};
    if (cap_) attributes.set("cap", *cap_);
    const OpDef& op = op_named(cap_ || masking.kept ? "AdjustedAttention" : "Attention");
    Tensor result = record(op, operands, attributes).front();
    // Weights of 0 still pass on a NaN among the values.
    if (match_.zeroes_nan)
      result = ops::where(ops::isnan(result), ops::sum(value * 0, -2, true), result);
    return result;
  }

  Rewriter& rewriter_;
  const std::unordered_set<const Node*>& pinned_;
  const Match& match_;
  const Node& last_;

  // The leading axes of the scores, and those of the op, which has one more if heads are grouped.
  Shape heads_, batch_;
  Tensor query_, key_, value_;
  double scale_ = 1;
  std::optional<double> cap_;
  std::vector<Adjustment> factors_;  // Those that are no constants go on the queries.
};

}  // namespace
}  // namespace attention

GraphPtr recognize_attention(const Graph& graph) {
  const std::vector<int> uses = count_uses(graph);
  const Versions versions(graph);
  std::unordered_map<const Node*, attention::Match> matches;
  for (const Node& node : graph.nodes()) {
    std::optional<attention::Match> match = attention::match(node, uses);
    // The result of one attention may be the scores of the next, but no product serves both.
    if (match && !matches.contains(match->product) && !attention::has_only_weights(*match, node) &&
        attention::can_move(*match, node, graph, versions)) {
      matches.emplace(&node, std::move(*match));
    }
  }
  if (matches.empty()) return std::const_pointer_cast<Graph>(graph.shared_from_this());

  Rewriter rewriter(graph);
  std::unordered_set<const Node*> pinned;
  const GraphPtr recognized = rewriter.run([&](const Node& node) {
    if (const auto found = matches.find(&node); found != matches.end()) {
      const OriginScope origin(Provenance{found->second.softmax->origin, &op_named("Attention"),
                                          node.sequence, node.device});
      const auto result = attention::Builder(rewriter, pinned, found->second, node).build();
      if (result) return rewriter.map(node.output(), *result);
    }
    rewriter.copy(node);
    if (std::ranges::any_of(node.inputs,
                            [&](const Value* x) { return versions.is_overwritten(x); }))
      pinned.insert(&rewriter.graph().nodes().back());
  });
  return simplify(*remove_dead_code(*recognized));
}

}  // namespace plait::passes
