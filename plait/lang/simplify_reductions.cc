#include <vector>

#include "plait/lang/rewriting.h"
#include "plait/lang/simplify_passes.h"

namespace plait::lang {
namespace {

using enum ScalarOp;

class ReductionFinder {
 public:
  explicit ReductionFinder(Code& code)
      : code_(code), sources_(code.values.size()), writes_(code.arrays.size()) {}

  // `loop` is the innermost around the block.
  void visit(Block& block, const Instruction* loop) {
    for (Instruction& instruction : block) {
      visit(instruction.body, is_loop(instruction) ? &instruction : loop);
      visit(instruction.otherwise, loop);
      const int array = instruction.array;
      if (instruction.opcode == Opcode::kScalar) {
        sources_[instruction.results[0]] = {&instruction};
      } else if (!is_access(instruction) || !is_variable(code_, array)) {
        continue;
      } else if (instruction.opcode == Opcode::kLoad) {
        sources_[instruction.results[0]] = {&instruction, loop, writes_[array]};
      } else {
        if (instruction.opcode == Opcode::kStore && loop != nullptr && !loop->parallel) {
          convert(instruction, loop);
        }
        ++writes_[array];
      }
    }
  }

  // Its term is yet to be negated.
  static bool subtracts(const Instruction& instruction) {
    return instruction.opcode == Opcode::kAtomic && instruction.op == kSub;
  }

 private:
  struct Source {
    const Instruction *instruction = nullptr, *loop = nullptr;
    int writes = 0;  // Of a load: how many of the variable stand before it.
  };

  void convert(Instruction& store, const Instruction* loop) const {
    const Instruction* step = sources_[store.operands[0]].instruction;
    if (step == nullptr || step->opcode != Opcode::kScalar) return;
    const ScalarOp op = step->op;
    const DType dtype = code_.values[step->results[0]];
    // To negate an integer might overflow where to subtract it does not.
    if (op == kSub ? !dtype.is_float() : !is_combining(op) || op == kXor) return;
    const auto is_present_value = [&](int value) {
      const Source& source = sources_[value];
      return source.instruction != nullptr && source.instruction->array == store.array &&
             source.loop == loop && source.writes == writes_[store.array];
    };
    const bool first = is_present_value(step->operands[0]);
    if (!first && !(commutes(op, dtype) && is_present_value(step->operands[1]))) {
      return;
    }
    store.opcode = Opcode::kAtomic;
    store.op = op;
    store.operands[0] = step->operands[first ? 1 : 0];
  }

  Code& code_;
  std::vector<Source> sources_;  // By value.
  std::vector<int> writes_;      // By variable.
};

}  // namespace

void find_reductions(Code& code) {
  ReductionFinder finder(code);
  for_each_body(code, [&](Block& body) { finder.visit(body, nullptr); });
  const auto negate = [](Instruction& instruction, Writer& out) {
    if (!ReductionFinder::subtracts(instruction)) return false;
    instruction.op = kAdd;
    instruction.operands[0] = out.apply(kNeg, {instruction.operands[0]});
    return false;
  };
  for_each_body(code, [&](Block& body) { rewrite(code, body, negate); });
}

}  // namespace plait::lang
