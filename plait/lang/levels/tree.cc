#include "plait/lang/levels/tree.h"

#include <algorithm>

#include "plait/core/error.h"
#include "plait/core/storage.h"
#include "plait/graph/builder.h"
#include "plait/graph/inference.h"
#include "plait/graph/lang/code.h"
#include "plait/graph/pools.h"
#include "plait/graph/reserved.h"
#include "plait/lang/levels/addressing.h"

namespace plait::lang::levels {
namespace {

// What one pool reserves at most, unless its level is given a capacity. A process has address space
// for some two thousand such.
constexpr double kMostPoolBytes = 0x1p36;
// The same for a pool whose vast blocks are mostly inactive, as long lists are.
constexpr double kMostThinPoolBytes = 0x1p40;
// A graph, a session and a fork each reserve the pools again.
constexpr double kCopies = 4;
// Once one in so many slots has died, a search of them all costs little more than a list.
constexpr int64_t kSlotsForListed = 8;
// A device commits all of the list.
constexpr int64_t kMostListed = int64_t{1} << 20;

bool can_reserve(double bytes) {
  try {
    return bytes < 0x1p62 && Storage::reserve(static_cast<size_t>(bytes)) != nullptr;
  } catch (const Error& error) {
    if (error.kind() != ErrorKind::kMemory) throw;
    return false;
  }
}

Tensor variable_for(const Store& store, const Graph& graph) {
  std::erase_if(store.variables, [](const auto& known) { return known.first.expired(); });
  for (const auto& [owner, value] : store.variables) {
    if (owner.lock().get() == &graph) return Tensor(value);
  }
  Tensor made = variable(store.tensor(), store.name());
  store.variables.emplace_back(graph.shared_from_this(), made.value());
  return made;
}

}  // namespace

int64_t Node::extent(int64_t axis) const {
  const auto found = std::ranges::find(axes, axis);
  return found == axes.end() ? 1 : shape[found - axes.begin()];
}

Ints Node::cells_in(const Node* above) const {
  Ints cells = shape;
  for (int i = 0; above != nullptr && i < rank(); ++i) cells[i] /= above->extent(axes[i]);
  return cells;
}

bool Node::lies_within(const Node& other) const {
  return this == &other || (parent != nullptr && parent->lies_within(other));
}

const Node* Node::sparse() const {
  return kind != Kind::kDense ? this : parent == nullptr ? nullptr : parent->sparse();
}

std::vector<const Node*> Node::masks() const {
  std::vector<const Node*> found;
  for (const Node* node = this; node != pointer; node = node->parent) {
    if (node->kind != Kind::kDense) found.push_back(node);
  }
  return found;
}

std::string Node::name() const {
  const auto first = std::ranges::find_if(tree->stores, [&](const Store& store) {
    return store.kind == Store::Kind::kField && store.node->lies_within(*this);
  });
  int depth = 0;
  for (const Node* above = parent; above != nullptr; above = above->parent)
    depth += above->kind == kind ? 1 : 0;
  return cat(first == tree->stores.end() ? "" : first->field_name + ".",
             kind == Kind::kPointer     ? "pointer"
             : kind == Kind::kBitmasked ? "bitmasked"
             : kind == Kind::kDynamic   ? "dynamic"
                                        : "dense",
             depth > 0 ? cat(depth + 1) : "");
}

const Node* Store::pointer() const {
  return kind == Kind::kCount ? nullptr : (kind == Kind::kTable ? node->parent : node)->pointer;
}

Ints Store::block() const {
  if (kind == Kind::kCount)
    return {kFirstDead + std::min(capacity_of(*node) / kSlotsForListed, kMostListed)};
  if (kind == Kind::kOwners) return {};
  Ints extents = node->cells_in(pointer());
  extents.insert(extents.end(), element.begin(), element.end());
  return extents;
}

TensorType Store::type() const {
  Ints extents = block();
  if (pointer() != nullptr) extents.insert(extents.begin(), capacity_of(*pointer()) + 1);
  TensorType type{dtype, Shape(extents)};
  check_type(type, name());
  return type;
}

std::string Store::name() const {
  // The field's own name would pass this off as its dense form.
  if (kind == Kind::kField)
    return field_name + (pointer() != nullptr        ? ".pool"
                         : node->sparse() != nullptr ? ".cells"
                                                     : "");
  const auto is_user = [&](const Node& user) {
    return user.entries == this || user.visits == this;
  };
  const auto user = std::ranges::find_if(node->tree->nodes, is_user);
  return (user == node->tree->nodes.end() ? *node : *user).name() +
         (kind == Kind::kTable     ? ".slots"
          : kind == Kind::kLengths ? ".lengths"
          : kind == Kind::kMask    ? ".mask"
          : kind == Kind::kVisits  ? ".visits"
          : kind == Kind::kOwners  ? ".owners"
                                   : ".count");
}

const Tensor& Store::tensor() const {
  const std::lock_guard lock(node->tree->mutex);
  if (held.defined()) return held;
  const TensorType whole = type();
  const Node* level = pointer();
  if (level == nullptr || !level->is_elastic || node->tree->device == "cpu")
    return held = reserved_zeros(whole, node->tree->device);
  std::vector<Tensor> pools;
  for (const Store& other : node->tree->stores) {
    if (other.pointer() != level) continue;
    if (!other.held.defined()) other.held = reserved_zeros(other.type(), node->tree->device);
    pools.push_back(other.held);
  }
  note_level(pools);
  return held;
}

int64_t capacity_of(const Node& pointer) {
  const std::lock_guard lock(pointer.tree->mutex);
  if (pointer.capacity > 0) return pointer.capacity;
  const Node* above = pointer.parent->pointer;
  double most = count_cells(pointer.cells_in(above));
  if (above != nullptr) most *= static_cast<double>(capacity_of(*above));
  double all_bytes = 0;
  for (const Store& store : pointer.tree->stores) {
    if (store.pointer() != &pointer) continue;
    const double bytes =
        count_cells(store.block()) * store.dtype.word_bytes() / store.dtype.per_word();
    const bool is_thin = is_vast(store.block()) && !store.node->masks().empty();
    most = std::min(most, (is_thin ? kMostThinPoolBytes : kMostPoolBytes) / bytes);
    all_bytes += bytes;
  }
  while (most > 1 && !can_reserve(most * all_bytes * kCopies)) most /= 2;
  pointer.is_elastic = most * all_bytes > kFirstPoolBytes;
  return pointer.capacity = static_cast<int64_t>(std::clamp<double>(most, 1, kMostExtent - 1));
}

Tensor operand_for(const Store& store) {
  const Graph* graph = GraphScope::outermost();
  if (graph == nullptr) return store.tensor();
  const std::lock_guard lock(store.node->tree->mutex);
  // With all of the tree, a session can read and write the field whatever its kernels do.
  for (const Store& other : store.node->tree->stores) {
    if (other.kind != Store::Kind::kVisits) variable_for(other, *graph);
  }
  return variable_for(store, *graph);
}

}  // namespace plait::lang::levels
