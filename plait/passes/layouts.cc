// A layout is nothing but transposes, so values need no format tag. A node whose operand lies in
// another order is computed in that order and transposed back, and `simplify` cancels the pairs.
// An op with no rule here loses the order, and fusion folds the transposes into its indices.
#include <algorithm>
#include <set>
#include <tuple>
#include <utility>
#include <vector>

#include "plait/graph/op.h"
#include "plait/graph/rewriter.h"
#include "plait/ops/ops.h"
#include "plait/passes/passes.h"

namespace plait::passes {
namespace {

// An *order* lists a value's axes as they lie in memory, the outermost first.
Ints permuted(const Ints& values, const Ints& order) { return Shape(values).select(order).sizes(); }

// The order in which the axes' keys rise.
Ints order_by(const Ints& keys) {
  Ints order = Ints::range(0, std::ssize(keys));
  std::ranges::stable_sort(order, {}, [&](int64_t axis) { return keys[axis]; });
  return order;
}

// The orders of a reshape's operand and result in which it is still a reshape. It turns runs of
// axes into other runs, and each goes where its longest axis lay.
std::pair<Ints, Ints> reshape_orders(const Shape& from, const Shape& to, const Ints& order) {
  const Ints depths = inverse_permutation(order);
  Ints from_keys, to_keys;
  for (int begin = 0, to_begin = 0; begin < from.rank() || to_begin < to.rank();) {
    int end = from.rank(), to_end = to.rank();  // Of the shortest runs with equally many elements.
    for (int i = from.rank(); i > begin; --i) {
      for (int j = to.rank(); j > to_begin; --j) {
        if (from.slice(begin, i).numel() == to.slice(to_begin, j).numel())
          std::tie(end, to_end) = std::pair(i, j);
      }
    }
    const auto length = [&](int64_t axis) { return from[axis].estimate(); };
    // New axes of extent 1 may be left over, and go first.
    const int64_t key =
        begin == end ? -1 : depths[std::ranges::max(Ints::range(begin, end), {}, length)];
    from_keys.resize(end, key);
    to_keys.resize(to_end, key);
    std::tie(begin, to_begin) = std::pair(end, to_end);
  }
  return {order_by(from_keys), order_by(to_keys)};
}

class Layouts {
 public:
  explicit Layouts(const Graph& graph) : rewriter_(graph), orders_(graph.values().size()) {
    for (const Node& node : graph.nodes()) {
      if (node.placement.channels_last) image_ranks_.insert(node.output()->shape().rank());
    }
  }

  GraphPtr run() {
    return rewriter_.run([&](const Node& node) {
      if (node.op->control() != Control::kNone || node.outputs.size() != 1 || !reorder(node))
        rewriter_.copy(node);
    });
  }

 private:
  // Whether it has added what stands for the node.
  bool reorder(const Node& node) {
    if (node.placement.channels_last && !node.attributes.get<bool>("channels_last")) {
      const Ints order = channels_last_permutation(node.output()->shape().rank());
      return add(node, 1, order, order, {{"channels_last", true}});
    }
    if (node.inputs.empty()) return false;
    if (node.op->is_elementwise() || node.is("Concat")) return reorder_all_operands(node);
    const Ints& order = orders_[node.inputs.front()->id];
    if (node.is("Transpose")) return follow_transpose(node, order);
    if (order.empty()) return false;
    if (node.is("Windows")) return follow_windows(node, order);
    if (node.is("Reshape")) {
      const Shape& shape = node.output()->shape();
      const auto [from, to] = reshape_orders(node.inputs.front()->shape(), shape, order);
      return add(node, 1, from, to, {{"shape", shape.select(to)}});
    }
    if (node.op->cost() == Cost::kReduction && node.op->find_attribute("axes") != nullptr)
      return reorder_reduction(node, order);
    const auto shape = [&](const char* name) {
      return node.attributes.get<Shape>(name).select(order);
    };
    if (node.is("Pad"))
      return add(node, 1, order, order, {{"before", shape("before")}, {"after", shape("after")}});
    if (node.is("Slice")) {
      return add(node, 1, order, order,
                 {{"starts", shape("starts")},
                  {"sizes", shape("sizes")},
                  {"steps", permuted(node.attributes.get<Ints>("steps"), order)}});
    }
    if (node.is("BroadcastTo") && node.output()->shape().size() == order.size())
      return add(node, 1, order, order, {{"shape", shape("shape")}});
    if (node.is("IndexSelect") && node.inputs[1]->shape().rank() == 1)
      return add(node, 1, order, order, moved_axis(node, order));
    return false;
  }

  static Attributes moved_axis(const Node& node, const Ints& order) {
    return {{"axis", inverse_permutation(order)[node.attributes.get<int64_t>("axis")]}};
  }

  // The largest operand that has an order decides.
  bool reorder_all_operands(const Node& node) {
    const auto weight = [&](const Value* input) {
      const bool has_order =
          !orders_[input->id].empty() && input->shape().rank() == node.output()->shape().rank();
      return has_order ? input->shape().numel().estimate() : -1;
    };
    const Value* leader = std::ranges::max(node.inputs, {}, weight);
    if (weight(leader) < 0) return false;
    const Ints& order = orders_[leader->id];
    return add(node, node.inputs.size(), order, order,
               node.is("Concat") ? moved_axis(node, order) : Attributes());
  }

  // A model may itself turn an image that it has worked on channels-last back to channels-first.
  bool follow_transpose(const Node& node, const Ints& order) {
    const Ints undone = inverse_permutation(node.attributes.get<Ints>("permutation"));
    const auto rank = static_cast<int>(undone.size());
    if (!order.empty()) {
      set_order(node, permuted(undone, order));
    } else if (image_ranks_.contains(rank) && undone == channels_last_permutation(rank)) {
      set_order(node, undone);
    }
    return false;
  }

  // The view is never stored, so it needs only an order for its users. A window's axes go
  // outermost.
  bool follow_windows(const Node& node, const Ints& order) {
    const Ints window = Ints::range(std::ssize(order), node.output()->shape().rank());
    set_order(node, Shape(window).append(order).sizes());
    return false;
  }

  bool reorder_reduction(const Node& node, const Ints& order) {
    const Ints& axes = node.attributes.get<Ints>("axes");
    Ints moved = permuted(inverse_permutation(order), axes), kept;
    std::ranges::sort(moved);
    for (const int64_t axis : order) {
      if (!axes.contains(axis))
        kept.push_back(axis -
                       std::ranges::count_if(axes, [&](int64_t gone) { return gone < axis; }));
    }
    return add(node, 1, order, node.attributes.get<bool>("keepdims") ? order : kept,
               {{"axes", moved}});
  }

  // Adds the node on its first `count` operands in the order `from`. Its result has the order `to`.
  bool add(const Node& node, size_t count, const Ints& from, const Ints& to,
           const Attributes& changes) {
    std::vector<Tensor> operands = rewriter_.operands(node);
    for (size_t i = 0; i < count; ++i) {
      Tensor& operand = operands[i];
      const int64_t missing = std::ssize(from) - operand.rank();
      if (operand.rank() == 0) continue;
      if (missing > 0) operand = ops::unsqueeze(operand, Ints::range(0, missing));
      operand = ops::transpose(operand, from);
    }
    Attributes attributes = node.attributes;
    for (const auto& [name, value] : changes) attributes.set(name, value);
    const Tensor result = record(*node.op, operands, std::move(attributes)).front();
    rewriter_.map(node.output(),
                  to.empty() ? result : ops::transpose(result, inverse_permutation(to)));
    set_order(node, to);
    return true;
  }

  void set_order(const Node& node, const Ints& order) {
    if (!std::ranges::is_sorted(order)) orders_[node.output()->id] = order;
  }

  Rewriter rewriter_;
  std::vector<Ints> orders_;  // By value. Empty for row-major.
  std::set<int> image_ranks_;
};

}  // namespace

GraphPtr choose_layouts(const Graph& graph) { return Layouts(graph).run(); }

}  // namespace plait::passes
