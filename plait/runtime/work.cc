// A fused kernel computes only the elements that its result needs. So the count goes from the last
// node to the first, and finds how many of each value's those are.
#include "plait/runtime/work.h"

#include <algorithm>
#include <cmath>
#include <vector>

#include "plait/graph/builder.h"
#include "plait/graph/op.h"
#include "plait/graph/region.h"
#include "plait/graph/updates.h"
#include "plait/runtime/executable.h"

namespace plait {
namespace {

// Doubles cannot overflow, and hold any count that a launch reaches.
struct Amount {
  void add(const Amount& other) { *this = {value + other.value, exact && other.exact}; }
  Profile::Count rounded() const { return {std::llround(std::min(value, 0x1p62)), exact}; }

  double value = 0;
  bool exact = true;
};

// A scalar constant is a part of the code.
bool is_in_memory(const Value& value) {
  return value.producer == nullptr && !(value.is_constant() && value.shape().numel() == 1);
}

bool is_any(const Node& node, std::initializer_list<std::string_view> names) {
  return std::ranges::any_of(names, [&](std::string_view name) { return node.is(name); });
}

bool only_copies(const Node& node) {
  return is_any(node, {"Cast", "Clone", "Overwrite", "Snapshot", "Alone", "Measure"});
}

bool only_moves(const Node& node) {
  return node.op->is_rearranging() || is_any(node, {"IndexSelect", "TakeAlongAxis"});
}

class Counter {
 public:
  Counter(const Graph& graph, std::span<const Value* const> results, const Sizes& sizes)
      : graph_(graph), sizes_(sizes), needed_(graph.values().size()) {
    for (const Value* result : results) need(result, {elements(result)});
    for (auto node = graph.nodes().rbegin(); node != graph.nodes().rend(); ++node) visit(*node);
  }

  const std::optional<Amount>& operations() const { return operations_; }

  Amount bytes() const {
    Amount total;
    for (const Value& value : graph_.values()) {
      if (is_in_memory(value)) total.add(bytes_of(&value, needed_[value.id]));
    }
    for (const Output& output : graph_.outputs())
      total.add(bytes_of(output.value, written_by(*output.value->producer, output.value)));
    // An op whose work is unknown may also leave elements alone.
    return {total.value, total.exact && operations_.has_value()};
  }

 private:
  double elements(const Shape& shape) const {
    double count = 1;
    for (const Dim& extent : shape) count *= static_cast<double>(extent.evaluate(sizes_));
    return count;
  }
  double elements(const Value* value) const { return elements(value->shape()); }

  Amount bytes_of(const Value* value, const Amount& count) const {
    const DType dtype = value->dtype();
    return {std::ceil(count.value / dtype.per_word()) * dtype.word_bytes(), count.exact};
  }

  Amount written_by(const Node& node, const Value* result) const {
    if (!node.is("Put")) return {elements(result)};
    return {std::min(elements(node.inputs[1]), elements(result)),
            node.attributes.get<Ints>("ordered_axes").empty()};
  }

  // Two users may want the same elements or others, so only the whole is exact for several.
  void need(const Value* value, Amount wanted) {
    const double all = elements(value);
    const auto is_whole = [&](const Amount& amount) { return amount.exact && amount.value >= all; };
    Amount& needed = needed_[value->id];
    if (wanted.value == 0) return;
    const bool exact = is_whole(needed) || is_whole(wanted) || (needed.value == 0 && wanted.exact);
    needed = {std::min(needed.value + wanted.value, all), exact};
  }

  void visit(const Node& node) {
    Amount wanted;
    double all = 0;
    for (const Value* result : node.outputs) {
      wanted.add(needed_[result->id]);
      all += elements(result);
    }
    if (wanted.value == 0 && !node.op->taken_rule()) return;
    const std::optional<Amount> whole = operations_of(node);
    if (!whole) operations_.reset();
    if (operations_ && whole->value > 0) {
      operations_->add({wanted.value == all ? whole->value : whole->value / all * wanted.value,
                        whole->exact && wanted.exact});
    }
    for (size_t i = 0; i < node.inputs.size(); ++i)
      need(node.inputs[i], read_by(node, i, wanted, wanted.exact && wanted.value == all));
  }

  // How many elements of an operand it takes to make `wanted` of the result's.
  Amount read_by(const Node& node, size_t operand, const Amount& wanted, bool is_whole) const {
    const OpDef& op = *node.op;
    const double all = elements(node.inputs[operand]);
    if (operand == 0 && node.is("Put"))
      return combining_op(node.attributes) ? written_by(node, node.output()) : Amount();
    if (operand == 0 && node.is("Overwrite")) return {};
    if (op.is_elementwise() || only_copies(node) || node.is("BroadcastTo")) {
      if (is_whole || (all == 1 && wanted.exact)) return {all};
      return {wanted.value, wanted.exact && all == elements(node.output())};
    }
    if (operand == 0 && only_moves(node) && !op.operands().front().is_list()) {
      const bool is_one_to_one = op.view_map() ? !op.is_repeating() : node.is("DynamicSlice");
      return {wanted.value, wanted.exact && is_one_to_one};
    }
    return {all, is_whole};
  }

  // For all of the node's results.
  std::optional<Amount> operations_of(const Node& node) const {
    const OpDef& op = *node.op;
    if (code_of(node.attributes) != nullptr || op.control() != Control::kNone) return std::nullopt;
    if (only_copies(node) || only_moves(node) || node.is("Blank")) return Amount();
    if (op.finds_sizes()) return std::nullopt;
    const double results = elements(node.output());
    if (node.is("MatMul")) return Amount{2 * results * elements({node.inputs[0]->shape().back()})};
    if (node.is("Conv")) {
      const Shape& weight = node.inputs[1]->shape();
      const double bias = node.inputs.size() > 2 ? 1 : 0;
      return Amount{results * (2 * elements(weight.slice(1, weight.rank())) + bias)};
    }
    if (is_any(node, {"ReduceSum", "ReduceProd", "ReduceMax", "ReduceMin", "Argmax", "Argmin"}))
      return Amount{elements(node.inputs[0])};
    if (node.is("Put")) return Amount{combining_op(node.attributes) ? elements(node.inputs[1]) : 0};
    if (op.decomposition()) return operations_of_parts(node);
    if (op.is_procedure() || !op.element_rule()) return std::nullopt;
    if (op.cost() == Cost::kFree) return Amount();
    return op.is_elementwise() ? std::optional(Amount{results}) : std::nullopt;
  }

  // A composite that a library or a template runs whole counts as it does where it expands.
  std::optional<Amount> operations_of_parts(const Node& node) const {
    const auto parts = std::make_shared<Graph>();
    const GraphScope scope(*parts);
    const OriginScope origin(Provenance{.origin = "profile", .source = node.op});
    const OnDevice unpinned(nullptr);
    try {
      std::vector<Tensor> operands;
      for (const Value* input : node.inputs)
        operands.emplace_back(parts->add_input(input->type, ""));
      std::vector<const Value*> results;
      for (const Tensor& result :
           node.op->decomposition()({operands, node.attributes, node.output()->type}))
        results.push_back(result.value());
      // Counting by need holds only where no part writes, and no size depends on data.
      const auto is_pure = [](const Node& part) { return part.op->effect() == Effect::kPure; };
      if (parts->finds_sizes() || !std::ranges::all_of(parts->nodes(), is_pure))
        return std::nullopt;
      return Counter(*parts, results, sizes_).operations();
    } catch (const Error&) {
      return std::nullopt;  // The op takes these operands only whole, as some take packed ones.
    }
  }

  const Graph& graph_;
  const Sizes& sizes_;
  std::vector<Amount> needed_;  // By value.
  std::optional<Amount> operations_ = Amount();
};

}  // namespace

std::shared_ptr<const Graph> without_weights(const GraphPtr& region) {
  if (std::ranges::none_of(region->constants(), [](const Value* v) { return is_in_memory(*v); }))
    return region;
  const auto copy = std::make_shared<Graph>("region");
  std::vector<const Value*> copies(region->values().size());
  for (const Value& value : region->values()) {
    if (value.producer != nullptr) continue;
    copies[value.id] =
        is_in_memory(value) ? copy->add_input(value.type, "") : copy->add_constant(value.data);
  }
  for (const Node& node : region->nodes()) {
    std::vector<const Value*> inputs;
    std::vector<TensorType> types;
    for (const Value* input : node.inputs) inputs.push_back(copies[input->id]);
    for (const Value* result : node.outputs) types.push_back(result->type);
    const Node& added =
        copy->add_inferred_node(*node.op, std::move(inputs), node.attributes, types);
    for (size_t i = 0; i < types.size(); ++i) copies[node.outputs[i]->id] = added.outputs[i];
  }
  for (const Output& output : region->outputs())
    copy->add_output(copies[output.value->id], output.name);
  return copy;
}

KernelWork count_work(const Graph& region, std::span<const int64_t> sizes) {
  const Sizes named = region_sizes(sizes);
  const Counter counter(region, region.nodes().back().outputs, named);
  const std::optional<Amount>& operations = counter.operations();
  return {operations ? std::optional(operations->rounded()) : std::nullopt,
          counter.bytes().rounded()};
}

}  // namespace plait
