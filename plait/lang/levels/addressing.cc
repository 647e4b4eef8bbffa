#include "plait/lang/levels/addressing.h"

#include <utility>

namespace plait::lang::levels {

Cell Cell::above(const Node& ancestor) const {
  Cell cell{&ancestor, {}};
  const Ints cells = node->cells_in(&ancestor);
  for (int i = 0; i < node->rank(); ++i) {
    if (ancestor.axes.contains(node->axes[i])) cell.index.push_back(index[i] / cells[i]);
  }
  return cell;
}

Cell Cell::within(const Node* pointer) const {
  const Ints block = node->cells_in(pointer);
  Cell cell = *this;
  for (int i = 0; i < node->rank(); ++i) {
    // The first tensor that has an axis sees whether its index is out of range.
    if (block[i] < node->shape[i]) cell.index[i] = index[i] % block[i];
  }
  return cell;
}

Integers with_slot(const Slot& slot, Integers indices) {
  if (slot) indices.insert(indices.begin(), *slot);
  return indices;
}

Integer as_slot(Integer number, Integer last) {
  return number.with(ScalarOp::kMax, 0).with(ScalarOp::kMin, last.as(number.dtype()));
}

int Addressing::array_of(const Store& store) {
  std::vector<Array>& arrays = pen_.code().arrays;
  const auto [entry, is_new] = arrays_.try_emplace(&store, static_cast<int>(arrays.size()));
  if (is_new) {
    arrays.push_back(
        {.name = store.name(), .dtype = store.dtype, .extents = store.type().shape.sizes()});
    if (store.pointer() != nullptr && store.pointer()->is_elastic) {
      arrays.back().extents.front() = kAnyExtent;
      arrays.back().is_pool = true;
    }
    stores_.push_back(&store);
  }
  return entry->second;
}

Integers Addressing::place_of(const Store& store, const Cell& cell, const Slot& slot) {
  return with_slot(slot, cell.within(store.pointer()).index);
}

Slot Addressing::slot_of(const Cell& cell, const Node* pointer) {
  if (pointer == nullptr) return std::nullopt;
  const Store& table = *pointer->entries;
  const Cell own = cell.above(*pointer);
  const Integer entry =
      pen_.load(array_of(table), place_of(table, own, slot_of(own, table.pointer())));
  // The upper bound changes nothing, but proves that accesses to the pools are in range.
  return as_slot(entry, last_slot(*pointer));
}

// Every kernel asks the owners, so that no pool is given fewer rows than there are slots in use.
Integer Addressing::last_slot(const Node& pointer) {
  const int64_t capacity = capacity_of(pointer);
  if (!pointer.is_elastic) return pen_.constant(capacity);
  const Instruction rows{.opcode = Opcode::kExtent, .array = array_of(*pointer.owners)};
  return pen_.value(pen_.writer().define(rows, DType::kInt32)) - 1;
}

Integer Addressing::is_active(const Cell& cell) {
  const Node* level = cell.node->sparse();
  if (level == nullptr) return pen_.truth(true);
  const Slot slot = slot_of(cell, level->pointer);
  if (level->kind == Node::Kind::kPointer) return slot->at_least(1);
  return is_marked(cell.above(*level).within(level->pointer), slot, *level->entries);
}

Integer Addressing::is_marked(const Cell& cell, const Slot& slot, const Store& marks) {
  if (cell.node->kind == Node::Kind::kDynamic)
    return cell.index.back() < length_of(cell, slot, marks);
  return pen_.load(array_of(marks), with_slot(slot, cell.index));
}

Integer Addressing::length_of(const Cell& cell, const Slot& slot, const Store& marks) {
  return pen_.load(array_of(marks), with_slot(slot, cell.above(*cell.node->parent).index))
      .clamped(0, cell.node->shape.back());
}

Integer Addressing::count_of(const Node& pointer) {
  return as_slot(pen_.load(array_of(*pointer.count), {pen_.constant(kInUse)}), last_slot(pointer));
}

Cell Addressing::cell_of(const Node& pointer, Integer owner) {
  Cell cell{&pointer, {}};
  Integer position = (owner - 1).with(ScalarOp::kMax, 0);
  for (int i = pointer.rank(); i-- > 0;) {
    cell.index.insert(cell.index.begin(), (position % pointer.shape[i]).as(DType::kInt32));
    position = position / pointer.shape[i];
  }
  return cell;
}

Integers Addressing::entry_of(const Cell& cell, bool is_contended) {
  const Store& table = *cell.node->entries;
  const Node* above = table.pointer();
  if (above == nullptr) return cell.index;
  const Integers place = entry_of(cell.above(*above), is_contended);
  const int slots = array_of(*above->entries);
  const Integer entry = is_contended ? pen_.load_atomically(slots, place) : pen_.load(slots, place);
  // The block above may be dead.
  return place_of(table, cell, as_slot(entry.with(ScalarOp::kMax, -entry), last_slot(*above)));
}

}  // namespace plait::lang::levels
