#include "plait/codegen/hazards.h"

#include <algorithm>
#include <vector>

#include "plait/core/overlap.h"

namespace plait::codegen {
namespace {

using loops::Instruction;
using loops::Opcode;

// A load or a store, and the loops around it.
struct Site {
  const Instruction* access;
  std::vector<const Instruction*> loops;
};

void collect(const loops::Block& block, std::vector<const Instruction*>& loops,
             std::vector<Site>& sites) {
  for (const Instruction& instruction : block) {
    if (instruction.opcode == Opcode::kLoad || instruction.opcode == Opcode::kStore)
      sites.push_back({&instruction, loops});
    if (instruction.opcode == Opcode::kFor) loops.push_back(&instruction);
    collect(instruction.body, loops, sites);
    if (instruction.opcode == Opcode::kFor) loops.pop_back();
  }
}

// In the order written.
std::vector<Site> sites_of(const loops::Kernel& kernel) {
  std::vector<const Instruction*> loops;
  std::vector<Site> sites;
  collect(kernel.body, loops, sites);
  return sites;
}

int output_of(const loops::Kernel& kernel) {
  return static_cast<int>(
      std::ranges::find(kernel.buffers, loops::Buffer::Role::kOutput, &loops::Buffer::role) -
      kernel.buffers.begin());
}

// No two turns of parallel loops store to one element.
bool stores_once(const Site& store) {
  return std::ranges::all_of(store.loops, &Instruction::parallel);
}

// Whether each turn of the loops that the two share loads just what it goes on to store.
bool reads_own_elements(const Site& load, const Site& store) {
  Dim address = load.access->index;
  if (address == store.access->index) return true;
  if (load.loops.size() != store.loops.size()) return false;
  for (size_t i = 0; i < load.loops.size(); ++i) {
    if (load.loops[i]->begin != store.loops[i]->begin || load.loops[i]->end != store.loops[i]->end)
      return false;
    address = address.substitute(load.loops[i]->variable, store.loops[i]->variable);
  }
  return address == store.access->index;
}

}  // namespace

bool can_overwrite(const loops::Kernel& kernel, int input) {
  const std::vector<Site> sites = sites_of(kernel);
  const int output = output_of(kernel);
  const auto stores = [&](const Site& site) {
    return site.access->opcode == Opcode::kStore && site.access->buffer == output;
  };
  const auto store = std::ranges::find_if(sites, stores);
  const auto count = std::ranges::count_if(sites, stores);
  return count == 0 || std::ranges::all_of(sites, [&](const Site& load) {
           if (load.access->buffer != input) return true;
           return count == 1 &&
                  ((&load < &*store && stores_once(*store) && reads_own_elements(load, *store)) ||
                   !may_coincide(load.access->index, store->access->index));
         });
}

void read_through_output(loops::Kernel& kernel, int input) {
  const auto redirect = [](loops::Block& body, int64_t from, int64_t to) {
    loops::walk(body, [&](Instruction& instruction) {
      if (instruction.buffer == from) instruction.buffer = static_cast<int>(to);
    });
  };
  const int output = output_of(kernel);
  redirect(kernel.body, input, output);
  for (loops::Method& method : kernel.methods) {
    for (auto& [dispatched, positions, sizes] : method.dispatches) {
      const auto from = std::ranges::find(positions, input),
                 to = std::ranges::find(positions, output);
      if (from == positions.end() || to == positions.end()) continue;
      auto changed = std::make_shared<loops::Kernel>(*dispatched);
      redirect(changed->body, from - positions.begin(), to - positions.begin());
      dispatched = std::move(changed);
    }
  }
}

std::optional<Shift> find_shift(const loops::Kernel& kernel) {
  bool plain = true;
  loops::walk(kernel.body, [&](const Instruction& instruction) {
    plain = plain && instruction.opcode != Opcode::kIf && instruction.opcode != Opcode::kBind;
  });
  const std::vector<Site> sites = sites_of(kernel);
  if (!plain || sites.size() != 2 || sites[0].access->buffer >= output_of(kernel) ||
      !stores_once(sites[1]))
    return std::nullopt;
  const Dim offset = sites[1].access->index - sites[0].access->index;
  if (offset.any_atom([](const auto& atom) { return atom->kind == Atom::Kind::kIndex; }))
    return std::nullopt;
  return Shift{sites[0].access->buffer, offset};
}

}  // namespace plait::codegen
