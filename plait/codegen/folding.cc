#include "plait/codegen/folding.h"

#include <algorithm>
#include <ranges>
#include <unordered_set>
#include <utility>
#include <vector>

#include "plait/codegen/loop_facts.h"

namespace plait::codegen {
namespace {

using loops::Block;
using loops::Instruction;
using loops::Opcode;
using loops::Register;
using loops::ScalarOp;

class Folder {
 public:
  Folder(loops::Kernel& kernel, const Definitions& outer, const Outcome& outcome)
      : out_(kernel), outer_(outer), outcome_(outcome) {}

  Block fold(const Block& block) {
    return out_.collect([&] { fold_in_line(block); });
  }

 private:
  Register renamed(Register value) const {
    const auto found = names_.find(value.id);
    return found != names_.end() ? found->second : value;
  }

  // Of a register as it is renamed. One from outside is looked into when it is first asked about.
  std::optional<bool> truth_of(Register value, int depth = 0) {
    constexpr int kMostDepth = 64;  // A chain of logic may be longer than the stack allows.
    if (value.dtype != DType::kBool) return std::nullopt;
    if (const auto known = truths_.find(value.id); known != truths_.end()) return known->second;
    const auto definition = outer_.find(value.id);
    if (definition == outer_.end() || depth > kMostDepth) return std::nullopt;
    const std::optional<bool> truth = evaluate(*definition->second, {}, depth + 1);
    return truths_[value.id] = truth;
  }

  std::optional<bool> evaluate(const Instruction& instruction,
                               std::span<const Instruction* const> around, int depth = 0) {
    if (instruction.result.dtype != DType::kBool) return std::nullopt;
    if (instruction.opcode == Opcode::kConstant) return instruction.constant.as<double>() != 0;
    if (instruction.opcode == Opcode::kWithin) return outcome_(instruction, around);
    if (instruction.opcode != Opcode::kScalar) return std::nullopt;
    const ScalarOp op = instruction.op;
    if (op == ScalarOp::kNot) {
      const std::optional<bool> truth = truth_of(instruction.operands[0], depth);
      return truth ? std::optional(!*truth) : std::nullopt;
    }
    if (op != ScalarOp::kAnd && op != ScalarOp::kOr) return std::nullopt;
    const bool decisive = op == ScalarOp::kOr;
    const std::optional<bool> a = truth_of(instruction.operands[0], depth);
    if (a == decisive) return decisive;
    const std::optional<bool> b = truth_of(instruction.operands[1], depth);
    return a || b == decisive ? b : std::nullopt;
  }

  // A register that already holds the instruction's result, if there is one.
  Register equivalent(const Instruction& instruction) {
    const std::vector<Register>& operands = instruction.operands;
    if (instruction.opcode == Opcode::kRead) {
      const auto held = held_.find(operands[0].id);
      return held != held_.end() ? held->second : Register();
    }
    if (instruction.opcode != Opcode::kScalar) return {};
    if (instruction.op == ScalarOp::kSelect) {
      const std::optional<bool> condition = truth_of(operands[0]);
      return condition ? operands[*condition ? 1 : 2] : Register();
    }
    if (instruction.op != ScalarOp::kAnd && instruction.op != ScalarOp::kOr) return {};
    const bool neutral = instruction.op == ScalarOp::kAnd;
    if (truth_of(operands[0]) == neutral) return operands[1];
    return truth_of(operands[1]) == neutral ? operands[0] : Register();
  }

  void forget_changes(const Block& block) {
    loops::walk(block, [&](const Instruction& instruction) {
      if (!changes_local(instruction) && instruction.opcode != Opcode::kCall) return;
      for (const Register operand : instruction.operands) held_.erase(renamed(operand).id);
    });
  }

  void fold_nested(const Instruction& original, Instruction copy) {
    if (copy.opcode == Opcode::kIf) {
      if (const std::optional<bool> taken = truth_of(copy.operands[0])) {
        if (*taken) fold_in_line(original.body);
        return;
      }
    } else {
      forget_changes(original.body);
    }
    auto before = held_;
    if (is_loop(original)) around_.push_back(&original);
    copy.body = fold(original.body);
    if (is_loop(original)) around_.pop_back();
    held_ = std::move(before);
    forget_changes(original.body);
    out_.emit(std::move(copy));
  }

  // Gives the register that holds its result.
  Register fold_plain(Instruction instruction) {
    const DType dtype = instruction.result.dtype;
    if (instruction.mask.defined()) {
      const std::optional<bool> live = truth_of(instruction.mask);
      if (live == false) return instruction.result.defined() ? out_.constant(0, dtype) : Register();
      if (live == true) instruction.mask = {};
    }
    if (instruction.result.defined()) {
      if (const std::optional<bool> truth = evaluate(instruction, around_)) {
        const Register constant = out_.constant(*truth, dtype);
        truths_[constant.id] = truth;
        return constant;
      }
      if (const Register same = equivalent(instruction); same.defined()) return same;
      instruction.result = out_.new_register(dtype);
    }
    const std::vector<Register>& operands = instruction.operands;
    if (instruction.opcode == Opcode::kLocal) held_[instruction.result.id] = operands[0];
    if (instruction.opcode == Opcode::kAssign) held_[operands[0].id] = operands[1];
    if (instruction.opcode == Opcode::kAccumulate || instruction.opcode == Opcode::kCall) {
      for (const Register operand : operands) held_.erase(operand.id);
    }
    return out_.emit(std::move(instruction));
  }

  void fold_in_line(const Block& block) {
    for (const Instruction& original : block) {
      Instruction copy = original;
      copy.body.clear();
      for (Register& operand : copy.operands) operand = renamed(operand);
      copy.mask = renamed(copy.mask);
      if (loops::has_body(copy.opcode)) {
        fold_nested(original, std::move(copy));
      } else if (const Register result = fold_plain(std::move(copy)); result.defined()) {
        names_[original.result.id] = result;
      }
    }
  }

  loops::BlockEmitter out_;
  const Definitions& outer_;
  const Outcome& outcome_;
  std::vector<const Instruction*> around_;
  std::unordered_map<int, Register> names_;
  std::unordered_map<int, std::optional<bool>> truths_;
  std::unordered_map<int, Register> held_;  // What some locals are known to hold.
};

class Sweeper {
 public:
  explicit Sweeper(Block& block) {
    loops::walk(block, [&](const Instruction& instruction) {
      if (instruction.opcode == Opcode::kLocal) own_locals_.insert(instruction.result.id);
    });
    // A turn may need what the one before left in a local.
    for (size_t known = SIZE_MAX; std::exchange(known, live_.size()) != live_.size();) mark(block);
    sweep(block);
  }

 private:
  bool is_needed(const Instruction& instruction) const {
    switch (instruction.opcode) {
      case Opcode::kAssign:
      case Opcode::kAccumulate: {
        const int local = instruction.operands[0].id;
        return registers_.contains(local) || !own_locals_.contains(local);
      }
      case Opcode::kBind:
        return variables_.contains(name_of(instruction.variable));
      case Opcode::kFor:
      case Opcode::kIf:
        return false;
      case Opcode::kAtomic:
        return true;
      default:
        return !instruction.result.defined() || registers_.contains(instruction.result.id);
    }
  }

  // Gives whether anything in the block is live.
  bool mark(const Block& block) {
    bool any = false;
    for (const Instruction& instruction : std::views::reverse(block)) {
      if (!mark(instruction.body) && !is_needed(instruction)) continue;
      any = true;
      if (!live_.insert(&instruction).second) continue;
      for (const Register operand : instruction.operands) registers_.insert(operand.id);
      if (instruction.mask.defined()) registers_.insert(instruction.mask.id);
      for (const Dim& dim : {instruction.index, instruction.begin, instruction.end,
                             instruction.typical.value_or(0)}) {
        for (const Dim& symbol : dim.symbols()) variables_.insert(name_of(symbol));
      }
    }
    return any;
  }

  void sweep(Block& block) const {
    Block kept;
    for (Instruction& instruction : block) {
      if (!live_.contains(&instruction)) continue;
      sweep(instruction.body);
      kept.push_back(std::move(instruction));
    }
    block = std::move(kept);
  }

  std::unordered_set<const Instruction*> live_;
  std::unordered_set<int> own_locals_, registers_;
  Names variables_;
};

}  // namespace

Block fold_tests(loops::Kernel& kernel, const Block& block, const Definitions& outer,
                 const Outcome& outcome) {
  Block folded = Folder(kernel, outer, outcome).fold(block);
  remove_dead_code(folded);
  return folded;
}

void remove_dead_code(Block& block) { const Sweeper sweeper(block); }

}  // namespace plait::codegen
