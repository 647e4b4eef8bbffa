#include <algorithm>
#include <utility>

#include "plait/core/strings.h"
#include "plait/lang/levels/lower.h"

namespace plait::lang::levels {
namespace {

using Kind = StandIn::Kind;

std::string tuple(const Ints& items) {
  return cat("(", join(items), items.size() == 1 ? ",)" : ")");
}

}  // namespace

Accesses::Accesses(Addressing& addressing, const StandIns& stand_ins)
    : addressing_(addressing),
      pen_(addressing.pen()),
      stand_ins_(stand_ins),
      constants_(pen_.code()) {
  visit(pen_.code().body, [&](const Instruction& access, const StandIn& stand_in) {
    if (stand_in.kind == Kind::kExtent) extents_[access.results[0]] = stand_in.node;
    deactivates_ = deactivates_ || stand_in.kind == Kind::kDeactivation;
  });
}

void Accesses::visit(const Block& block,
                     const std::function<void(const Instruction&, const StandIn&)>& see) {
  std::vector<bool> called(pen_.code().functions.size());
  const std::function<void(const Instruction&)> look = [&](const Instruction& instruction) {
    const StandIn* stand_in = is_access(instruction) ? stand_ins_.find(instruction.array) : nullptr;
    if (stand_in != nullptr) see(instruction, *stand_in);
    if (instruction.opcode != Opcode::kCall || called[instruction.function]) return;
    called[instruction.function] = true;
    walk(std::as_const(pen_.code().functions[instruction.function].body), look);
  };
  walk(block, look);
}

const Node* Accesses::level_of(const Instruction& loop) const {
  if (loop.opcode != Opcode::kFor) return nullptr;
  const auto found = extents_.find(loop.operands[1]);
  return found == extents_.end() ? nullptr : found->second;
}

bool Accesses::has_fixed_entry(const Instruction& access) const {
  const Ints& extents = pen_.code().arrays[access.array].extents;
  for (size_t axis = stand_ins_.find(access.array)->node->rank(); axis < extents.size(); ++axis) {
    const std::optional<int64_t> index = constants_.of(access.operands[axis]);
    if (!index || *index < 0 || *index >= extents[axis]) return false;
  }
  return true;
}

int64_t Accesses::entry_of(const Instruction& access, size_t axis) const {
  return *constants_.of(access.operands[stand_ins_.find(access.array)->node->rank() + axis]);
}

void Accesses::lower(Block& block, const Special& special) {
  const auto known = std::ssize(visited_);
  for (Instruction& instruction : block) lower(instruction, special);
  visited_.erase(visited_.begin() + known, visited_.end());
}

void Accesses::lower(Instruction& instruction, const Special& special) {
  if (special && special(instruction)) return;
  if (const Node* node = level_of(instruction))
    return lower_serial_loop(instruction, *node, special);
  if (is_access(instruction) && stand_ins_.find(instruction.array) != nullptr)
    return lower_access(instruction);
  for (Block* inner : {&instruction.body, &instruction.otherwise}) {
    Block lowered;
    pen_.into(lowered, pen_.is_in_parallel() || instruction.parallel,
              [&] { lower(*inner, special); });
    *inner = std::move(lowered);
  }
  pen_.emit(std::move(instruction));
}

// It is one loop, so that a break leaves it. Without one, an inner loop stops at the end of a list.
void Accesses::lower_serial_loop(Instruction& loop, const Node& node, const Special& special) {
  const Node* pointer = node.pointer;
  const Ints block = node.cells_in(pointer);
  std::vector<Pen::Turns> axes = pen_.turns_of(block);
  if (pointer != nullptr)
    axes.insert(axes.begin(), {pen_.constant(1), addressing_.count_of(*pointer) + 1});
  const auto visit_cell = [&](const Integers& at) {
    Cell cell{&node, Integers(at.end() - node.rank(), at.end())};
    if (pointer != nullptr) {
      const Integer owner = pen_.load(addressing_.array_of(*pointer->owners), {at[0]});
      const Integers first = addressing_.cell_of(*pointer, owner).index;
      for (int i = 0, own = 0; i < node.rank(); ++i) {
        if (pointer->axes.contains(node.axes[i]))
          cell.index[i] = first[own++] * block[i] + cell.index[i];
      }
    }
    for (int i = 0; i < node.rank(); ++i) pen_.writer().rename(cell.index[i].id, loop.results[i]);
    pen_.when(addressing_.is_active(cell), [&] { lower(loop.body, special); });
  };
  if (node.kind != Node::Kind::kDynamic || has_own(loop.body, Opcode::kBreak))
    return pen_.for_each(axes, false, visit_cell);
  axes.pop_back();
  pen_.for_each(axes, false, [&](Integers at) {
    at.push_back(pen_.constant(0));
    const Integer length =
        addressing_.length_of({&node, Integers(at.end() - node.rank(), at.end())},
                              pointer != nullptr ? at[0] : Slot(), *node.entries);
    pen_.for_each({{at.back(), length}}, false, [&](const Integers& position) {
      at.back() = position[0];
      visit_cell(at);
    });
  });
}

void Accesses::report(const Instruction& access, const Integers& indices) {
  const Array array = pen_.code().arrays[access.array];
  const bool is_tuple = array.rank() != 1;
  const bool shifted = std::ranges::any_of(array.first_index, [](int64_t i) { return i != 0; });
  Site site{Site::Kind::kRange, pen_.code().sites[access.site].origin,
            cat("Out of bound access: index ", is_tuple ? "(" : "")};
  Integers words;
  for (size_t axis = 0; axis < indices.size(); ++axis) {
    site.fields.push_back({DType::kInt64, "", ", "});
    words.push_back(indices[axis].as(DType::kInt64) +
                    (axis < array.first_index.size() ? array.first_index[axis] : 0));
  }
  site.fields.back().after =
      cat(is_tuple ? ")" : "", " of ", array.name, ", whose shape is ", tuple(array.extents),
          shifted ? cat(" and offset is ", tuple(array.first_index)) : "");
  pen_.say(Opcode::kPrint, pen_.add_site(std::move(site)), words);
}

Accesses::Visited Accesses::visit_of(const Instruction& access, bool is_activated) const {
  const Node* node = stand_ins_.find(access.array)->node;
  return {node, {access.operands.begin(), access.operands.begin() + node->rank()}, is_activated};
}

const Accesses::Visited* Accesses::find(const Visited& wanted) const {
  const auto found = std::ranges::find_if(visited_, [&](const Visited& earlier) {
    return earlier.node == wanted.node && earlier.indices == wanted.indices &&
           earlier.is_activated == wanted.is_activated;
  });
  return found == visited_.end() ? nullptr : &*found;
}

Slot Accesses::prepare_write(const Instruction& access, const Cell& cell, Integer in_range,
                             const Known& is_known_active) {
  const Node& node = *cell.node;
  Visited own = visit_of(access, true);
  const bool may_share = !deactivates_ && has_fixed_entry(access);
  if (const Visited* earlier = may_share ? find(own) : nullptr) return earlier->slot;
  const auto is_known = [&](const Node& level) {
    return is_known_active && is_known_active(level);
  };
  Slot slot = addressing_.slot_of(cell, node.pointer);
  if (slot) slot = pen_.select(in_range, *slot, slot->like(-1));
  if (slot && !is_known(*node.pointer)) {
    const std::string origin = pen_.code().sites[access.site].origin;
    slot = addressing_.activated(cell, *slot, std::nullopt, origin);
  }
  for (const Node* level : node.masks()) {
    if (is_known(*level)) continue;
    pen_.when(in_range, [&] { addressing_.mark(cell.above(*level).within(node.pointer), slot); });
  }
  own.slot = slot;
  if (may_share && stand_ins_.barrier_for(node) == nullptr) visited_.push_back(std::move(own));
  return slot;
}

void Accesses::lower_access(Instruction& access, const Known& is_known_active) {
  const StandIn& stand_in = *stand_ins_.find(access.array);
  const Node& node = *stand_in.node;
  const auto give = [&](Integer result) { pen_.writer().rename(result.id, access.results[0]); };
  if (stand_in.kind == Kind::kExtent) return give(pen_.constant(node.shape[0]));

  const Ints extents = pen_.code().arrays[access.array].extents;
  Integers given;
  Cell cell{&node, {}};
  Integer in_range = pen_.truth(true);
  for (int axis = 0; axis < std::ssize(extents); ++axis) {
    const Integer index = given.emplace_back(pen_.value(access.operands[axis]));
    const bool fits = index.dtype() == DType::kInt32 || index.dtype().bits() < 32;
    const Integer exact = index.as(fits ? DType::kInt32 : DType::kInt64);
    const Integer within = exact.within(extents[axis]);
    in_range = in_range & within;
    if (axis >= node.rank()) continue;
    cell.index.push_back(fits ? exact
                              : pen_.select(within, exact.as(DType::kInt32), pen_.constant(-1)));
  }
  // A field beneath no pointer has its own shape, and so makes its own reports.
  const bool is_whole = stand_in.kind == Kind::kField && node.pointer == nullptr;
  if (!is_whole && !given.empty() && !(has_fixed_entry(access) && find(visit_of(access, false)))) {
    pen_.when(!in_range, [&] { report(access, given); });
    visited_.push_back(visit_of(access, false));
  }

  if (stand_in.kind == Kind::kActivity) return give(in_range & addressing_.is_active(cell));
  if (stand_in.kind == Kind::kDeactivation)
    return pen_.when(in_range, [&] { addressing_.deactivate(cell); });
  if (stand_in.kind == Kind::kActivation)
    return void(prepare_write(access, cell, in_range, is_known_active));

  const bool writes = access.opcode != Opcode::kLoad;
  const Node* barrier = writes ? stand_ins_.barrier_for(node) : nullptr;
  if (barrier != nullptr) {
    const Integer allowed = addressing_.is_active(cell.above(*barrier));
    if (is_whole) {
      pen_.when(!in_range, [&] { report(access, given); });
      access.operands[0] = pen_.select(allowed, cell.index[0], pen_.constant(-1)).id;
      access.site = -1;
    }
    in_range = in_range & allowed;
  }
  const Slot slot = writes ? prepare_write(access, cell, in_range, is_known_active)
                           : addressing_.slot_of(cell, node.pointer);
  if (!is_whole) {
    const std::vector<int> place = ids_of(addressing_.place_of(*stand_in.field, cell, slot));
    std::vector<int>& operands = access.operands;
    operands.insert(operands.erase(operands.begin(), operands.begin() + node.rank()), place.begin(),
                    place.end());
    access.site = -1;
  }
  access.array = addressing_.array_of(*stand_in.field);
  pen_.emit(std::move(access));
}

}  // namespace plait::lang::levels
