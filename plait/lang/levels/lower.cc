#include "plait/lang/levels/lower.h"

#include <algorithm>
#include <ranges>
#include <set>
#include <utility>

#include "plait/lang/levels/loops.h"
#include "plait/lang/simplify.h"
#include "plait/lang/simplify_passes.h"

namespace plait::lang::levels {
namespace {

// Nothing is known yet of the arguments, so any two may overlap. So may any two stand-ins: a write
// changes what is active, and a deactivation what is read.
Code simplified(Code code, const StandIns& stand_ins) {
  std::vector<Binding> bindings(code.arrays.size());
  for (int array = 0; array < std::ssize(bindings); ++array) {
    if (is_local(code, array)) continue;
    bindings[array].operand = stand_ins.find(array) != nullptr ? 1 : 0;
    for (const int64_t extent : code.arrays[array].extents)
      bindings[array].shape.push_back(extent == kAnyExtent ? Dim("any") : Dim(extent));
  }
  return simplify(std::move(code), bindings);
}

Code prepared(const Code& written, const StandIns& stand_ins) {
  Code code = simplified(written, stand_ins);
  const Constants constants(code);
  std::set<int> extents;
  bool changed = false;
  const auto is_stand_in = [&](const Instruction& access) {
    return is_access(access) && stand_ins.find(access.array) != nullptr;
  };
  for (Instruction& step : code.body) {
    if (is_stand_in(step) && stand_ins.find(step.array)->kind == StandIn::Kind::kExtent)
      extents.insert(step.results[0]);
    if (!step.parallel) continue;
    const auto matters = [&](const Instruction& access) {
      return is_stand_in(access) &&
             (extents.contains(step.operands[1]) ||
              stand_ins.find(access.array)->node->rank() == std::ssize(step.results));
    };
    changed = unroll_neighbourhoods(code, step.body, constants, matters) || changed;
  }
  return changed ? simplified(std::move(code), stand_ins) : code;
}

// The pointers that deactivation has left with dead slots.
class Debts {
 public:
  explicit Debts(Addressing& addressing) : addressing_(addressing) {}

  void add(const Node& deactivated) {
    for (const Node& node : deactivated.tree->nodes) {
      if (node.kind != Node::Kind::kPointer || !node.lies_within(deactivated)) continue;
      for (std::vector<const Node*>* list : {&owed_, &ever_}) {
        if (std::ranges::count(*list, &node) == 0) list->push_back(&node);
      }
    }
  }

  void settle() {
    const auto depth = [](const Node* node) {
      int levels = 0;
      for (; node != nullptr; node = node->parent) ++levels;
      return levels;
    };
    std::ranges::stable_sort(owed_, std::greater(), depth);
    for (const Node* pointer : std::exchange(owed_, {})) addressing_.compact(*pointer);
  }

  const std::vector<const Node*>& ever() const { return ever_; }

 private:
  Addressing& addressing_;
  std::vector<const Node*> owed_, ever_;
};

void lower_body(Accesses& lowering, Debts& debts, Block& body) {
  for (Instruction& step : body) {
    std::vector<const Node*> deactivated;
    bool touches = lowering.level_of(step) != nullptr;
    lowering.visit({step}, [&](const Instruction&, const StandIn& stand_in) {
      touches = true;
      if (stand_in.kind == StandIn::Kind::kDeactivation &&
          stand_in.node->kind != Node::Kind::kDense)
        deactivated.push_back(stand_in.node);
    });
    if (touches && is_loop(step)) debts.settle();
    touches&& step.parallel ? lower_parallel_loop(lowering, step) : lowering.lower(step);
    for (const Node* level : deactivated) debts.add(*level);
  }
  debts.settle();
}

// Whether nothing that the code does depends on what it has changed, or shows how often it ran.
// Two arrays may turn out to be one, and a write to a field changes what is active.
bool is_repeatable(const Code& written, const StandIns& stand_ins) {
  const Uses uses = uses_of(written);
  std::set<const Tree*> read, changed;  // Null stands for all plain arrays.
  for (int array = 0; array < std::ssize(written.arrays); ++array) {
    const StandIn* stand_in = stand_ins.find(array);
    if (stand_in == nullptr && written.arrays[array].kind != Array::Kind::kOperand) continue;
    const Tree* tree = stand_in != nullptr ? stand_in->node->tree : nullptr;
    if (uses.reads[array]) read.insert(tree);
    if (uses.writes[array]) changed.insert(tree);
    if (stand_in != nullptr && stand_in->kind == StandIn::Kind::kDeactivation) return false;
  }
  return !uses.speaks &&
         std::ranges::none_of(read, [&](const Tree* tree) { return changed.contains(tree); });
}

// Gives the new position of each array.
std::vector<int> drop_stand_ins(Code& code, const StandIns& stand_ins) {
  std::vector<int> positions;
  std::vector<Array> kept;
  for (int array = 0; array < std::ssize(code.arrays); ++array) {
    const bool stays = stand_ins.find(array) == nullptr;
    positions.push_back(stays ? static_cast<int>(kept.size()) : -1);
    if (stays) kept.push_back(std::move(code.arrays[array]));
  }
  code.arrays = std::move(kept);
  for_each_body(code, [&](Block& body) {
    walk(body, [&](Instruction& instruction) {
      if (instruction.array >= 0) instruction.array = positions[instruction.array];
    });
  });
  return positions;
}

}  // namespace

Lowered StandIns::lower(const CodePtr& written) const {
  Lowered lowered{.code = written, .seed = written->seed};
  lowered.operands = written->arrays_of(Array::Kind::kOperand);
  if (arrays_.empty()) return lowered;
  std::erase_if(lowered.operands, [&](int array) { return find(array) != nullptr; });

  lowered.is_repeatable = barriers_.empty() && is_repeatable(*written, *this);

  Code code = prepared(*written, *this);
  Pen pen(code);
  Addressing addressing(pen);
  Accesses lowering(addressing, *this);
  Debts debts(addressing);
  const size_t functions = code.functions.size();  // Lowering adds more.
  Block body = std::exchange(code.body, {});
  pen.into(code.body, false, [&] { lower_body(lowering, debts, body); });
  lowering.forget_values();
  for (size_t i = 0; i < functions; ++i) {
    Block before = std::move(code.functions[i].body), after;
    pen.into(after, false, [&] { lowering.lower(before); });
    code.functions[i].body = std::move(after);
  }

  for (const auto& [array, stand_in] : arrays_) {
    // Such a field is indexed as its stand-in was, and reports in the same words.
    if (stand_in.field == nullptr || stand_in.node->pointer != nullptr) continue;
    const int whole = addressing.array_of(*stand_in.field);
    code.arrays[whole] = code.arrays[array];
  }
  const std::vector<int> positions = drop_stand_ins(code, *this);
  if (lowered.seed >= 0) lowered.seed = positions[lowered.seed];
  remove_dead_code(code);
  for (const Store* store : addressing.stores())
    lowered.stores.push_back(store->node->tree->share(*store));
  lowered.deactivated = debts.ever();
  lowered.code = seal(std::move(code));
  return lowered;
}

}  // namespace plait::lang::levels
