// Proves, for each pair of a load and a store, that the load never finds what the store left.
//
// Either their addresses never meet, or the load comes first within one turn of the loops that they
// share. That settles the store's turn being the load's own. For the other turns it is enough that
// the shared loops are parallel and that the load's own turn stores the element too: no two turns
// of a parallel loop store one element.
#include <algorithm>
#include <utility>

#include "plait/core/overlap.h"
#include "plait/passes/check_plan.h"

namespace plait::passes {
namespace {

using loops::Instruction;
using loops::Opcode;
using Scope = std::span<const Instruction* const>;

struct Site {
  const Instruction* instruction;
  // The loops around it and the bindings before it, outermost first.
  std::vector<const Instruction*> scope;
  size_t position;  // Among the sites, in the kernel's text.
};

struct Sites {
  void collect(const loops::Block& block) {
    const size_t depth = scope.size();
    for (const Instruction& instruction : block) {
      if (instruction.buffer == input) {
        loads.push_back({&instruction, scope, loads.size() + stores.size()});
      } else if (instruction.buffer == output && !instruction.result.defined()) {
        stores.push_back({&instruction, scope, loads.size() + stores.size()});
      }
      const Opcode opcode = instruction.opcode;
      if (opcode == Opcode::kFor || opcode == Opcode::kBind) scope.push_back(&instruction);
      collect(instruction.body);
      if (opcode == Opcode::kFor) scope.pop_back();
    }
    scope.resize(depth);
  }

  int input, output;
  std::vector<Site> loads{}, stores{};
  std::vector<const Instruction*> scope{};
};

// Looks for values of the store's own loop variables, among the load's own variables, at which the
// two addresses are the same.
class Matcher {
 public:
  Matcher(const Dim& load, Scope load_scope, const Dim& store, Scope store_scope)
      : load_(load), store_(store) {
    for (const Instruction* header : load_scope) {
      if (load.contains(header->variable)) variables_.push_back(header->variable);
    }
    for (const Instruction* header : store_scope) {
      const Dim& variable = header->variable;
      // It must take every value that the variable which stands for it may have.
      if (header->opcode == Opcode::kFor && header->begin == 0 && header->step == 1 &&
          header->end == variable.atom()->left)
        candidates_.push_back(variable);
    }
  }

  bool match() {
    if (chosen_.size() == variables_.size()) return renamed() == store_;
    const Dim& variable = variables_[chosen_.size()];
    const Dim stride = stride_of(load_, variable);
    for (const Dim& candidate : candidates_) {
      if (candidate.atom()->left != variable.atom()->left ||
          std::ranges::count(chosen_, candidate) > 0 || stride_of(store_, candidate) != stride)
        continue;
      if (--tries_ < 0) return false;
      chosen_.push_back(candidate);
      if (match()) return true;
      chosen_.pop_back();
    }
    return false;
  }

 private:
  // What the first step of `variable` adds, with all others at 0. It prunes the search.
  static Dim stride_of(const Dim& address, const Dim& variable) {
    const auto at = [&](int64_t value) {
      return address.substitute([&](const Dim& atom) -> std::optional<Dim> {
        if (atom.atom()->kind != Atom::Kind::kIndex) return std::nullopt;
        return atom == variable ? value : 0;
      });
    };
    return at(1) - at(0);
  }

  Dim renamed() const {
    return load_.substitute([&](const Dim& atom) -> std::optional<Dim> {
      const auto found = std::ranges::find(variables_, atom);
      if (found == variables_.end()) return std::nullopt;
      return chosen_[found - variables_.begin()];
    });
  }

  const Dim& load_;
  const Dim& store_;
  std::vector<Dim> variables_, candidates_, chosen_;
  int tries_ = 10'000;
};

bool reads_first(const Site& load, const Site& store) {
  if (load.position > store.position) return false;
  const size_t shared = std::ranges::mismatch(load.scope, store.scope).in1 - load.scope.begin();
  bool repeats = false;
  for (const Instruction* header : Scope(load.scope).first(shared)) {
    if (header->opcode != Opcode::kFor) continue;
    if (!header->parallel) return false;
    repeats = true;
  }
  return !repeats || Matcher(load.instruction->index, Scope(load.scope).subspan(shared),
                             store.instruction->index, Scope(store.scope).subspan(shared))
                         .match();
}

}  // namespace

std::optional<std::string> find_clobbered_load(const loops::Kernel& kernel, int input, int output) {
  Sites sites{input, output};
  sites.collect(kernel.body);
  if (sites.loads.empty()) return std::nullopt;
  if (kernel.buffers.at(input).dtype.bits() != kernel.buffers.at(output).dtype.bits())
    return "the elements differ in size";
  for (const Site& load : sites.loads) {
    for (const Site& store : sites.stores) {
      const Instruction& from = *load.instruction;
      const Instruction& to = *store.instruction;
      if (from.opcode != Opcode::kLoad || to.opcode != Opcode::kStore || from.result.lanes != 1 ||
          to.operands.front().lanes != 1 || kernel.tasks != 1)
        return "the kernel is not portable";
      if (!reads_first(load, store) && may_coincide(from.index, to.index))
        return cat("the load at ", from.index, " may follow the store at ", to.index);
    }
  }
  return std::nullopt;
}

}  // namespace plait::passes
