#include "plait/codegen/tiles/hooks.h"

#include <algorithm>
#include <map>
#include <set>
#include <utility>

#include "plait/codegen/loop_facts.h"
#include "plait/codegen/schedule.h"
#include "plait/graph/accesses.h"
#include "plait/graph/element.h"
#include "plait/graph/op.h"

namespace plait::codegen {
namespace {

using loops::Block;
using loops::Instruction;
using loops::Register;
using loops::ScalarOp;

// The turn of the node's domain that reads the element `index` of `operand`, if each turn reads one
// of its own.
std::optional<Index> turn_that_reads(const Node& node, const Value* operand, const Index& index) {
  const Shape extents = node.op->domain(node).extents;
  if (node.op->is_keeping_bytes())
    return unflatten_index(flatten_index(index, operand->shape()), extents);
  const Index variables = index_over(extents, "turn");
  std::optional<Index> turn;
  for (const Access& access : accesses_of(node, variables)) {
    if (node.inputs[access.operand] != operand) continue;
    Index found = variables;
    for (size_t axis = 0; axis < index.size(); ++axis) {
      const Dim& extent = operand->shape()[axis];
      if (extent == 1) continue;
      const size_t own = std::ranges::find(found, access.index[axis]) - found.begin();
      if (own == found.size() || found[own] != variables[own] || extents[own] != extent)
        return std::nullopt;
      found[own] = index[axis];
    }
    if (extents.numel() != operand->shape().numel() || (turn && *turn != found))
      return std::nullopt;
    turn = std::move(found);
  }
  return turn;
}

// A few vectors side by side keep the processor busy, unless one turn has enough to do by itself.
int chains_for(const Instruction& loop) {
  constexpr int kChains = 4, kManyAccesses = 8;
  int accesses = 0;
  loops::walk(loop.body, [&](const Instruction& step) {
    if (!is_access(step)) return;
    // Lanes that lie apart move one by one.
    const Dim stride = stride_along(step.index, loop.variable);
    accesses += stride == 0 || stride == 1 ? 1 : kManyAccesses;
  });
  return accesses > kManyAccesses ? 1 : kChains;
}

Block with_lanes(loops::Kernel& kernel, Block block, int lanes) {
  Block result;
  for (Instruction& instruction : block) {
    if (is_loop(instruction) && instruction.parallel &&
        !any_within(instruction.body,
                    [](const Instruction& inner) { return is_loop(inner) && inner.parallel; })) {
      std::ranges::move(run_in_lanes(kernel, instruction, lanes, chains_for(instruction)),
                        std::back_inserter(result));
      continue;
    }
    instruction.body = with_lanes(kernel, std::move(instruction.body), lanes);
    result.push_back(std::move(instruction));
  }
  return result;
}

bool has_size(const Attribute& attribute) {
  const auto* dim = std::get_if<Dim>(&attribute);
  const auto* shape = std::get_if<Shape>(&attribute);
  return (dim != nullptr && !dim->is_static()) || (shape != nullptr && !shape->is_static());
}

}  // namespace

std::optional<Index> follow_result(const Node& anchor, std::span<const Node* const> nodes,
                                   const Index& index) {
  std::map<const Value*, Index> indices = {{anchor.output(), index}};
  std::optional<Index> turn = index;
  for (const Node* node : nodes) {
    turn.reset();
    for (const Value* operand : node->inputs) {
      const auto known = indices.find(operand);
      if (known == indices.end()) continue;
      const std::optional<Index> own = turn_that_reads(*node, operand, known->second);
      if (!own || (turn && *turn != *own)) return std::nullopt;
      turn = own;
    }
    if (turn) indices.emplace(node->output(), *turn);
  }
  return turn;
}

std::optional<Anchored::Place> Anchored::place_of(const Value& shown, Index index) {
  const Value* value = &shown;
  while (const Node* view = value->producer) {
    if (!view->op->view_map()) return std::nullopt;
    const Value* source = view->inputs.front();
    index = view->op->view_map()({index, source->shape(), value->shape(), view->attributes});
    value = source;
  }
  if (value->kind != Value::Kind::kInput) return std::nullopt;
  return Place{value, flatten_index(index, value->shape())};
}

std::optional<Dim> Anchored::stride_of(size_t operand, const Index& index,
                                       const Dim& variable) const {
  const Value* value = anchor_.inputs[operand];
  Index at = index;
  while (const Node* node = value->producer) {
    const std::vector<Access> accesses = accesses_of(*node, at);
    if (accesses.empty()) return std::nullopt;
    const Access& largest = *std::ranges::max_element(accesses, {}, [&](const Access& access) {
      return node->inputs[access.operand]->shape().numel().estimate();
    });
    value = node->inputs[largest.operand];
    at = largest.index;
  }
  const std::optional<Shape> strides =
      affine_strides(flatten_index(at, value->shape()), {variable});
  return strides ? std::optional(strides->front()) : std::nullopt;
}

std::vector<int> Anchored::fixed_inputs_of(size_t operand) const {
  std::set<int> inputs;
  std::set<const Value*> seen;
  for (std::vector<const Value*> left = {anchor_.inputs[operand]}; !left.empty();) {
    const Value* value = left.back();
    left.pop_back();
    if (!value->shape().is_static()) return {};
    if (!seen.insert(value).second || value->is_constant()) continue;
    if (const Node* node = value->producer) {
      // What may fault must do so on each run.
      if (node->op->fault_rule() ||
          std::ranges::any_of(node->attributes, [](auto& one) { return has_size(one.second); }) ||
          std::ranges::any_of(accesses_of(*node, index_over(value->shape(), "i")),
                              [](const Access& one) { return one.pinned && !one.conditional; }))
        return {};
      left.insert(left.end(), node->inputs.begin(), node->inputs.end());
      continue;
    }
    const auto position = std::ranges::find(region_.inputs(), value) - region_.inputs().begin();
    if (!fixed_[position]) return {};
    inputs.insert(static_cast<int>(position));
  }
  return {inputs.begin(), inputs.end()};
}

Register Hook::load(size_t operand, const Index& index) {
  return lowering_.evaluate(*anchored_.anchor().inputs[operand], index);
}

Register Hook::is_within(size_t operand, const Index& index, const Ints& axes) {
  const Shape& shape = anchored_.anchor().inputs[operand]->shape();
  Register all;
  for (const int64_t axis : axes) {
    if (provably_at_most(0, index[axis]) && provably_at_most(index[axis] + 1, shape[axis]))
      continue;
    const Register one = out_.apply(
        ScalarOp::kLess, {unsigned_index(out_, index[axis]), unsigned_index(out_, shape[axis])});
    all = all.defined() ? out_.apply(ScalarOp::kAnd, {all, one}) : one;
  }
  return all;
}

void Hook::store(const Index& index, std::function<Register()> element) {
  const Node& anchor = anchored_.anchor();
  std::vector<const Node*> after;
  for (const Node& node : anchored_.region().nodes()) {
    if (node.id > anchor.id) after.push_back(&node);
  }
  const std::optional<Index> turn = follow_result(anchor, after, index);
  PLAIT_CHECK(turn.has_value(), "only what maps elements one by one follows a template");
  lowering_.supply(*anchor.output(), std::move(element));
  lowering_.store(anchored_.region().nodes().back(), *turn);
}

Block Hook::finish(int lanes) { return with_lanes(out_.kernel(), out_.finish(), lanes); }

void emit_hook(TileEmitter& out, const Anchored& anchored, const std::vector<int>& buffers,
               const std::function<void(Hook&)>& fill) {
  Hook hook(out.kernel(), anchored, buffers);
  fill(hook);
  // A block of its own, since the next hook names its variables alike.
  out.emit({.opcode = loops::Opcode::kIf,
            .operands = {out.constant(true, DType::kBool)},
            .body = hook.finish(out.lanes())});
}

}  // namespace plait::codegen
