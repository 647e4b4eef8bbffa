// `propagate`: one sweep in program order, which knows what each variable and element holds.
#include <algorithm>
#include <optional>
#include <unordered_map>
#include <utility>
#include <vector>

#include "plait/lang/folding.h"
#include "plait/lang/rewriting.h"
#include "plait/lang/simplify_passes.h"

namespace plait::lang {
namespace {

constexpr int kUnknown = -1;
// What both branches of an `if` may cost in all, in plain operations, for both to be run.
constexpr int kMostSpeculated = 12;
// Of one operand. It bounds the time that an access takes.
constexpr size_t kMostElementsKnown = 48;

int cost_of(const Code& code, const Block& block, int budget) {
  constexpr int kDivisionCost = 4;
  int cost = 0;
  for (const Instruction& instruction : block) {
    const Opcode opcode = instruction.opcode;
    if (opcode == Opcode::kIf) {
      cost += cost_of(code, instruction.body, budget - cost);
      cost += cost_of(code, instruction.otherwise, budget - cost);
    } else if (opcode == Opcode::kScalar) {
      const ScalarOp op = instruction.op;
      if (loops::is_transcendental(op) || op == ScalarOp::kFmod) return budget + 1;
      cost += op == ScalarOp::kDiv || op == ScalarOp::kSqrt ? kDivisionCost : 1;
    } else if (opcode == Opcode::kFloorDivide || opcode == Opcode::kFloorModulo) {
      cost += 2 * kDivisionCost;
    } else if (opcode == Opcode::kDeclare || opcode == Opcode::kLoad || opcode == Opcode::kStore) {
      if (!is_variable(code, instruction.array)) return budget + 1;
    } else if (opcode != Opcode::kConstant && opcode != Opcode::kExtent) {
      return budget + 1;
    }
    if (cost > budget) break;
  }
  return cost;
}

class Propagation {
 public:
  // It writes values to `dtypes`, and reads those of `code`.
  Propagation(const Code& code, std::span<const Binding> bindings,
              const std::map<int, Scalar>& constants, std::vector<int>& renamed,
              std::vector<DType>& dtypes)
      : code_(code), bindings_(bindings), constants_(constants), renamed_(renamed), out_(dtypes) {}

  Block run(std::vector<int>& parameters, Block& body) {
    for (int& parameter : parameters) define(parameter);
    visit(body);
    return finished(out_.finish());
  }

 private:
  struct Variable {
    int value = kUnknown;
    int home = -1;  // The block that declares it.
    // Its last store, while nothing can have seen that.
    int store_block = -1, jumps_before_store = 0;
    size_t store_position = 0;
  };
  struct Change {
    int variable, before;
    bool written;  // Rather than learnt.
  };
  struct Element {
    int array;
    std::vector<int> indices;
    int value, block;
  };
  // What a branch left in the variables that it wrote.
  using Writes = std::map<int, int>;

  void define(int& value) { value = renamed_[value] = out_.new_value(code_.values[value]); }

  void emit(Instruction& instruction) {
    for (int& result : instruction.results) define(result);
    out_.instructions().push_back(std::move(instruction));
  }

  // A store that another overwrote has lost its array.
  static Block finished(Block block) {
    std::erase_if(block, [](const Instruction& instruction) {
      return instruction.opcode == Opcode::kStore && instruction.array < 0;
    });
    return block;
  }

  // Each of these gives whether control may go on.
  bool visit(Block& block) {
    return std::ranges::all_of(block, [&](Instruction& instruction) { return visit(instruction); });
  }

  bool visit(Instruction& instruction) {
    for (int& operand : instruction.operands) operand = renamed_[operand];
    const Opcode opcode = instruction.opcode;
    if (is_arithmetic(opcode)) {
      renamed_[instruction.results[0]] = compute(instruction);
    } else if (opcode == Opcode::kIf) {
      return visit_if(instruction);
    } else if (is_loop(instruction)) {
      visit_loop(instruction);
    } else if (instruction.array >= 0) {
      is_variable(code_, instruction.array) ? visit_variable(instruction)
                                            : visit_array(instruction);
    } else {
      const bool jumps = is_jump(instruction);
      if (jumps) ++jumps_;
      if (opcode == Opcode::kCall) forget_operands();
      emit(instruction);
      return !jumps;
    }
    return true;
  }

  int compute(const Instruction& instruction) {
    const DType dtype = code_.values[instruction.results[0]];
    const auto operand = [&](size_t i) {
      return i < instruction.operands.size() ? instruction.operands[i] : -1;
    };
    switch (instruction.opcode) {
      case Opcode::kConstant:
        return out_.constant(instruction.constant, dtype);
      case Opcode::kExtent: {
        const int64_t extent = extent_of(instruction.array, instruction.axis);
        return extent == kAnyExtent ? out_.extent(instruction.array, instruction.axis)
                                    : out_.constant(extent, dtype);
      }
      case Opcode::kScalar:
        return out_.scalar(instruction.op, dtype, operand(0), operand(1), operand(2));
      default:
        return out_.floored(instruction.opcode, operand(0), operand(1));
    }
  }

  // Variables.

  void set(int variable, int value, bool written) {
    changes_.push_back({variable, std::exchange(variables_[variable].value, value), written});
  }

  // Takes back what has happened since there were `mark` changes.
  Writes undo(size_t mark) {
    Writes writes;
    for (size_t i = mark; i < changes_.size(); ++i) {
      const int variable = changes_[i].variable;
      if (changes_[i].written && variables_[variable].home >= 0 &&
          out_.is_open(variables_[variable].home)) {
        writes[variable] = variables_[variable].value;
      }
    }
    for (; changes_.size() > mark; changes_.pop_back()) {
      variables_[changes_.back().variable].value = changes_.back().before;
    }
    return writes;
  }

  int read(int variable) {
    if (variables_[variable].value == kUnknown) {
      const int value = out_.new_value(code_.arrays[variable].dtype);
      out_.instructions().push_back(
          {.opcode = Opcode::kLoad, .results = {value}, .array = variable});
      variables_[variable].store_block = -1;
      set(variable, value, false);
    }
    return variables_[variable].value;
  }

  void write(int variable, int value) {
    Variable& state = variables_[variable];
    if (state.value == value) return;
    set(variable, value, true);
    if (speculating_ > 0) return;
    Block& block = out_.instructions();
    if (state.store_block == out_.present() && state.jumps_before_store == jumps_) {
      block[state.store_position].array = -1;
    }
    state.store_block = out_.present();
    state.jumps_before_store = jumps_;
    state.store_position = block.size();
    block.push_back({.opcode = Opcode::kStore, .operands = {value}, .array = variable});
  }

  void visit_variable(Instruction& instruction) {
    const int variable = instruction.array;
    switch (instruction.opcode) {
      case Opcode::kLoad:
        renamed_[instruction.results[0]] = read(variable);
        return;
      case Opcode::kStore:
        return write(variable, instruction.operands[0]);
      case Opcode::kDeclare:
        set(variable, out_.constant(0, code_.arrays[variable].dtype), false);
        variables_[variable].home = out_.present();
        return emit(instruction);
      default:
        set(variable, kUnknown, true);
        variables_[variable].store_block = -1;
        return emit(instruction);
    }
  }

  // Other arrays.

  const Binding* binding_of(int array) const {
    return array < std::ssize(bindings_) && bindings_[array].operand >= 0 ? &bindings_[array]
                                                                          : nullptr;
  }

  // Arrays may overlap only if this is the same. It is negative for an operand.
  int memory_of(int array) const {
    const Binding* binding = binding_of(array);
    return binding != nullptr ? ~binding->operand : array;
  }

  int64_t extent_of(int array, int axis) const {
    const Binding* binding = binding_of(array);
    return binding != nullptr && binding->shape[axis].is_static()
               ? binding->shape[axis].value()
               : code_.arrays[array].extents[axis];
  }

  bool is_in_range(int index, int array, int axis) const {
    const int64_t extent = extent_of(array, axis);
    if (const std::optional<int64_t> constant = out_.integer_of(index)) {
      return *constant >= 0 && *constant < extent;
    }
    const auto found = ends_.find(index);
    if (found == ends_.end()) return false;
    if (const std::optional<int64_t> end = out_.integer_of(found->second)) return *end <= extent;
    const Folder::Expression& end = out_.expression_of(found->second);
    return end.opcode == Opcode::kExtent && end.operands[0] == array && end.operands[1] == axis;
  }

  bool may_meet(const Element& element, const Instruction& access) const {
    if (element.array != access.array) return true;
    for (size_t axis = 0; axis < element.indices.size(); ++axis) {
      const std::optional<int64_t> a = out_.integer_of(element.indices[axis]);
      const std::optional<int64_t> b = out_.integer_of(access.operands[axis]);
      if (a && b && a != b) return false;
    }
    return true;
  }

  void forget_operands() {
    std::erase_if(elements_, [&](const auto& entry) {
      return entry.first < 0 || !is_local(code_, entry.first);
    });
  }

  void visit_array(Instruction& instruction) {
    const int array = instruction.array;
    std::vector<Element>& elements = elements_[memory_of(array)];
    if (instruction.opcode == Opcode::kDeclare) return emit(instruction);
    const bool loads = instruction.opcode == Opcode::kLoad;
    if (const auto found = constants_.find(array); loads && found != constants_.end()) {
      renamed_[instruction.results[0]] = out_.constant(found->second, code_.arrays[array].dtype);
      return;
    }
    std::erase_if(elements, [&](const Element& element) {
      return !out_.is_open(element.block) || (!loads && may_meet(element, instruction));
    });
    const std::vector<int>& operands = instruction.operands;
    std::vector<int> indices(operands.begin(), operands.begin() + code_.arrays[array].rank());
    for (const Element& element : elements) {
      if (!loads || element.array != array || element.indices != indices) continue;
      renamed_[instruction.results[0]] = element.value;
      return;
    }
    // A store that is out of range is dropped, so a load would not see it.
    bool shows = instruction.opcode == Opcode::kStore;
    for (int axis = 0; shows && axis < std::ssize(indices); ++axis) {
      shows = is_in_range(indices[axis], array, axis);
    }
    emit(instruction);
    if (is_exchange(out_.instructions().back())) return forget_operands();
    if (!loads && !shows) return;
    if (elements.size() == kMostElementsKnown) elements.erase(elements.begin());
    const Instruction& emitted = out_.instructions().back();
    elements.push_back({array, std::move(indices),
                        loads ? emitted.results[0] : emitted.operands.back(), out_.present()});
  }

  // Control.

  void visit_loop(Instruction& loop) {
    for (size_t axis = 0; axis < loop.results.size(); ++axis) {
      const std::optional<int64_t> begin = out_.integer_of(loop.operands[2 * axis]);
      const std::optional<int64_t> end = out_.integer_of(loop.operands[2 * axis + 1]);
      if (begin && end && *begin >= *end) return;
      define(loop.results[axis]);
      if (begin >= 0) ends_[loop.results[axis]] = loop.operands[2 * axis + 1];
    }
    walk(loop.body, [&](const Instruction& instruction) {
      if (instruction.opcode == Opcode::kCall || is_exchange(instruction)) forget_operands();
      if (instruction.opcode != Opcode::kStore && instruction.opcode != Opcode::kAtomic) return;
      if (!is_variable(code_, instruction.array)) {
        elements_.erase(memory_of(instruction.array));
      } else if (variables_[instruction.array].home >= 0) {
        set(instruction.array, kUnknown, true);
      }
    });
    const size_t mark = changes_.size();
    out_.open();
    visit(loop.body);
    loop.body = finished(out_.close());
    undo(mark);
    out_.instructions().push_back(std::move(loop));
  }

  bool visit_if(Instruction& branch) {
    const int condition = branch.operands[0];
    if (const std::optional<int64_t> truth = out_.integer_of(condition)) {
      return visit(*truth != 0 ? branch.body : branch.otherwise);
    }
    const int first = cost_of(code_, branch.body, kMostSpeculated);
    if (first + cost_of(code_, branch.otherwise, kMostSpeculated - first) <= kMostSpeculated) {
      speculate(branch);
      return true;
    }
    std::vector<Writes> outcomes;  // Of the branches that go on.
    for (Block* block : {&branch.body, &branch.otherwise}) {
      const size_t mark = changes_.size();
      out_.open();
      const bool goes_on = visit(*block);
      *block = finished(out_.close());
      Writes writes = undo(mark);
      if (goes_on) outcomes.push_back(std::move(writes));
    }
    for (const Writes& writes : outcomes) {
      for (const auto& [variable, value] : writes) set(variable, kUnknown, true);
    }
    emit(branch);
    return !outcomes.empty();
  }

  void speculate(Instruction& branch) {
    const auto run_branch = [&](Block& block) {
      const size_t mark = changes_.size();
      visit(block);
      return undo(mark);
    };
    ++speculating_;
    Writes first = run_branch(branch.body);
    Writes second = run_branch(branch.otherwise);
    --speculating_;
    for (const auto& [variable, value] : second) {
      if (!first.contains(variable)) first[variable] = read(variable);
    }
    for (const auto& [variable, value] : first) {
      const auto other = second.find(variable);
      write(variable, out_.select(branch.operands[0], value,
                                  other != second.end() ? other->second : read(variable)));
    }
  }

  const Code& code_;
  std::span<const Binding> bindings_;
  const std::map<int, Scalar>& constants_;
  std::vector<int>& renamed_;
  Folder out_;

  std::unordered_map<int, Variable> variables_;
  std::vector<Change> changes_;
  std::unordered_map<int, std::vector<Element>> elements_;  // By memory.
  std::unordered_map<int, int> ends_;  // Of the loop variables that are never negative.
  int speculating_ = 0;                // While this is positive, stores only change `variables_`.
  int jumps_ = 0;
};

}  // namespace

void propagate(Code& code, std::span<const Binding> bindings, const std::map<int, Scalar>& known) {
  // An operand that the code writes is constant only until then.
  std::map<int, Scalar> constants = known;
  const std::vector<bool> writes = known.empty() ? std::vector<bool>() : uses_of(code).writes;
  for (size_t array = 0; array < std::min(writes.size(), bindings.size()); ++array) {
    if (!writes[array] || is_local(code, static_cast<int>(array))) continue;
    std::erase_if(constants, [&](const auto& entry) {
      return bindings[entry.first].operand == bindings[array].operand;
    });
  }
  std::vector<DType> dtypes;
  std::vector<int> renamed(code.values.size(), -1);
  const auto run = [&](std::vector<int>& parameters, Block& body) {
    body = Propagation(code, bindings, constants, renamed, dtypes).run(parameters, body);
  };
  std::vector<int> none;
  run(none, code.body);
  for (Function& function : code.functions) run(function.parameters, function.body);
  code.values = std::move(dtypes);
}

}  // namespace plait::lang
