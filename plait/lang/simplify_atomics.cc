#include <optional>
#include <unordered_set>
#include <utility>
#include <vector>

#include "plait/lang/rewriting.h"
#include "plait/lang/simplify_passes.h"

namespace plait::lang {
namespace {

// What the atomic makes of the element `old`.
int updated(Writer& out, const Instruction& atomic, int old, DType dtype) {
  const DType wide = dtype.arithmetic();
  const int before = out.cast(old, wide), operand = out.cast(atomic.operands.back(), wide);
  if (!is_exchange(atomic)) return out.cast(out.apply(atomic.op, {before, operand}), dtype);
  const auto bits = [&](int value) {
    if (!dtype.is_packed()) return value;
    const int code = out.new_value(qint(dtype.bits(), false));
    out.emit({.opcode = Opcode::kScalar,
              .results = {code},
              .operands = {value},
              .op = ScalarOp::kBitcast});
    return out.cast(code, dtype.code());
  };
  const int same = out.apply(ScalarOp::kEqual, {bits(old), bits(atomic.operands.end()[-2])});
  return out.cast(out.apply(ScalarOp::kSelect, {same, operand, before}), dtype);
}

class Settlement {
 public:
  explicit Settlement(Code& code)
      : code_(code), homes_(code.arrays.size()), ops_(code.arrays.size()) {}

  void run(Block& body) {
    Loop outside;
    survey(body, outside, nullptr);
    if (!plain_.empty()) settle(body);
  }

 private:
  // What a loop's body does with the locals from outside it.
  struct Loop {
    const Instruction* instruction = nullptr;
    std::vector<const Instruction*> terms;  // Atomics that may be those of a reduction.
    std::unordered_set<int> observed;       // Locals that it uses in any other way.
  };
  struct Home {
    const Instruction *loop = nullptr, *parallel = nullptr;
  };

  void survey(const Block& block, Loop& loop, const Instruction* parallel) {
    for (const Instruction& instruction : block) {
      if (is_loop(instruction)) {
        Loop inner = {&instruction};
        survey(instruction.body, inner, instruction.parallel ? &instruction : parallel);
        for (const Instruction* term : inner.terms) {
          if (inner.observed.contains(term->array)) plain_.insert(term);
        }
        loop.observed.merge(inner.observed);
      } else if (instruction.opcode == Opcode::kIf) {
        survey(instruction.body, loop, parallel);
        survey(instruction.otherwise, loop, parallel);
      } else if (instruction.opcode == Opcode::kDeclare) {
        homes_[instruction.array] = {loop.instruction, parallel};
      } else if (is_access(instruction) && is_local(code_, instruction.array)) {
        survey_access(instruction, loop, parallel);
      }
    }
  }

  void survey_access(const Instruction& access, Loop& loop, const Instruction* parallel) {
    const Home home = homes_[access.array];
    if (home.parallel != parallel) return;
    const bool atomic = access.opcode == Opcode::kAtomic;
    if (home.loop != loop.instruction) {
      // Outside a parallel loop, the author has asked for an order, which rounding would show.
      const bool is_free = parallel != nullptr || !code_.arrays[access.array].dtype.is_float();
      if (atomic && is_free && may_regroup(access)) return loop.terms.push_back(&access);
      loop.observed.insert(access.array);
    }
    if (atomic) plain_.insert(&access);
  }

  // A variable has one operation to regroup: the first that is met.
  bool may_regroup(const Instruction& atomic) {
    const Array& array = code_.arrays[atomic.array];
    if (!atomic.results.empty() || array.rank() > 0 || array.dtype != array.dtype.arithmetic() ||
        atomic.op == ScalarOp::kXor) {
      return false;
    }
    std::optional<ScalarOp>& op = ops_[atomic.array];
    op = op.value_or(atomic.op);
    return op == atomic.op;
  }

  void settle(Block& body) {
    // An instruction keeps its address until it has been offered.
    rewrite(code_, body, [&](Instruction& atomic, Writer& out) {
      if (atomic.opcode != Opcode::kAtomic || plain_.erase(&atomic) == 0) return false;
      make_plain(code_, atomic, out);
      return false;
    });
  }

  Code& code_;
  std::vector<Home> homes_;  // By local: the loops around its declaration.
  std::vector<std::optional<ScalarOp>> ops_;
  std::unordered_set<const Instruction*> plain_;
};

}  // namespace

void make_plain(const Code& code, Instruction& atomic, Writer& out) {
  const DType dtype = code.arrays[atomic.array].dtype;
  Instruction load = atomic;
  load.opcode = Opcode::kLoad;
  load.operands.resize(code.arrays[atomic.array].rank());
  if (load.results.empty()) load.results = {out.new_value(dtype)};
  const int old = load.results[0];
  out.emit(std::move(load));
  const int next = updated(out, atomic, old, dtype);
  atomic.operands.resize(code.arrays[atomic.array].rank());
  atomic.operands.push_back(next);
  atomic.opcode = Opcode::kStore;
  atomic.results.clear();
}

void settle_atomics(Code& code) {
  Settlement settlement(code);
  for_each_body(code, [&](Block& body) { settlement.run(body); });
}

}  // namespace plait::lang
