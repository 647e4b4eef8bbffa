// To activate a block, turns compete to be the owner of the next slot. Then any of them, winner or
// not, enters the winner in the table and advances the count. So none waits for another, and no
// slot is wasted. A free slot already holds zeros, so a block is whole as soon as it is entered.
#include <utility>

#include "plait/core/strings.h"
#include "plait/lang/levels/addressing.h"

namespace plait::lang::levels {

Integer Addressing::activated(const Cell& cell, Integer slot, std::optional<Integer> wanted,
                              const std::string& origin) {
  const Node& pointer = *cell.node->pointer;
  const int result = pen_.variable(slot);
  pen_.when(wanted ? slot.equals(0) & *wanted : slot.equals(0), [&] {
    const int function = activation_of(pointer, origin);
    const int given = pen_.writer().define({.opcode = Opcode::kCall,
                                            .operands = ids_of(cell.above(pointer).index),
                                            .function = function,
                                            .site = pen_.add_site({Site::Kind::kCall, origin})},
                                           DType::kInt32);
    pen_.store(result, {}, pen_.value(given));
  });
  return pen_.load(result);
}

int Addressing::activation_of(const Node& pointer, const std::string& origin) {
  if (const auto known = activations_.find({&pointer, origin}); known != activations_.end())
    return known->second;
  Function made{.name = "activate_" + pointer.name(), .results = {DType::kInt32}};
  pen_.into(made.body, false, [&] {
    Cell cell{&pointer, {}};
    for (int i = 0; i < pointer.rank(); ++i)
      cell.index.push_back(pen_.value(pen_.writer().new_value(DType::kInt32)));
    made.parameters = ids_of(cell.index);
    write_activation(cell, origin);
  });
  std::vector<Function>& functions = pen_.code().functions;
  functions.push_back(std::move(made));
  return activations_[{&pointer, origin}] = static_cast<int>(functions.size()) - 1;
}

void Addressing::write_activation(const Cell& cell, const std::string& origin) {
  const Node& pointer = *cell.node;
  const Cell parent = cell.above(*pointer.parent);
  Slot above = slot_of(parent, parent.node->pointer);
  if (above) above = activated(parent, *above, std::nullopt, origin);
  for (const Node* level : parent.node->masks())
    mark(parent.above(*level).within(level->pointer), above);

  const int table = array_of(*pointer.entries), owners = array_of(*pointer.owners);
  const int count = array_of(*pointer.count);
  const Integer capacity = last_slot(pointer);
  const Integers place = place_of(*pointer.entries, cell, above), in_use = {pen_.constant(kInUse)};
  const Integer zero = pen_.constant(0), nobody = pen_.constant(0, pointer.owners->dtype);
  Integer self = nobody;
  for (int i = 0; i < pointer.rank(); ++i)
    self = self * pointer.shape[i] + cell.index[i].as(nobody.dtype());
  self = self + 1;

  // The count is read before the table. All the slots that it counts have been entered, so a block
  // that is missing from the table owns none of them.
  const int last = pen_.variable(pen_.load_atomically(count, in_use));
  const int found = pen_.variable(zero);
  pen_.repeat([&] {
    const Integer entry = pen_.load_atomically(table, place);
    const Integer used = pen_.load(last), next = used + 1;
    pen_.store(found, {}, entry);
    pen_.leave_if((!entry.equals(0)) | !(used < capacity));
    const Integer earlier = pen_.exchange(owners, {next}, nobody, self);
    pen_.when(earlier.equals(0), [&] { pen_.exchange(table, place, zero, next); });
    pen_.when(!earlier.equals(0), [&] {
      pen_.exchange(table, entry_of(cell_of(pointer, earlier), /*is_contended=*/true), zero, next);
    });
    pen_.store(last, {}, pen_.exchange(count, in_use, used, next).with(ScalarOp::kMax, next));
  });
  const Integer entry = pen_.load(found);
  pen_.when(entry.equals(0), [&] {
    const std::string text = cat("cannot activate another block of ", pointer.name(), ": all ");
    const Site::Field count{DType::kInt32, "",
                            pointer.is_elastic
                                ? " of its pool are in use. On a device, a pool grows only between "
                                  "launches, unless the level is given a capacity"
                                : " of its pool are in use; give the level a larger capacity"};
    pen_.say(Opcode::kFail, pen_.add_site({Site::Kind::kExhaustion, origin, text, {count}}),
             {capacity});
  });
  // A block that this kernel has deactivated gets its slot back.
  pen_.when(entry < 0, [&] { pen_.exchange(table, place, entry, -entry); });
  pen_.emit({.opcode = Opcode::kReturn, .operands = {entry.with(ScalarOp::kMax, -entry).id}});
}

void Addressing::mark(const Cell& cell, const Slot& slot) {
  const Node& node = *cell.node;
  const int marks = array_of(*node.entries);
  if (node.kind == Node::Kind::kBitmasked)
    return pen_.store(marks, with_slot(slot, cell.index), pen_.truth(true));
  pen_.when(!is_marked(cell, slot, *node.entries), [&] {
    Integers operands = with_slot(slot, cell.index);
    operands.back() = operands.back() + 1;
    pen_.emit({.opcode = Opcode::kAtomic,
               .operands = ids_of(operands),
               .op = ScalarOp::kMax,
               .array = marks});
  });
}

void Addressing::deactivate(const Cell& cell) {
  const Node& node = *cell.node;
  if (node.kind == Node::Kind::kDense) return;
  const Slot slot = slot_of(cell, node.entries->pointer());
  if (node.kind == Node::Kind::kPointer) return unlink(node, place_of(*node.entries, cell, slot));
  Cell own = cell.within(node.pointer);
  if (node.kind == Node::Kind::kBitmasked)
    return pen_.when(is_marked(own, slot, *node.entries), [&] { clear(node, own.index, slot); });
  const Integer length = length_of(own, slot, *node.entries);
  pen_.when(length.at_least(1), [&] {
    pen_.for_each({{pen_.constant(0), length}}, false, [&](const Integers& position) {
      Integers index = own.index;
      index.back() = position[0];
      clear(node, index, slot);
    });
    pen_.store(array_of(*node.entries), with_slot(slot, own.above(*node.parent).index),
               pen_.constant(0));
  });
}

// The block is zeros before its entry changes, so whoever revives it finds it whole.
void Addressing::unlink(const Node& pointer, const Integers& entry) {
  const int table = array_of(*pointer.entries);
  const Integer slot = pen_.load(table, entry);
  pen_.when(slot.at_least(1), [&] {
    clear(pointer, Integers(pointer.rank(), pen_.constant(0)), as_slot(slot, last_slot(pointer)));
    const int count = array_of(*pointer.count);
    const Integer tally = pen_.constant(kDead);
    const Integer has_killed = pen_.exchange(table, entry, slot, -slot).equals(slot);
    // Once the list has overflowed, the number no longer matters.
    const int64_t room = pointer.count->block()[0] - kFirstDead;
    pen_.when(has_killed & (pen_.load(count, {tally}) < room + 1), [&] {
      const int earlier = pen_.writer().define({.opcode = Opcode::kAtomic,
                                                .operands = {tally.id, pen_.constant(1).id},
                                                .op = ScalarOp::kAdd,
                                                .array = count},
                                               DType::kInt32);
      pen_.store(count, {pen_.value(earlier) + kFirstDead}, slot);
    });
  });
}

void Addressing::clear(const Node& node, const Integers& index, const Slot& slot) {
  sweep(node, index, slot, [&](const Store& store, const Integers& at) {
    if (store.kind == Store::Kind::kTable) return unlink(*store.node, with_slot(slot, at));
    pen_.store(array_of(store), with_slot(slot, at), pen_.constant(0, store.dtype));
  });
}

}  // namespace plait::lang::levels
