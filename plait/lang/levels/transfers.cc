#include "plait/lang/levels/transfers.h"

#include <algorithm>
#include <utility>

#include "plait/graph/pools.h"
#include "plait/lang/builder.h"
#include "plait/lang/nodes.h"

namespace plait::lang::levels {
namespace {

using Indices = std::vector<Expr>;

Indices joined(Indices first, const Indices& second) {
  first.insert(first.end(), second.begin(), second.end());
  return first;
}

void for_entries(Builder& b, const Ints& element, const std::function<void(const Indices&)>& body,
                 const Indices& outer = {}) {
  if (outer.size() == element.size()) return body(outer);
  b.serial_for(element[outer.size()],
               [&](const Expr& i) { for_entries(b, element, body, joined(outer, {i})); });
}

// `body` gets the indices of each scalar of each active cell, and those within its element.
void for_scalars(Builder& b, const Part& part,
                 const std::function<void(const Indices&, const Indices&)>& body) {
  b.for_active(Level(*part.field.node), [&](const Indices& cell) {
    for_entries(b, part.element(), [&](const Indices& entry) { body(joined(cell, entry), entry); });
  });
}

using Scalars = std::function<Place(const Indices&)>;

Scalars scalars_of(Builder& b, const Part& part) {
  return [grid = b.field(Field(part.field.node->tree->share(part.field))),
          entry = Indices(part.entry.begin(), part.entry.end())](const Indices& at) {
    return grid.at(joined(at, entry));
  };
}

// Takes a cell of `level`, which is the field's or one above it, and looks at all that lies in it.
void activate_unless_zero(Builder& b, const Part& part, const Scalars& source, const Node& level,
                          const Indices& cell) {
  const Node& node = *part.field.node;
  const DType dtype = part.field.dtype;
  const Ints element = part.element();
  Ints extents = node.cells_in(&level);
  extents.insert(extents.end(), element.begin(), element.end());
  const Place any = b.variable(b.constant(0, DType::kInt32));
  for_entries(b, extents, [&](Indices at) {
    for (int i = 0, own = 0; i < node.rank(); ++i) {
      if (level.axes.contains(node.axes[i])) at[i] = cell[own++] * extents[i] + at[i];
    }
    any |= cast(cast(cast(source(at), dtype), dtype.arithmetic()), DType::kBool);
  });
  b.if_then(any != 0, [&] { b.activate(Level(level), cell); });
}

void write_task(Builder& b, Task task, const Part& part) {
  const Scalars cells = scalars_of(b, part);
  const Node& node = *part.field.node;
  const DType dtype = part.field.dtype;
  const auto element_rank = static_cast<int>(part.element().size());
  if (task == Task::kReadAll || task == Task::kWriteAll) {
    const Grid grid = b.array("dense", dtype, node.rank() + element_rank);
    const Scalars dense = [&](const Indices& at) { return grid.at(at); };
    if (task == Task::kReadAll)
      return for_scalars(b, part, [&](auto& at, auto&) { dense(at) = cells(at); });
    if (const Node* level = node.sparse()) {
      b.parallel_for(std::vector<Turns>(level->shape.begin(), level->shape.end()),
                     [&](const Indices& at) { activate_unless_zero(b, part, dense, *level, at); });
    }
    return for_scalars(b, part, [&](auto& at, auto&) { cells(at) = dense(at); });
  }
  if (task == Task::kFill) {
    const Grid element = b.array("element", dtype, element_rank);
    return for_scalars(b, part, [&](auto& at, auto& entry) { cells(at) = element.at(entry); });
  }
  const Grid index = b.array("index", DType::kInt32, 1);
  const Grid element = b.array("element", dtype, element_rank);
  Indices cell;
  for (int axis = 0; axis < node.rank(); ++axis) cell.push_back(index[axis]);
  for_entries(b, part.element(), [&](const Indices& entry) {
    const Place scalar = cells(joined(cell, entry));
    task == Task::kRead ? element.at(entry) = scalar : scalar = element.at(entry);
  });
}

std::shared_ptr<const Transfer> built(std::string name,
                                      const std::function<void(Builder&)>& write) {
  Builder b(std::move(name));
  write(b);
  const Kernel kernel = b.finish();
  Code code = *kernel.code();
  // The lines of this file would tell a user nothing.
  for (Site& site : code.sites) site.origin.clear();
  // A tree keeps its transfers, so they must not keep it.
  Transfer made{seal(std::move(code)), {}};
  for (const StorePtr& store : kernel.stores()) made.stores.push_back(store.get());
  return std::make_shared<const Transfer>(std::move(made));
}

std::shared_ptr<const Transfer> kept(Tree& tree, std::pair<const void*, Ints> key, std::string name,
                                     const std::function<void(Builder&)>& write) {
  const std::lock_guard lock(tree.mutex);
  std::shared_ptr<const Transfer>& known = tree.transfers[key];
  if (known == nullptr) known = built(std::move(name), write);
  return known;
}

}  // namespace

void Transfer::run(std::vector<Tensor> arguments,
                   const std::function<Tensor(const Store&)>& source) const {
  for (const Store* store : stores) arguments.push_back(source(*store));
  repeat_while_pools_grow([&] { call(code, arguments); });
}

std::shared_ptr<const Transfer> transfer(Task task, const Part& part) {
  const bool reads = task == Task::kRead || task == Task::kReadAll;
  Ints what = part.entry;
  what.push_back(static_cast<int64_t>(task));
  return kept(*part.field.node->tree, {&part.field, what},
              (reads ? "read_" : "write_") + part.field.field_name,
              [&](Builder& b) { write_task(b, task, part); });
}

std::shared_ptr<const Transfer> copying(const Part& part, const Part& source) {
  return built("copy_" + source.field.field_name, [&](Builder& b) {
    const Scalars to = scalars_of(b, part), from = scalars_of(b, source);
    b.for_active(Level(*source.field.node), [&](const Indices& at) {
      activate_unless_zero(b, part, from, *part.field.node, at);
    });
    for_scalars(b, part, [&](auto& at, auto&) { to(at) = from(at); });
  });
}

std::shared_ptr<const Transfer> deactivation(const Node& node) {
  return kept(*node.tree, {&node, {}}, "deactivate_all", [&](Builder& b) {
    const Expr wanted = b.scalar("wanted", DType::kBool);
    for (const Node& other : node.tree->nodes) {
      if (other.kind == Node::Kind::kDense || !other.lies_within(node)) continue;
      // A level takes those beneath it along.
      if (const Node* above = other.parent->sparse(); above && above->lies_within(node)) continue;
      const Level level(other);
      b.for_active(level,
                   [&](const Indices& at) { b.if_then(wanted, [&] { b.deactivate(level, at); }); });
    }
  });
}

void tidy(const Tree& tree) {
  const auto has_dead = [](const Store& store) {
    return store.kind == Store::Kind::kCount && store.held.defined() &&
           store.held.at(kDead).as<bool>();
  };
  if (std::ranges::any_of(tree.stores, has_dead))
    deactivation(tree.nodes.front())->run({scalar_tensor(false, DType::kBool)}, &Store::tensor);
}

}  // namespace plait::lang::levels
