#include <concepts>
#include <utility>
#include <vector>

#include "plait/graph/lang/draws.h"
#include "plait/lang/rewriting.h"
#include "plait/lang/simplify_passes.h"

namespace plait::lang {
namespace {

// The arithmetic of draws.h, which here writes instructions.
struct Word {
  Word with(ScalarOp op, Word other) const { return {out, out->apply(op, {value, other.value})}; }
  template <std::integral T>
  Word with(ScalarOp op, T number) const {
    return with(op, Word{out, out->constant(number, DType::of<T>())});
  }
  Word operator+(auto other) const { return with(ScalarOp::kAdd, other); }
  Word operator-(auto other) const { return with(ScalarOp::kSub, other); }
  Word operator*(auto other) const { return with(ScalarOp::kMul, other); }
  Word operator^(auto other) const { return with(ScalarOp::kXor, other); }
  Word operator>>(auto other) const { return with(ScalarOp::kShiftRight, other); }

  Writer* out;
  int value;
};

struct Turn {
  int key_low, key_high;  // Values.
  int count;              // A variable.
};

class Expansion {
 public:
  explicit Expansion(Code& code) : code_(code), function_draws_(code.functions.size()) {
    std::vector<std::vector<int>> callers(code.functions.size());
    std::vector<int> pending;
    for (int function = 0; function < std::ssize(code.functions); ++function) {
      walk(code.functions[function].body, [&](const Instruction& instruction) {
        if (instruction.opcode == Opcode::kRandom) pending.push_back(function);
        if (instruction.opcode == Opcode::kCall) callers[instruction.function].push_back(function);
      });
    }
    while (!pending.empty()) {
      const int function = pending.back();
      pending.pop_back();
      if (function_draws_[function]) continue;
      function_draws_[function] = true;
      pending.insert(pending.end(), callers[function].begin(), callers[function].end());
    }
  }

  void run() {
    for (size_t i = 0; i < code_.functions.size(); ++i) {
      if (function_draws_[i]) expand_function(code_.functions[i]);
    }
    Block body;
    Writer out(code_, body);
    const int array = std::exchange(code_.seed, -1);
    const int seed = out.load(array);
    const Turn serial = start_turn(out, seed, 0, out.constant(0, DType::kUInt64));
    uint64_t stream = 0;
    for (Instruction& instruction : code_.body) {
      if (instruction.parallel) {
        expand_parallel(instruction, seed, ++stream);
        out.emit(std::move(instruction));
      } else {
        Block alone;
        alone.push_back(std::move(instruction));
        append(out, std::move(alone), serial);
      }
    }
    out.store(array, (Word{&out, seed} + uint64_t{1}).value);
    code_.body = std::move(body);
  }

 private:
  static Turn start_turn(Writer& out, int seed, uint64_t stream, int number) {
    const Word key = turn_key(Word{&out, seed}, stream, Word{&out, number});
    return {out.cast(key.value, DType::kUInt32),
            out.cast((key >> uint64_t{32}).value, DType::kUInt32),
            out.declare(DType::kUInt32, "draws")};
  }

  void expand_parallel(Instruction& loop, int seed, uint64_t stream) {
    Block body;
    Writer out(code_, body);
    const auto wide = [&](int value) { return Word{&out, out.cast(value, DType::kUInt64)}; };
    Word number = {&out, out.constant(0, DType::kUInt64)};
    for (size_t axis = 0; axis < loop.results.size(); ++axis) {
      const Word begin = wide(loop.operands[2 * axis]);
      const Word before = number * (wide(loop.operands[2 * axis + 1]) - begin);
      number = before + (wide(loop.results[axis]) - begin);
    }
    append(out, std::move(loop.body), start_turn(out, seed, stream, number.value));
    loop.body = std::move(body);
  }

  void expand_function(Function& function) {
    Block body;
    Writer out(code_, body);
    const Turn turn = {out.new_value(DType::kUInt32), out.new_value(DType::kUInt32),
                       out.declare(DType::kUInt32, "draws")};
    const int count = out.new_value(DType::kUInt32);
    out.store(turn.count, count);
    function.parameters.insert(function.parameters.end(), {turn.key_low, turn.key_high, count});
    Instruction last = {.opcode = Opcode::kReturn};
    for (const DType dtype : function.results) last.operands.push_back(out.constant(0, dtype));
    function.body.push_back(std::move(last));
    function.results.push_back(DType::kUInt32);
    append(out, std::move(function.body), turn);
    function.body = std::move(body);
  }

  void append(Writer& destination, Block block, const Turn& turn) {
    rewrite(code_, block, [&](Instruction& instruction, Writer& out) {
      if (instruction.opcode == Opcode::kReturn) {
        instruction.operands.push_back(out.load(turn.count));
        return false;
      }
      if (instruction.opcode == Opcode::kCall && function_draws_[instruction.function]) {
        const int after = out.new_value(DType::kUInt32);
        instruction.operands.insert(instruction.operands.end(),
                                    {turn.key_low, turn.key_high, out.load(turn.count)});
        instruction.results.push_back(after);
        out.emit(std::move(instruction));
        out.store(turn.count, after);
        return true;
      }
      if (instruction.opcode != Opcode::kRandom) return false;
      const Word count = {&out, out.load(turn.count)};
      const Word drawn = draw(Word{&out, turn.key_low}, Word{&out, turn.key_high}, count);
      out.rename(drawn.value, instruction.results[0]);
      out.store(turn.count, (count + uint32_t{1}).value);
      return true;
    });
    for (Instruction& instruction : block) destination.emit(std::move(instruction));
  }

  Code& code_;
  std::vector<bool> function_draws_;
};

}  // namespace

void expand_draws(Code& code) {
  if (code.seed >= 0) Expansion(code).run();
}

}  // namespace plait::lang
