// Each node is added to the new graph and then looked at: if something simpler has the same value,
// that stands in for it, and the node is left for dead code removal.
#include <algorithm>
#include <cmath>
#include <span>
#include <string>
#include <unordered_map>

#include "plait/graph/builder.h"
#include "plait/graph/data_sizes.h"
#include "plait/graph/op.h"
#include "plait/graph/rewriter.h"
#include "plait/ops/ops.h"
#include "plait/passes/folding.h"
#include "plait/passes/passes.h"
#include "plait/passes/versions.h"

namespace plait::passes {
namespace {

using Values = std::vector<const Value*>;

// Each element of a concat tests every operand, so a wider one becomes a tree.
constexpr size_t kWidestConcat = 16;

const Node* made_by(const Value* value, std::string_view op) {
  return value->producer != nullptr && value->producer->is(op) ? value->producer : nullptr;
}

bool is_number(const Value* value, double number) {
  return value->is_constant() && value->shape().numel() == 1 &&
         value->data.item<double>() == number;
}

template <typename Float>
bool all_finite(const Tensor& data) {
  const std::span values(data.data<const Float>(), data.numel().value());
  return std::ranges::all_of(values, [](Float value) { return std::isfinite(value); });
}

bool is_finite_constant(const Value* value) {
  if (!value->is_constant()) return false;
  if (value->dtype() == DType::kFloat32) return all_finite<float>(value->data);
  return value->dtype() != DType::kFloat64 || all_finite<double>(value->data);
}

// Whether `shape` broadcasts to `to` with no need to know any size.
bool plainly_broadcasts(const Shape& shape, const Shape& to) {
  return shape.size() <= to.size() &&
         std::equal(shape.rbegin(), shape.rend(), to.rbegin(),
                    [](const Dim& a, const Dim& b) { return a == 1 || a == b; });
}

bool moves_channels(const Value* value) {
  return made_by(value, "Reshape") != nullptr || made_by(value, "Transpose") != nullptr ||
         made_by(value, "Slice") != nullptr;
}

// `shape` with 1 for its first extent, and for those from `end` on.
Shape leading(const Shape& shape, int end) {
  return shape.slice(0, end).with(0, 1).append(Shape::filled(shape.rank() - end, 1));
}

class Simplifier {
 public:
  explicit Simplifier(const Graph& graph)
      : rewriter_(graph), uses_(count_uses(graph)), versions_(graph) {
    known_.reserve(graph.values().size());
  }

  GraphPtr run() {
    return rewriter_.run([&](const Node& node) {
      pin_ = node.device.empty() ? "" : quote(node.device);
      if (node.op->control() != Control::kNone || (node.is("Clone") && guards_a_write(node)))
        return rewriter_.copy(node);
      if (node.op->is_internal()) return add_internal(node);
      Values operands;
      for (const Value* input : node.inputs) operands.push_back(carry_over(input));
      if (node.outputs.size() != 1 || node.op->finds_sizes()) return add_or_merge(node, operands);
      const Value* result = nullptr;
      for (size_t side = 0; side < 2 && result == nullptr && (node.is("Add") || node.is("Mul"));
           ++side) {
        if (has_one_user_back_to_conv(node.inputs[side]))
          result = fold_into_conv(node, operands[side], operands[1 - side]);
      }
      if (result == nullptr) result = add(*node.op, operands, rewriter_.attributes(node));
      // `x + 0` keeps the old value of `x` as a clone does.
      const auto kept = std::ranges::find(operands, result);
      const bool keeps = node.op->is_elementwise() && kept != operands.end() &&
                         versions_.is_overwritten(node.inputs[kept - operands.begin()]);
      rewriter_.map(node.output(), keeps ? ops::clone(Tensor(result)) : Tensor(result));
    });
  }

 private:
  bool guards_a_write(const Node& clone) const {
    return versions_.is_overwritten(clone.inputs.front()) ||
           versions_.is_overwritten(clone.output());
  }

  void add_internal(const Node& node) {
    if (!node.op->is_overwriting() || node.op->domain(node).extents.numel() != 0)
      return rewriter_.copy(node);
    rewriter_.map(node.output(), rewriter_[node.inputs.front()]);
  }

  // Equal for nodes that give the same results, whatever they call the sizes that they find.
  std::string key_of(const OpDef& op, Values& operands, const Attributes& attributes) {
    std::string key = op.name() + pin_;
    for (const Value*& operand : operands) {
      operand = merge_constant(operand);
      key += ' ' + std::to_string(operand->id);
    }
    for (const auto& [name, value] : attributes) {
      if (!op.finds_sizes() || !op.find_attribute(name)->names_found_size)
        key += ' ' + name + to_string(value);
    }
    return key;
  }

  // For a node that has several results or finds sizes. No rule rewrites those.
  void add_or_merge(const Node& node, Values operands) {
    const Attributes attributes = rewriter_.attributes(node);
    const std::string key = key_of(*node.op, operands, attributes);
    const Value*& first = known_[key];
    if (first == nullptr) {
      first = rewriter_.graph()
                  .add_node(*node.op, std::move(operands), attributes, OriginScope::provenance())
                  .output();
    }
    const Node& kept = *first->producer;
    for (size_t i = 0; i < kept.outputs.size(); ++i)
      rewriter_.map(node.outputs[i], Tensor(kept.outputs[i]));
    const std::vector<Dim> sizes = sizes_found_by(node);
    const std::vector<Dim> kept_sizes = sizes_found_by(kept);
    for (size_t i = 0; i < sizes.size(); ++i) {
      if (sizes[i] != kept_sizes[i]) rewriter_.replace_size(sizes[i], kept_sizes[i]);
    }
  }

  // The simplest value that equals the op's result.
  const Value* add(const OpDef& op, Values operands, const Attributes& attributes = {}) {
    std::string key = key_of(op, operands, attributes);
    if (const auto found = known_.find(key); found != known_.end()) return found->second;

    const Node& node =
        rewriter_.graph().add_node(op, std::move(operands), attributes, OriginScope::provenance());
    const Value* result = rewrite(node);
    if (result == nullptr) {
      const std::optional<Tensor> data = fold(node);
      result = data ? rewriter_.graph().add_constant(*data) : node.output();
    }
    return known_[std::move(key)] = result;
  }

  const Value* add(std::string_view op, Values operands, const Attributes& attributes = {}) {
    return add(op_named(op), std::move(operands), attributes);
  }

  const Value* reshape(const Value* value, const Shape& shape) {
    return add("Reshape", {value}, {{"shape", shape}});
  }

  // The entry for the constants that equal a small one, or else null.
  const Value** entry_for_constant(const Value* value) {
    constexpr int64_t kMostBytes = 256;
    if (!value->is_constant() || value->type.nbytes().value() > kMostBytes) return nullptr;
    std::string key = value->dtype().short_name() + to_string(value->shape());
    key.append(reinterpret_cast<const char*>(value->data.raw_data()), value->type.nbytes().value());
    return &known_[std::move(key)];
  }

  const Value* merge_constant(const Value* value) {
    const Value** entry = entry_for_constant(value);
    if (entry != nullptr && *entry == nullptr) *entry = value;
    return entry != nullptr ? *entry : value;
  }

  // What stands for an old value. A constant that the new graph has already is not added again.
  const Value* carry_over(const Value* value) {
    const Value** entry = entry_for_constant(value);
    return entry != nullptr && *entry != nullptr ? *entry : rewriter_[value].value();
  }

  // Null if no rule applies.
  const Value* rewrite(const Node& node) {
    if (node.inputs.empty()) return nullptr;
    if (node.is("Conv")) return fold_repeated_bias(node);
    const Value* result =
        node.op->is_elementwise() ? rewrite_elementwise(node) : rewrite_movement(node);
    return result != nullptr && result->type == node.output()->type ? result : nullptr;
  }

  // A rule may give an operand whose type differs from the result's, which counts as no rule.
  const Value* rewrite_movement(const Node& node) {
    const Value* x = node.inputs.front();
    const Shape& shape = node.output()->shape();
    if (node.op->view_map() && x->shape() == shape) {
      const Index index = index_over(shape, "i");
      if (node.op->view_map()({index, shape, shape, node.attributes}) == index) return x;
    }
    if (node.is("Clone") || node.is("Pad") || (node.is("Concat") && node.inputs.size() == 1))
      return x;
    if (node.is("Concat") && node.inputs.size() > kWidestConcat) return concat_in_groups(node);

    if (node.is("Reshape") && made_by(x, "Reshape") != nullptr)
      return reshape(x->producer->inputs.front(), shape);
    if (node.is("Slice") && made_by(x, "Slice") != nullptr) return merge_slices(node, *x->producer);
    if (node.is("Transpose")) {
      const Ints& permutation = node.attributes.get<Ints>("permutation");
      if (const Node* inner = made_by(x, "Transpose")) {
        const Ints both =
            Shape(inner->attributes.get<Ints>("permutation")).select(permutation).sizes();
        return add(*node.op, inner->inputs, {{"permutation", both}});
      }
    }
    return nullptr;
  }

  const Value* merge_slices(const Node& outer, const Node& inner) {
    const Shape& sizes = outer.output()->shape();
    if (!sizes.is_static() || sizes.numel() == 0 || !inner.inputs.front()->shape().is_static())
      return nullptr;
    Shape starts = inner.attributes.get<Shape>("starts");
    Ints steps = inner.attributes.get<Ints>("steps");
    for (size_t axis = 0; axis < steps.size(); ++axis) {
      starts[axis] += outer.attributes.get<Shape>("starts")[axis] * steps[axis];
      steps[axis] = sizes[axis] == 1 ? 1 : steps[axis] * outer.attributes.get<Ints>("steps")[axis];
    }
    return add(*outer.op, inner.inputs, {{"starts", starts}, {"sizes", sizes}, {"steps", steps}});
  }

  const Value* concat_in_groups(const Node& node) {
    Values groups;
    for (std::span<const Value* const> rest = node.inputs; !rest.empty();) {
      const auto group = rest.first(std::min(rest.size(), kWidestConcat));
      groups.push_back(add(*node.op, Values(group.begin(), group.end()), node.attributes));
      rest = rest.subspan(group.size());
    }
    return add(*node.op, std::move(groups), node.attributes);
  }

  const Value* rewrite_elementwise(const Node& node) {
    const Shape& shape = node.output()->shape();
    Values operands = node.inputs;
    // An explicit broadcast is needless while another operand has the whole shape.
    for (const Value*& operand : operands) {
      const Node* broadcast = made_by(operand, "BroadcastTo");
      const auto whole = [&](const Value* const& other) {
        return &other != &operand && other->shape() == shape;
      };
      if (broadcast != nullptr && plainly_broadcasts(broadcast->inputs.front()->shape(), shape) &&
          std::ranges::any_of(operands, whole)) {
        operand = broadcast->inputs.front();
      }
    }
    if (operands != node.inputs) return add(*node.op, std::move(operands), node.attributes);

    const Value* x = operands.front();
    const Value* y = operands.back();
    const bool exact_zero = !x->dtype().is_float();  // -0.0 + 0.0 is not -0.0.
    if (node.is("Cast")) return uncast(x, node.output()->dtype());
    if ((node.is("Mul") || node.is("Div") || node.is("Pow")) && is_number(y, 1)) return x;
    if ((node.is("Add") || node.is("Sub")) && exact_zero && is_number(y, 0)) return x;
    if ((node.is("Mul") && is_number(x, 1)) || (node.is("Add") && exact_zero && is_number(x, 0)))
      return y;
    if (node.is("Pow") && is_number(y, 2)) return add("Mul", {x, x});
    if (node.is("Pow") && is_number(y, 3)) return add("Mul", {add("Mul", {x, x}), x});
    return nullptr;
  }

  // What a cast of `x` to `dtype` gives back, if anything.
  static const Value* uncast(const Value* x, DType dtype) {
    // A cast of a 16-bit float to its own dtype rounds what arithmetic has left wider.
    if (!dtype.is_packed()) return dtype == dtype.arithmetic() ? x : nullptr;
    const bool unpacked = made_by(x, "Cast") != nullptr && x->dtype() == dtype.arithmetic();
    return unpacked ? x->producer->inputs.front() : x;
  }

  // Of the old graph. Scales and shifts that lie between may have been folded already.
  bool has_one_user_back_to_conv(const Value* value) const {
    constexpr int kMostSteps = 16;
    for (int step = 0; step < kMostSteps && uses_[value->id] == 1; ++step) {
      const Node* node = value->producer;
      if (node == nullptr || node->is("Conv")) return node != nullptr;
      if (!moves_channels(value) && !node->is("Add") && !node->is("Mul")) return false;
      const auto size = [](const Value* input) { return input->shape().numel().estimate(); };
      value = std::ranges::max(node->inputs, {}, size);
    }
    return false;
  }

  // A convolution followed by a constant scale or shift for each channel, as from batch norm. Views
  // may lie between, as they do in a transposed convolution.
  const Value* fold_into_conv(const Node& node, const Value* convolved, const Value* other) {
    const Shape& shape = convolved->shape();
    if (!other->is_constant() || other->dtype() != other->dtype().arithmetic() || shape.rank() < 2)
      return nullptr;
    const Shape per_channel = Shape::filled(shape.size(), 1).with(1, shape[1]);
    if (!plainly_broadcasts(other->shape(), per_channel) || other->shape().numel() != shape[1])
      return nullptr;
    return fold_through_views(node, convolved, reshape(other, per_channel));
  }

  // `other` has the rank of `value`.
  const Value* fold_through_views(const Node& node, const Value* value, const Value* other) {
    if (const Node* conv = made_by(value, "Conv")) return fold_into_weights(node, *conv, other);
    if (!moves_channels(value)) return nullptr;
    const Node& view = *value->producer;
    const Value* before = before_view(view, other);
    const Value* folded =
        before != nullptr ? fold_through_views(node, view.inputs.front(), before) : nullptr;
    return folded != nullptr ? add(*view.op, {folded}, view.attributes) : nullptr;
  }

  // The constant that broadcasts to the view's operand as `other` does to its result, or null.
  const Value* before_view(const Node& view, const Value* other) {
    const Shape &from = view.inputs.front()->shape(), &to = view.output()->shape();
    if (view.is("Transpose")) {
      const Ints undone = inverse_permutation(view.attributes.get<Ints>("permutation"));
      return add(*view.op, {other}, {{"permutation", undone}});
    }
    if (view.is("Slice")) {
      const Ints& steps = view.attributes.get<Ints>("steps");
      for (int axis = 0; axis < to.rank(); ++axis) {
        if (other->shape()[axis] != 1 && (from[axis] != to[axis] || steps[axis] != 1))
          return nullptr;
      }
      return other;
    }
    // A reshape must turn some axes after the batch into those along which `other` changes.
    if (from.empty() || from[0] != to[0] || other->shape()[0] != 1) return nullptr;
    for (int end = 2; end <= to.rank() && to.slice(1, end).is_static(); ++end) {
      if (other->shape().slice(end, to.rank()).numel() != 1) continue;
      for (int from_end = 2; from_end <= from.rank(); ++from_end) {
        if (from.slice(1, from_end).numel() != to.slice(1, end).numel()) continue;
        return reshape(repeated(other, leading(to, end)), leading(from, from_end));
      }
    }
    return nullptr;
  }

  // A constant, broadcast. `fold` leaves alone a view that repeats.
  const Value* repeated(const Value* value, const Shape& shape) {
    if (value->shape() == shape) return value;
    const std::vector<Tensor> results = Executor::installed().run(
        op_named("BroadcastTo"), {value->data}, {{"shape", shape}}, "reference");
    return rewriter_.graph().add_constant(results.front());
  }

  // A transposed convolution repeats its bias for each phase.
  const Value* fold_repeated_bias(const Node& conv) {
    const Node* flat = conv.inputs.size() == 3 ? made_by(conv.inputs[2], "Reshape") : nullptr;
    const Node* broadcast = flat != nullptr ? made_by(flat->inputs[0], "BroadcastTo") : nullptr;
    if (broadcast == nullptr || !broadcast->inputs[0]->is_constant() ||
        !conv.inputs[1]->is_constant() || !broadcast->output()->shape().is_static() ||
        conv.inputs[1]->shape().numel() == 0)
      return nullptr;
    const Value* bias = reshape(repeated(broadcast->inputs[0], broadcast->output()->shape()),
                                flat->output()->shape());
    return add(*conv.op, {conv.inputs[0], conv.inputs[1], bias}, conv.attributes);
  }

  const Value* fold_into_weights(const Node& node, const Node& conv, const Value* other) {
    const Shape ones = Shape::filled(other->shape().size(), 1);
    const Dim channels = conv.output()->shape()[1];
    Values operands = conv.inputs;
    if (conv.device != node.device || conv.attributes.get<bool>("channels_last") ||
        !operands[1]->is_constant() || other->shape() != ones.with(1, channels))
      return nullptr;
    const Value* per_channel = reshape(other, {channels});
    if (node.is("Mul"))
      operands[1] = add("Mul", {operands[1], reshape(other, ones.with(0, channels))});
    // A weight that overflowed, or a NaN that the padding would never meet, changes the result.
    if (node.is("Mul") && !is_finite_constant(operands[1])) return nullptr;
    if (operands.size() == 3) {
      operands[2] = add(*node.op, {operands[2], per_channel});
    } else if (node.is("Add")) {
      operands.push_back(per_channel);
    }
    const OriginScope origin(conv);
    return add(*conv.op, std::move(operands), conv.attributes);
  }

  Rewriter rewriter_;
  // Of the old graph.
  std::vector<int> uses_;
  Versions versions_;

  std::unordered_map<std::string, const Value*> known_;
  std::string pin_;  // Of the node at hand. Nodes merge only with those that are pinned alike.
};

}  // namespace

GraphPtr simplify(const Graph& graph) {
  const GraphPtr simplified = Simplifier(graph).run();
  return remove_dead_code(*simplified);
}

}  // namespace plait::passes
