#include "plait/runtime/find_weights.h"

#include <algorithm>
#include <map>
#include <optional>
#include <ranges>

#include "plait/graph/op.h"

namespace plait {
namespace {

// By value: the axis that a product sums over.
using SummedAxes = std::vector<std::optional<int64_t>>;

bool is_plain_float(DType dtype) { return dtype.is_float() && !dtype.is_packed(); }

// The operand's axis along which neighbours on the result's `axis` lie.
std::optional<int64_t> axis_before(const Node& node, int64_t axis) {
  const OpDef::ViewMap& map = node.op->pure().view_map();
  if (!map) return axis;
  const Shape &source = node.inputs.front()->shape(), &shape = node.output()->shape();
  const Index index = index_over(shape, "i");
  if (index[axis].is_static()) return std::nullopt;
  const Index shown = map({index, source, shape, node.attributes});
  for (int own = shown.rank(); own-- > 0;) {
    if (shown[own].contains(index[axis])) return own;
  }
  return std::nullopt;
}

class Finder {
 public:
  std::vector<FoundWeight> run(const Graph& graph) {
    axes_in(graph);
    return std::move(found_);
  }

 private:
  const SummedAxes& axes_in(const Graph& graph) {
    if (const auto known = known_.find(&graph); known != known_.end()) return known->second;
    SummedAxes axes(graph.values().size());
    for (const Node& node : graph.nodes() | std::views::reverse) {
      const auto note = [&](size_t operand, std::optional<int64_t> axis) {
        if (axis) axes[node.inputs[operand]->id] = axis;
      };
      if (node.is("MatMul")) {
        note(0, node.inputs[0]->shape().rank() - 1);
        note(1, node.inputs[1]->shape().rank() - 2);
      } else if (passes_weights_on(node)) {
        if (const auto axis = axes[node.output()->id]) note(0, axis_before(node, *axis));
      }
      for (const Body& body : bodies_of(node.attributes)) {
        const SummedAxes& inner = axes_in(*body);
        for (size_t i = 0; i < body->inputs().size(); ++i) {
          const size_t operand = node.op->first_argument() + i;
          const bool is_returned =
              i < body->outputs().size() && body->outputs()[i].value == body->inputs()[i];
          if (is_steady_argument(node, operand) || (is_returned && !body->inputs()[i]->written))
            note(operand, inner[body->inputs()[i]->id]);
        }
      }
    }
    for (const Value& value : graph.values()) {
      if (const auto axis = axes[value.id];
          axis && value.data.defined() && is_plain_float(value.dtype()))
        found_.push_back({&value, *axis});
    }
    return known_[&graph] = std::move(axes);
  }

  std::map<const Graph*, SummedAxes> known_;
  std::vector<FoundWeight> found_;
};

}  // namespace

std::vector<FoundWeight> find_weights(const Graph& graph) { return Finder().run(graph); }

bool passes_weights_on(const Node& node) {
  if (node.inputs.size() != 1 || node.outputs.size() != 1) return false;
  return (node.op->pure().view_map() || node.is("Cast") || node.is("Clone")) &&
         is_plain_float(node.output()->dtype()) && node.output()->shape().is_static();
}

bool is_steady_argument(const Node& node, size_t operand) {
  const size_t first = node.op->first_argument();
  const Control control = node.op->control();
  const bool loops = control == Control::kRepeat || control == Control::kWhile;
  return operand >= first && !(loops && operand - first < node.outputs.size()) &&
         std::ranges::count(node.written, operand) == 0;
}

}  // namespace plait
