// Walks back from the product with the values, through the softmax, to the product with the keys.
#include "plait/passes/attention_match.h"

#include <algorithm>

#include "plait/graph/op.h"

namespace plait::passes::attention {
namespace {

using Kind = Adjustment::Kind;

// No model takes more steps than this, and the search recurses.
constexpr size_t kMostNodes = 32;

bool holds(DType wide, DType narrow) {
  return wide.is_float() && narrow.is_float() && promote(wide, narrow) == wide;
}

// What `node` does to its operand at `position`, if that is something that attention can do.
std::optional<Adjustment> adjustment_of(const Node& node, size_t position) {
  const std::vector<const Value*>& in = node.inputs;
  if (node.is("Where") && position > 0)
    return Adjustment{position == 1 ? Kind::kKeep : Kind::kHide, in[0], in[3 - position]};
  if (node.is("MaskedFill") && position == 0) return Adjustment{Kind::kHide, in[1], in[2]};
  if (node.is("Tanh")) return Adjustment{Kind::kTanh, nullptr};
  if (in.size() != 2) return std::nullopt;
  const Value* other = in[1 - position];
  const bool same_for_all_keys = other->shape().empty() || other->shape().back() == 1;
  if (node.is("Mul") && same_for_all_keys) return Adjustment{Kind::kMultiply, other};
  if (is_division(node) && same_for_all_keys && position == 0)
    return Adjustment{Kind::kDivide, other};
  if (node.is("Add")) return Adjustment{Kind::kAdd, other};
  if (node.is("Sub") && position == 0) return Adjustment{Kind::kSubtract, other};
  if (node.is("Maximum")) return Adjustment{Kind::kRaise, other};
  return std::nullopt;
}

class Matcher {
 public:
  explicit Matcher(std::span<const int> uses) : uses_(uses) {}

  std::optional<Match> run(const Node& last) {
    const Value* weights = last.inputs[0];
    // Each set of values that shared the weights would compute them again.
    if (batch_of(weights->shape()) != batch_of(last.output()->shape())) return std::nullopt;
    const Node* softmax = find_softmax(weights, 1, weights->dtype());
    if (softmax == nullptr) return std::nullopt;
    const Value* scores = softmax->inputs[0];
    const Node* shift = producer_of(scores, 1);
    const bool is_shifted = shift != nullptr && subtracts_peak(*shift);
    if (is_shifted) {
      match_.nodes.insert(match_.nodes.end(), {shift, shift->inputs[1]->producer});
      scores = shift->inputs[0];
    }
    if (!find_product(scores, is_shifted ? 2 : 1)) return std::nullopt;
    match_.softmax = softmax;
    return match_;
  }

 private:
  const Node* producer_of(const Value* value, int uses) const {
    return uses_[value->id] == uses && match_.nodes.size() < kMostNodes ? value->producer : nullptr;
  }

  // `dtype` is that of the values: rounding to it is no more than a product of them may do.
  const Node* find_softmax(const Value* weights, int uses, DType dtype) {
    const Node* node = producer_of(weights, uses);
    if (node == nullptr || !holds(weights->dtype(), dtype)) return nullptr;
    match_.nodes.push_back(node);
    if (node->is("Softmax"))
      return node->attributes.get<int64_t>("axis") == weights->shape().rank() - 1 ? node : nullptr;
    if (node->is("Cast") || reshapes_batch(*node) ||
        (node->is("Dropout") && node->attributes.get<double>("p") == 0)) {
      return find_softmax(node->inputs[0], 1, dtype);
    }
    if (!zeroes_nan(*node)) return nullptr;
    match_.zeroes_nan = true;
    return find_softmax(node->inputs[2], 2, dtype);
  }

  // How exporters give zeros for a query that sees no key.
  bool zeroes_nan(const Node& node) const {
    if (!node.is("Where") || number_of(node.inputs[1]) != 0.0) return false;
    const Node* test = producer_of(node.inputs[0], 1);
    return test != nullptr && test->is("Isnan") && test->inputs[0] == node.inputs[2] &&
           node.inputs[2]->shape() == node.output()->shape();
  }

  // The softmax does so itself.
  bool subtracts_peak(const Node& node) const {
    if (!node.is("Sub")) return false;
    const Node* peak = producer_of(node.inputs[1], 1);
    return peak != nullptr && peak->is("ReduceMax") && peak->inputs[0] == node.inputs[0] &&
           peak->attributes.get<bool>("keepdims") &&
           peak->attributes.get<Ints>("axes") == Ints{node.output()->shape().rank() - 1};
  }

  // Leaves the match as it was if it fails.
  bool find_product(const Value* scores, int uses = 1) {
    const Node* node = producer_of(scores, uses);
    if (node == nullptr) return false;
    match_.nodes.push_back(node);
    if (node->is("MatMul")) {
      match_.product = node;
      return true;
    }
    if (reshapes_batch(*node) ||
        (node->is("Cast") && holds(scores->dtype(), node->inputs[0]->dtype()))) {
      if (find_product(node->inputs[0])) return true;
    }
    for (size_t position = 0; position < node->inputs.size(); ++position) {
      std::optional<Adjustment> adjustment = adjustment_of(*node, position);
      const Value* before = node->inputs[position];
      if (!adjustment || before->type != scores->type || !find_product(before)) continue;
      adjustment->batch = batch_of(scores->shape());
      match_.adjustments.push_back(*adjustment);
      return true;
    }
    match_.nodes.pop_back();
    return false;
  }

  std::span<const int> uses_;
  Match match_;
};

}  // namespace

std::optional<double> number_of(const Value* value) {
  if (!value->is_constant() || value->shape().numel() != 1) return std::nullopt;
  return value->data.item<double>();
}

bool reshapes_batch(const Node& node) {
  if (!node.is("Reshape")) return false;
  const Shape &from = node.inputs[0]->shape(), &to = node.output()->shape();
  return from.rank() >= 2 && to.rank() >= 2 && matrix_of(from) == matrix_of(to);
}

std::optional<Match> match(const Node& node, std::span<const int> uses) {
  return node.is("MatMul") ? Matcher(uses).run(node) : std::nullopt;
}

}  // namespace plait::passes::attention
