#include "plait/graph/footprints.h"

#include <algorithm>
#include <iterator>
#include <map>
#include <ranges>
#include <span>
#include <unordered_set>
#include <utility>

#include "plait/graph/accesses.h"
#include "plait/graph/op.h"

namespace plait {
namespace {

bool is_alias(const Value& value) {
  return value.producer != nullptr && value.producer->op->effect() != Effect::kPure;
}

// The operands whose memory the result of a view or a write shows.
std::span<const Value* const> shown_by(const Node& node) {
  const bool view = node.op->effect() == Effect::kView;
  return std::span(node.inputs).first(view ? node.op->shown_operands(node.inputs.size()) : 1);
}

// Whether the node's result can show an element twice though no operand does.
bool can_add_repeats(const Node& node) {
  return node.op->effect() == Effect::kView &&
         (node.op->pure().is_repeating() || shown_by(node).size() > 1);
}

bool is_loop_variable(const Dim& symbol) { return symbol.atom()->kind == Atom::Kind::kIndex; }

}  // namespace

Footprints::Footprints(const std::vector<const Value*>& values) {
  std::map<int, const Value*> pending;
  std::unordered_map<const Value*, int> by_root;  // Null stands for any join, which may show all.
  const auto root_of = [](const Value& value) {
    return is_alias(*value.root) ? nullptr : value.root;
  };
  const auto reach = [&](const Value* value) {
    if (pending.emplace(value->id, value).second) ++by_root[root_of(*value)];
  };
  std::ranges::for_each(values, reach);
  // Latest first, so that every way to a value has been followed by the time that it is looked at.
  while (!pending.empty()) {
    const Value& value = *pending.extract(std::prev(pending.end())).mapped();
    const Value* root = root_of(value);
    const bool last_of_root = --by_root[root] == 0;
    const bool alone =
        pending.empty() || (root != nullptr && last_of_root && by_root[nullptr] == 0);
    if (is_alias(value) && (value.repeats || !alone)) {
      std::ranges::for_each(shown_by(*value.producer), reach);
    } else {
      links_.emplace(&value, &link_to_itself(value));
    }
  }
}

Footprints::Footprints(Footprints& outer, const Graph& body, std::vector<const Value*> arguments)
    : outer_(&outer) {
  for (size_t i = 0; i < arguments.size(); ++i)
    arguments_.emplace(body.inputs()[i], Argument{arguments[i], outer.roots(*arguments[i])});
}

const ViewFootprint& Footprints::of(const Value& value) {
  return expand(link(value), value.shape());
}

const ViewFootprint& Footprints::read_by(const Node& node) {
  link(*node.inputs.front());
  return expand(link_through(node), node.output()->shape());
}

std::vector<const Value*> Footprints::roots(const Value& value) const {
  std::vector<const Value*> own = roots_of(value);
  if (outer_ == nullptr) return own;
  std::vector<const Value*> all;
  std::unordered_set<const Value*> seen;
  for (const Value* root : own) {
    const auto argument = arguments_.find(root);
    for (const Value* found :
         argument == arguments_.end() ? std::vector{root} : argument->second.roots) {
      if (seen.insert(found).second) all.push_back(found);
    }
  }
  return all;
}

bool Footprints::may_repeat(const Value& value, std::vector<const Value*>& cleared) {
  // Whatever follows the last broadcast or join keeps elements apart, so a proof for any view on
  // this path serves all those after it. The early ones have the simpler maps.
  constexpr size_t kMostTried = 16;
  std::vector<const Value*> path = {&value};
  while (!can_add_repeats(*path.back()->producer)) {
    path.push_back(path.back()->producer->inputs.front());
    if (!path.back()->repeats) break;
  }
  const auto proves = [&](size_t step) {
    const Value& view = *path[step];
    if (view.repeats && plait::may_repeat(of(view)) &&
        plait::may_repeat(Footprints({&view}).of(view))) {
      return false;
    }
    cleared.insert(cleared.end(), path.begin(), path.begin() + static_cast<int64_t>(step) + 1);
    return true;
  };
  const size_t last = path.size() - 1;
  if (proves(last) || (last > 0 && proves(0))) return false;
  for (size_t tried = 1; tried < std::min(last, kMostTried); ++tried) {
    if (proves(last - tried)) return false;
  }
  return true;
}

const Piece& Footprints::link(const Value& value) {
  for (std::vector<const Value*> pending = {&value}; !pending.empty();) {
    const Value* next = pending.back();
    const size_t waiting = pending.size();
    if (!links_.contains(next)) {
      if (is_alias(*next)) {
        for (const Value* operand : shown_by(*next->producer)) {
          if (!links_.contains(operand)) pending.push_back(operand);
        }
      }
      if (pending.size() > waiting) continue;
      links_.emplace(next, &derive_link(*next));
    }
    pending.pop_back();
  }
  return *links_.at(&value);
}

// The operands' links are known.
const Piece& Footprints::derive_link(const Value& value) {
  if (const auto found = arguments_.find(&value); found != arguments_.end()) {
    const Value& argument = *found->second.value;
    const Piece& passed = outer_->link(argument);
    if (argument.shape() == value.shape()) return passed;
    return pieces_.emplace_back(
        compose({nullptr, index_over(value.shape(), "i")}, passed, argument.shape(), new_name()));
  }
  if (!is_alias(value)) return link_to_itself(value);
  const Node& node = *value.producer;
  if (node.op->effect() == Effect::kWrite) return *links_.at(node.inputs.front());
  if (shown_by(node).size() == 1) return link_through(node);
  Base& base = bases_.emplace_back(value.shape(), &value, /*joins=*/true);
  const std::vector<Piece> steps = steps_of(node);
  for (size_t i = 0; i < steps.size(); ++i) {
    const Value& part = *node.inputs[i];
    base.add_part(steps[i], *links_.at(&part), part.shape(), new_name());
  }
  return pieces_.emplace_back(Piece::all_of(base));
}

const Piece& Footprints::link_to_itself(const Value& value) {
  return pieces_.emplace_back(Piece::all_of(bases_.emplace_back(value.shape(), &value)));
}

const Piece& Footprints::link_through(const Node& node) {
  const Value& source = *node.inputs.front();
  const Piece& inner = *links_.at(&source);
  // What is lost stays lost, so a long chain costs nothing more from there on.
  if (!inner.exact) return inner;
  return pieces_.emplace_back(compose(steps_of(node).front(), inner, source.shape(), new_name()));
}

std::vector<Piece> Footprints::steps_of(const Node& node) {
  const OpDef& op = node.op->pure();
  const Shape& shape = node.output()->shape();
  std::vector<Piece> steps(op.shown_operands(node.inputs.size()), {.possible = false});
  if (shape.numel() == 0) return steps;
  const Index index = index_over(shape, "i");
  if (op.view_map())
    return {{nullptr, op.view_map()({index, node.inputs[0]->shape(), shape, node.attributes})}};

  Node pure = node;
  pure.op = &op;
  const std::vector<Access> accesses = accesses_of(pure, index);
  const std::string name = new_name();
  for (const Access& access : accesses) {
    if (access.operand >= steps.size()) {
      PLAIT_CHECK(access.index.is_static(), op.name(), " has a start for each element");
      continue;
    }
    Piece& step = steps[access.operand];
    PLAIT_CHECK(!step.possible, op.name(), " shows an operand in two ways");
    step = {nullptr, access.index};
    step.index = access.index.substitute([&](const Dim& atom) -> std::optional<Dim> {
      if (!is_loop_variable(atom) || std::ranges::find(index, atom) != index.end())
        return std::nullopt;
      // A start that comes from data is like a named dimension: unknown, but the same wherever the
      // view is used. The null keeps its name apart from those that programs give.
      const Dim start('\0' + name + atom.atom()->name);
      step.require_within(start, atom.atom()->left);
      return start;
    });
    const Shape& extents = node.inputs[access.operand]->shape();
    for (size_t axis = 0; access.conditional && axis < extents.size(); ++axis)
      step.require_within(step.index[axis], extents[axis]);
  }
  return steps;
}

const ViewFootprint& Footprints::expand(const Piece& link, const Shape& shape) {
  // Views of different shapes may share an inexact link.
  std::list<ViewFootprint>& known = footprints_[&link];
  const auto found = std::ranges::find(known, shape, &ViewFootprint::shape);
  return found != known.end() ? *found : known.emplace_back(link, shape);
}

std::string Footprints::new_name() {
  return outer_ != nullptr ? outer_->new_name() : 't' + std::to_string(names_++);
}

}  // namespace plait
