// Any chain of selections, sums and factors makes a score of `(kept ? product : 0) + offsets`,
// where `kept` is that no selection filled it, and `offsets` is what the chain makes of zeros.
//
// Products are assumed to be far smaller than `Attending::kVast`, and nothing more.
#include <algorithm>

#include "plait/graph/builder.h"
#include "plait/graph/element.h"
#include "plait/graph/op.h"
#include "plait/graph/tiling.h"
#include "plait/ops/ops.h"
#include "plait/passes/attention_match.h"

namespace plait::passes::attention {
namespace {

using Kind = Adjustment::Kind;

// Whether adding a product leaves the number as it is. A `float64` has 29 bits more.
bool is_absorbing(double number, DType dtype) {
  return number <= -Attending::kVast * (dtype == DType::kFloat64 ? 0x1p29 : 1);
}

bool has_rows(const Shape& shape) { return shape.rank() >= 2 && shape[shape.size() - 2] != 1; }

Tensor with_rank(const Tensor& x, int rank) {
  if (x.rank() == rank) return x;
  return ops::reshape(x, Shape::filled(rank - x.rank(), 1).append(x.shape()));
}

// Computes a mask on the operands of its broadcasts, so that it is no larger than they are.
class Narrower {
 public:
  // With a prover, only the keys up to each query matter.
  Narrower(const std::unordered_set<const Node*>& pinned, Prover* prover)
      : pinned_(pinned), prover_(prover) {}

  Tensor operator()(const Tensor& mask) {
    const Value* value = mask.value();
    const Index index = prover_ ? prover_->index_of(value) : index_over(value->shape(), "mask");
    return with_rank(narrow(value, index), mask.rank());
  }

 private:
  std::optional<double> known(const Value* value, const Index& index) {
    if (prover_ == nullptr) return std::nullopt;
    const Bounds bounds = prover_->bounds(value, index, Keys::kUpToQuery);
    return bounds.low == bounds.high ? std::optional(bounds.low) : std::nullopt;
  }

  // The result broadcasts to the value's shape.
  Tensor narrow(const Value* value, const Index& index) {
    if (!has_rows(value->shape()) || --visits_left_ < 0) return Tensor(value);
    if (const std::optional<double> number = known(value, index))
      return ops::cast(*number, value->dtype());
    const Node* node = value->producer;
    if (node == nullptr || pinned_.contains(node) || node->op->is_internal()) return Tensor(value);
    if (node->op->is_elementwise()) return narrow_elementwise(*node, index);
    if (!node->is("BroadcastTo") && !node->is("Slice") && !reshapes_batch(*node))
      return Tensor(value);

    const Shape& source = node->inputs[0]->shape();
    const Tensor inner = narrow(
        node->inputs[0], node->op->view_map()({index, source, value->shape(), node->attributes}));
    if (node->is("BroadcastTo")) return inner;
    if (node->is("Slice")) return slice(*node, with_rank(inner, source.rank()));
    return rebatch(inner, batch_of(source), batch_of(value->shape()));
  }

  Tensor narrow_elementwise(const Node& node, const Index& index) {
    const auto index_in = [&](const Value* input) {
      return broadcast_index(index, input->shape(), node.output()->shape());
    };
    const auto operand = [&](const Value* input) { return narrow(input, index_in(input)); };
    const std::vector<const Value*>& in = node.inputs;
    if (node.is("Where")) {
      if (const auto truth = known(in[0], index_in(in[0]))) return operand(in[*truth != 0 ? 1 : 2]);
    }
    std::vector<Tensor> operands(in.size());
    std::ranges::transform(in, operands.begin(), operand);
    return record(*node.op, operands, node.attributes).front();
  }

  static Tensor slice(const Node& node, const Tensor& narrowed) {
    Shape whole = node.inputs[0]->shape(), sizes = node.output()->shape();
    Shape starts = node.attributes.get<Shape>("starts");
    Ints steps = node.attributes.get<Ints>("steps");
    for (int axis = 0; axis < whole.rank(); ++axis) {
      if (narrowed.shape()[axis] != 1) continue;
      whole[axis] = sizes[axis] = steps[axis] = 1;
      starts[axis] = 0;
    }
    return record(*node.op, {ops::broadcast_to(narrowed, whole)},
                  {{"starts", starts}, {"sizes", sizes}, {"steps", steps}})
        .front();
  }

  const std::unordered_set<const Node*>& pinned_;
  Prover* prover_;
  int visits_left_ = 128;  // Values that share operands would take exponential time.
};

class Translator {
 public:
  Translator(const TensorType& scores, const std::unordered_set<const Node*>& pinned)
      : dtype_(scores.dtype),
        rank_(scores.shape.rank()),
        pinned_(pinned),
        prover_(scores.shape),
        may_be_causal_(has_rows(scores.shape) && scores.shape.back() != 1) {}

  std::optional<Masking> run(std::span<const Adjustment> adjustments) {
    for (const Adjustment& adjustment : adjustments) {
      if (!apply(adjustment)) return std::nullopt;
    }
    return offsets_ ? masking() : Masking{};
  }

 private:
  Tensor narrowed(const Tensor& mask, bool causal = false) {
    return Narrower(pinned_, causal ? &prover_ : nullptr)(with_rank(mask, rank_));
  }

  Tensor operand(const Value* value) {
    const Tensor x = narrowed(Tensor(value));
    return x.dtype().is_bool() ? x : Operand(x).to_tensor(dtype_);
  }

  // A number is still one after `rebatch`.
  static std::optional<double> number_in(const Value* value) {
    while (value->producer != nullptr && value->producer->op->view_map())
      value = value->producer->inputs[0];
    return number_of(value);
  }

  bool apply(const Adjustment& adjustment) {
    const Kind kind = adjustment.kind;
    if (kind == Kind::kTanh) return !offsets_;
    if (adjustment.scales()) {
      if (offsets_) scale(adjustment);
      return !is_raised_;  // The floor might no longer absorb.
    }
    const Tensor x = operand(adjustment.operand);
    const Operand before = offsets_ ? Operand(*offsets_) : Operand(0.0);
    if (kind == Kind::kKeep || kind == Kind::kHide) {
      const Tensor keeps = kind == Kind::kKeep ? x : ~x;
      kept_ = kept_ ? *kept_ & keeps : keeps;
      only_hides_ &= number_in(adjustment.fill) == -kInfinity;
      offsets_ = ops::where(keeps, before, operand(adjustment.fill));
      return true;
    }
    only_hides_ = false;
    if (kind == Kind::kRaise) {
      is_raised_ = true;
      offsets_ = ops::maximum(before, x);
      return is_absorbing(number_in(adjustment.operand).value_or(0), dtype_);
    }
    offsets_ = kind == Kind::kSubtract ? before - x : offsets_ ? before + x : x;
    return true;
  }

  void scale(const Adjustment& adjustment) {
    const bool divides = adjustment.kind == Kind::kDivide;
    const Tensor x = operand(adjustment.operand);
    offsets_ = divides ? *offsets_ / x : *offsets_ * x;
    only_hides_ &= number_in(adjustment.operand).value_or(0) > 0;
  }

  Bounds bounds(const Tensor& mask, Keys keys) {
    return may_be_causal_ && has_rows(mask.shape()) ? prover_.bounds(mask.value(), keys) : Bounds{};
  }

  Masking masking() {
    const Tensor offsets = with_rank(*offsets_, rank_);
    const Bounds later = bounds(offsets, Keys::kAfterQuery);
    const Bounds seen = later.is_known() ? bounds(offsets, Keys::kUpToQuery) : Bounds{};
    const bool causal = later.is(-kInfinity) || later.high + Attending::kVast < seen.low;
    const bool fills = kept_ && !(causal && bounds(*kept_, Keys::kUpToQuery).is(1));
    if (!fills && causal && seen.is(0)) return {.causal = true};
    if (kept_ && only_hides_) return {.mask = narrowed(*kept_, causal), .causal = causal};
    return {narrowed(offsets, causal),
            fills ? std::optional(narrowed(*kept_, causal)) : std::nullopt, causal};
  }

  DType dtype_;
  int rank_;
  const std::unordered_set<const Node*>& pinned_;
  Prover prover_;
  bool may_be_causal_;

  std::optional<Tensor> offsets_;  // What the scores would be if the products were 0.
  std::optional<Tensor> kept_;
  bool only_hides_ = true;  // The offsets are 0 where a score is kept, and else -inf.
  bool is_raised_ = false;
};

}  // namespace

Tensor rebatch(const Tensor& x, const Shape& from, const Shape& to) {
  Tensor ranked = with_rank(x, from.rank() + 2);
  if (from == to) return ranked;
  // The axes that the two share at either end may stay 1, and so may all those between.
  const auto lead = std::ranges::mismatch(from, to).in1 - from.begin();
  const auto trail =
      std::mismatch(from.rbegin(), from.rend() - lead, to.rbegin(), to.rend() - lead).first -
      from.rbegin();
  const Shape own = ranked.shape();
  const Shape before = own.slice(0, lead), after = own.slice(from.rank() - trail, own.rank());
  Shape middle = to.slice(lead, to.rank() - trail);
  if (own.slice(lead, from.rank() - trail).numel() == 1) {
    middle = Shape::filled(middle.size(), 1);
  } else {
    ranked = ops::broadcast_to(ranked,
                               before.append(from.slice(lead, from.rank() - trail)).append(after));
  }
  return ops::reshape(ranked, before.append(middle).append(after));
}

std::optional<Masking> translate_masks(std::span<const Adjustment> adjustments,
                                       const TensorType& scores,
                                       const std::unordered_set<const Node*>& pinned) {
  return Translator(scores, pinned).run(adjustments);
}

}  // namespace plait::passes::attention
