#include <algorithm>
#include <map>
#include <numeric>
#include <utility>

#include "plait/core/strings.h"
#include "plait/lang/levels/loops.h"
#include "plait/lang/simplify_passes.h"
#include "plait/lang/stages.h"

namespace plait::lang::levels {
namespace {

using Kind = StandIn::Kind;

// A smaller tile would not repay the finding of its blocks.
constexpr double kFewestCells = 16;
// Nor would shorter rows repay the saving of marks, but for bits.
constexpr int64_t kFewestColumns = 8;

// The dependence test further down cannot see this, where addresses hold slots from a table.
void demote_atomics(Accesses& lowering, Instruction& loop, const Neighbours& neighbours) {
  Code& code = lowering.addressing().pen().code();
  // What may share memory. Other arrays than stand-ins may be views of each other.
  const auto memory_of = [&](int array) {
    return std::pair(lowering.stand_ins().find(array) != nullptr ? array : -1,
                     code.arrays[array].dtype.bits());
  };
  const auto is_shared_write = [&](const Instruction& access) {
    return is_access(access) && access.opcode != Opcode::kLoad && !is_local(code, access.array) &&
           code.arrays[access.array].rank() > 0;
  };
  std::map<std::pair<int, int>, std::set<std::optional<Shifts>>> writes;
  bool calls = false;
  walk(loop.body, [&](const Instruction& access) {
    calls = calls || access.opcode == Opcode::kCall;
    if (is_shared_write(access))
      writes[memory_of(access.array)].insert(neighbours.shifts_of(access));
  });
  if (calls) return;
  rewrite(code, loop.body, [&](Instruction& atomic, Writer& out) {
    if (atomic.opcode != Opcode::kAtomic || is_exchange(atomic) || !is_shared_write(atomic))
      return false;
    const DType dtype = code.arrays[atomic.array].dtype;
    const std::set<std::optional<Shifts>>& cells = writes[memory_of(atomic.array)];
    if (cells.size() > 1 || !*cells.begin() || dtype.is_packed()) return false;
    make_plain(code, atomic, out);
    return false;
  });
}

// Whether control may leave the block that holds it.
bool may_jump(const Instruction& instruction) {
  return is_jump(instruction) || (instruction.opcode == Opcode::kIf &&
                                  (std::ranges::any_of(instruction.body, may_jump) ||
                                   std::ranges::any_of(instruction.otherwise, may_jump)));
}

using Targets = std::set<std::pair<const Node*, Shifts>>;

// The cells that every run of `block` writes, whichever branches it takes.
Targets sure_targets(const Tiling& tiling, const Block& block) {
  Targets targets;
  for (const Instruction& instruction : block) {
    const Tiling::Access* access = tiling.find(instruction);
    if (access != nullptr && access->tiled && access->activates())
      targets.emplace(&access->node(), *access->shifts);
    if (instruction.opcode == Opcode::kLoop) targets.merge(sure_targets(tiling, instruction.body));
    if (instruction.opcode == Opcode::kIf) {
      std::ranges::set_intersection(sure_targets(tiling, instruction.body),
                                    sure_targets(tiling, instruction.otherwise),
                                    std::inserter(targets, targets.end()));
    }
    if (may_jump(instruction)) break;
  }
  return targets;
}

}  // namespace

bool Tiling::Access::activates() const {
  return stand_in->kind == Kind::kActivation ||
         (stand_in->kind == Kind::kField && instruction->opcode != Opcode::kLoad);
}

Tiling::Tiling(Accesses& lowering, Instruction& loop, const Domain& domain) : node_(domain.node()) {
  const Code& code = lowering.addressing().pen().code();
  const Neighbours neighbours = domain.neighbours(code, loop);
  demote_atomics(lowering, loop, neighbours);
  lowering.visit(loop.body, [&](const Instruction& instruction, const StandIn& stand_in) {
    positions_[&instruction] = accesses.size();
    Access& access = accesses.emplace_back(&instruction, &stand_in);
    if (stand_in.node->rank() == node_.rank()) access.shifts = neighbours.shifts_of(instruction);
    if (stand_in.kind == Kind::kDeactivation) deactivated_.insert(stand_in.node->tree);
    if (stand_in.kind == Kind::kActivity || stand_in.kind == Kind::kExtent)
      queried_.insert(stand_in.node->tree);
  });
  choose_tile(lowering);
  fit_marks(lowering);
  if (loop.in_words) require_words(code);
  for (const Instruction& instruction : loop.body) {
    if (cell_mask != nullptr || may_jump(instruction)) break;
    if (find(instruction) != nullptr) accesses[positions_[&instruction]].always = true;
  }
  choose_early_writes(loop.body);
}

void Tiling::choose_tile(const Accesses& lowering) {
  tile = node_.cells_in(node_.pointer);
  for (const Node* level : node_.masks()) {
    if (count_cells(node_.cells_in(level)) >= kFewestCells) {
      tile = node_.cells_in(tile_mask = level);
      break;
    }
    if (cell_mask == nullptr) cell_mask = level;
  }
  for (Access& access : accesses) {
    const Node& target = access.node();
    if (access.stand_in->kind != Kind::kField || !access.shifts || target.pointer == nullptr ||
        !lowering.has_fixed_entry(*access.instruction)) {
      continue;
    }
    const Node* barrier = lowering.stand_ins().barrier_for(target);
    if (access.activates() && barrier != nullptr && !is_covered(access, *barrier)) continue;
    Ints common = target.cells_in(target.pointer);
    for (size_t i = 0; i < tile.size(); ++i) common[i] = std::gcd(common[i], tile[i]);
    access.tiled = count_cells(common) >= std::min(kFewestCells, count_cells(tile));
    if (access.tiled) tile = std::move(common);
  }
}

void Tiling::fit_marks(const Accesses& lowering) {
  for (Access& access : accesses) {
    const Node& target = access.node();
    const std::vector<const Node*> masks = target.masks();
    if (access.stand_in->kind != Kind::kField || !access.activates() || !access.shifts ||
        masks.empty() || masks[0]->kind != Node::Kind::kBitmasked ||
        is_covered(access, *masks[0]) || !lowering.has_fixed_entry(*access.instruction) ||
        lowering.stand_ins().barrier_for(target) != nullptr) {
      continue;
    }
    Ints common = target.cells_in(masks[0]);
    for (size_t i = 0; i < tile.size(); ++i) common[i] = std::gcd(common[i], tile[i]);
    const bool is_bit = access.stand_in->field->dtype.bits() == 1;
    if (is_bit ? common.back() == 1
               : common.back() < kFewestColumns || count_cells(common) < kFewestCells) {
      continue;
    }
    tile = std::move(common);
    access.marked = target.pointer == nullptr;
  }
}

bool Tiling::has_one_mark(const Access& access, const Node& level) const {
  return level.kind == Node::Kind::kBitmasked && access.shifts->back().by % tile.back() == 0 &&
         access.node().cells_in(&level).back() % tile.back() == 0;
}

// Slicing would see only an array of `bool`, which the author never wrote.
void Tiling::require_words(const Code& code) const {
  const auto check = [&](const Node& cells, const Node& level) {
    if (level.kind != Node::Kind::kBitmasked || cells.cells_in(&level).back() > 1 ||
        cells.cells_in(level.parent).back() == 1) {
      return;
    }
    refuse_words(code,
                 cat("each cell of the level ", level.name(),
                     " is active on its own: put a dense level beneath it, whose rows fill words"));
  };
  if (cell_mask != nullptr) check(node_, *cell_mask);
  for (const Access& access : accesses) {
    if (!access.activates() || !access.shifts) continue;
    for (const Node* level : access.node().masks()) {
      if (!is_covered(access, *level)) check(access.node(), *level);
    }
  }
}

void Tiling::choose_early_writes(const Block& body) {
  const Targets sure = cell_mask == nullptr ? sure_targets(*this, body) : Targets();
  for (Access& access : accesses) {
    const Node& target = access.node();
    if (!access.activates() || target.pointer == nullptr || is_covered(access, *target.pointer))
      continue;
    // A turn that asks what is active must not see its own write ahead of time.
    access.early =
        access.tiled && sure.contains({&target, *access.shifts}) && !queried_.contains(target.tree);
    for (const Node* level = &target; !access.early && level != nullptr; level = level->parent)
      unsettled_.insert(level);
  }
  for (Access& access : accesses) access.early = access.early && !is_unsettled(access);
}

bool Tiling::is_covered(const Access& access, const Node& level) const {
  const Node& target = access.node();
  if (!access.shifts || !node_.lies_within(level) || deactivated_.contains(level.tree))
    return false;
  return std::ranges::all_of(level.axes, [&](int64_t axis) {
    const auto i = std::ranges::find(node_.axes, axis) - node_.axes.begin();
    return target.axes[i] == axis && target.shape[i] == node_.shape[i] &&
           (*access.shifts)[i].by == 0;
  });
}

bool Tiling::is_unsettled(const Access& access) const {
  const Node& pointer = *access.node().pointer;
  return !is_covered(access, pointer) &&
         (unsettled_.contains(&pointer) || deactivated_.contains(pointer.tree));
}

bool Tiling::grows(const Node& level) const {
  return std::ranges::any_of(accesses, [&](const Access& access) {
    return access.activates() && access.node().lies_within(level) && !is_covered(access, level);
  });
}

const Tiling::Access* Tiling::find(const Instruction& instruction) const {
  const auto found = positions_.find(&instruction);
  return found == positions_.end() ? nullptr : &accesses[found->second];
}

}  // namespace plait::lang::levels
