// Arguments that share a root form a group. If the kernel writes none of a group, each is a plain
// value. Otherwise the kernel must see its own writes through all of them, so it is given the root:
// with strides where those can say how each argument lies in it, and else with a table of
// positions.
#include "plait/passes/kernel_arguments.h"

#include <algorithm>
#include <functional>
#include <numeric>
#include <unordered_map>
#include <utility>

#include "plait/lang/nodes.h"
#include "plait/lang/stages.h"
#include "plait/ops/ops.h"

namespace plait::passes {
namespace {

using lang::Binding;

struct Argument {
  int array;
  Place* place;
};
using Group = std::vector<Argument>;

std::vector<Group> group_by_roots(const std::vector<Argument>& arguments) {
  std::vector<size_t> labels(arguments.size());
  std::iota(labels.begin(), labels.end(), 0);
  std::unordered_map<const Place*, size_t> first_user;
  for (size_t i = 0; i < arguments.size(); ++i) {
    for (const Place* root : *arguments[i].place->roots) {
      const size_t own = labels[i];
      const size_t other = labels[first_user.emplace(root, i).first->second];
      if (own != other) std::ranges::replace(labels, own, other);
    }
  }
  std::vector<Group> groups(arguments.size());
  for (size_t i = 0; i < arguments.size(); ++i) groups[labels[i]].push_back(arguments[i]);
  std::erase_if(groups, std::mem_fn(&Group::empty));
  return groups;
}

std::optional<Binding> strides_within_root(int operand, const Place* place) {
  if (place->view == nullptr) return Binding::whole(operand, place->shape());
  std::vector<const Node*> views;
  for (; place->view != nullptr; place = place->parts.front()) views.push_back(place->view);
  return Binding::through(operand, views);
}

// Has each access of an array among `tables` load one more than a position from it, and go on to
// that element of `flat`. An index out of range loads 0, so the second access is dropped as well.
void access_through_tables(lang::Code& code, lang::Block& block, const std::vector<int>& tables,
                           int flat) {
  using lang::Opcode;
  const auto new_value = [&] {
    code.values.push_back(DType::kInt64);
    return static_cast<int>(code.values.size()) - 1;
  };
  for (lang::Instruction& instruction : std::exchange(block, {})) {
    access_through_tables(code, instruction.body, tables, flat);
    access_through_tables(code, instruction.otherwise, tables, flat);
    if (instruction.opcode != Opcode::kExtent &&
        std::ranges::count(tables, instruction.array) > 0) {
      std::vector<int>& operands = instruction.operands;
      const auto indices_end = operands.begin() + code.arrays[instruction.array].rank();
      const int entry = new_value(), one = new_value(), position = new_value();
      block.push_back({.opcode = Opcode::kLoad,
                       .results = {entry},
                       .operands = {operands.begin(), indices_end},
                       .array = instruction.array,
                       .site = instruction.site});
      block.push_back(
          {.opcode = Opcode::kConstant, .results = {one}, .constant = Scalar(int64_t{1})});
      block.push_back({.opcode = Opcode::kScalar,
                       .results = {position},
                       .operands = {entry, one},
                       .op = loops::ScalarOp::kSub});
      operands.insert(operands.erase(operands.begin(), indices_end), position);
      instruction.array = flat;
    }
    block.push_back(std::move(instruction));
  }
}

class Binder {
 public:
  Binder(const lang::CodePtr& code, Memory& memory)
      : bound_{code, std::vector<Binding>(code->arrays.size())},
        uses_(lang::uses_of(*code)),
        memory_(memory) {}

  std::vector<Tensor> run(const Places& operands) {
    const std::vector<int> arrays = bound_.code->arrays_of(lang::Array::Kind::kOperand);
    std::vector<Argument> arguments;
    for (size_t i = 0; i < arrays.size(); ++i) {
      bound_.bindings[arrays[i]] = Binding::whole(-1, operands[i]->shape());
      if (uses_.reads[arrays[i]] || uses_.writes[arrays[i]])
        arguments.push_back({arrays[i], operands[i]});
    }
    for (const Group& group : group_by_roots(arguments)) bind(group);
    const lang::Outcome outcome = lang::run_bound(bound_, operands_, /*may_fuse=*/true);
    for (const auto& [operand, take] : takers_) take(outcome.memory[operand]);
    return outcome.results;
  }

 private:
  int next_operand() const { return static_cast<int>(operands_.size()); }

  void bind_whole(int array, const Tensor& value) {
    bound_.bindings[array] = Binding::whole(next_operand(), value.shape());
    operands_.push_back(value);
  }

  void bind(const Group& group) {
    if (std::ranges::none_of(group, [&](const Argument& one) { return uses_.writes[one.array]; })) {
      for (const auto& [array, place] : group) bind_whole(array, memory_.read(*place));
    } else if (bind_to_root(group)) {
      return;
    } else if (group.size() == 1) {
      Place* place = group.front().place;
      takers_.emplace_back(next_operand(),
                           [this, place](const Tensor& copy) { memory_.assign(*place, copy); });
      bind_whole(group.front().array, ops::clone(memory_.read(*place)));
    } else {
      bind_to_tables(group);
    }
  }

  bool bind_to_root(const Group& group) {
    Place* root = group.front().place->roots->front();
    for (const auto& [array, place] : group) {
      const std::optional<Binding> binding = strides_within_root(next_operand(), place);
      if (!binding) return false;
      bound_.bindings[array] = *binding;
    }
    takers_.emplace_back(next_operand(),
                         [this, root](const Tensor& contents) { memory_.set(*root, contents); });
    operands_.push_back(root->contents);
    return true;
  }

  void bind_to_tables(const Group& group) {
    Places places;
    for (const Argument& argument : group) places.push_back(argument.place);
    const Places roots = roots_under(places);
    std::vector<Tensor> parts;
    Shape sizes;
    for (const Place* root : roots)
      sizes.push_back(
          parts.emplace_back(with_shape(root->contents, {root->shape().numel()})).numel());

    lang::Code code = *bound_.code;
    std::vector<int> tables;
    for (const auto& [array, place] : group) {
      bind_whole(tables.emplace_back(array), table_of(*place, roots));
      code.arrays[array].dtype = DType::kInt64;
    }
    const auto flat = static_cast<int>(code.arrays.size());
    code.arrays.push_back({.name = code.arrays[tables.front()].name,
                           .dtype = parts.front().dtype(),
                           .extents = {lang::kAnyExtent}});
    // Nothing tells which turns meet, so all run in order.
    lang::run_in_order(code);
    access_through_tables(code, code.body, tables, flat);
    for (lang::Function& function : code.functions)
      access_through_tables(code, function.body, tables, flat);
    bound_.code = std::make_shared<const lang::Code>(std::move(code));

    takers_.emplace_back(next_operand(), [this, roots, sizes](const Tensor& all) {
      if (roots.size() == 1) return memory_.set(*roots[0], with_shape(all, roots[0]->shape()));
      const std::vector<Tensor> pieces = ops::split(all, sizes, 0);
      for (size_t i = 0; i < roots.size(); ++i)
        memory_.assign(*roots[i], with_shape(pieces[i], roots[i]->shape()));
    });
    bound_.bindings.emplace_back();
    bind_whole(flat, parts.size() == 1 ? parts.front() : ops::clone(ops::concat(parts, 0)));
  }

  // One more than where each element lies, with the roots end to end.
  static Tensor table_of(Place& place, const Places& roots) {
    Tensor table = ops::zeros(place.shape(), DType::kInt64);
    Dim start = 0;
    for (Place* root : roots) {
      if (std::ranges::count(*place.roots, root) > 0) {
        const Tensor positions = positions_within(*root, place);
        table = ops::where(ops::less(positions, 0), table, ops::add(positions, start + 1));
      }
      start += root->shape().numel();
    }
    return table;
  }

  lang::BoundCode bound_;
  lang::Uses uses_;
  Memory& memory_;
  std::vector<Tensor> operands_;
  // What becomes of each operand that the kernel writes.
  std::vector<std::pair<int, std::function<void(const Tensor&)>>> takers_;
};

}  // namespace

std::vector<Tensor> run_kernel(const Node& node, const Places& operands, Memory& memory) {
  // Only the runtime makes a node that is bound already, and its operands are inputs that lie
  // apart.
  if (!node.op->is_internal())
    return Binder(node.attributes.get<lang::CodePtr>("code"), memory).run(operands);
  std::vector<Tensor> contents;
  for (Place* operand : operands) contents.push_back(memory.read(*operand));
  const lang::Outcome outcome =
      lang::run_bound(lang::BoundCode::from(node.attributes), contents, /*may_fuse=*/false);
  for (const size_t operand : node.written) {
    PLAIT_CHECK(operands[operand]->view == nullptr);
    memory.set(*operands[operand], outcome.memory[operand]);
  }
  return outcome.results;
}

}  // namespace plait::passes
