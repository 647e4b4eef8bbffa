#include "plait/lang/jumps.h"

#include <algorithm>
#include <iterator>
#include <unordered_map>
#include <utility>
#include <vector>

#include "plait/graph/lang/rules.h"
#include "plait/lang/rewriting.h"

namespace plait::lang {
namespace {

// Each `if` that may jump nests the rest of its block one deeper. More than this many are cut into
// pieces that stand side by side, and fewer will do that in code that is deep already.
int most_nested_in(const Block& block) {
  constexpr int kMostNested = 8;
  return std::clamp(kMostDepth / (depth_of(block) + 1), 1, kMostNested);
}

// Loops are not searched: their jumps are their own.
bool may_jump(const Instruction& instruction) {
  return is_jump(instruction) || (instruction.opcode == Opcode::kIf &&
                                  (std::ranges::any_of(instruction.body, may_jump) ||
                                   std::ranges::any_of(instruction.otherwise, may_jump)));
}

bool always_jumps(const Block& block) {
  return std::ranges::any_of(block, [](const Instruction& instruction) {
    return is_jump(instruction) ||
           (instruction.opcode == Opcode::kIf && always_jumps(instruction.body) &&
            always_jumps(instruction.otherwise));
  });
}

int declare_flag(Writer& out, const char* name) {
  const int flag = out.declare(DType::kBool, name);
  out.store(flag, out.constant(true, DType::kBool));
  return flag;
}

// Removes the jumps to the end of one block. Every jump clears the flag `going`, and a break clears
// `running` too.
class Structurer {
 public:
  Structurer(Code& code, int going, int running, int most_nested)
      : code_(code), going_(going), running_(running), most_nested_(most_nested) {}

  void append(Writer& out, Block block) {
    if (std::ranges::count_if(block, may_jump) > most_nested_) {
      return append_in_pieces(out, std::move(block));
    }
    const auto first = std::ranges::find_if(block, may_jump);
    for (auto next = block.begin(); next != first; ++next) out.emit(std::move(*next));
    if (first == block.end()) return;
    if (is_jump(*first)) return set_flags(out, *first, out.constant(false, DType::kBool));
    Block rest(std::make_move_iterator(first + 1), std::make_move_iterator(block.end()));
    append_branch(out, std::move(*first), std::move(rest));
  }

 private:
  Block structured(Block block) {
    Block result;
    Writer out(code_, result);
    append(out, std::move(block));
    return result;
  }

  void set_flags(Writer& out, const Instruction& jump, int stays) const {
    out.store(going_, stays);
    if (jump.opcode == Opcode::kBreak && running_ != going_) out.store(running_, stays);
  }

  void append_branch(Writer& out, Instruction branch, Block rest) {
    const int condition = branch.operands[0];
    const bool first_jumps = always_jumps(branch.body);
    if (first_jumps || always_jumps(branch.otherwise)) {
      Block& leaving = first_jumps ? branch.body : branch.otherwise;
      Block& staying = first_jumps ? branch.otherwise : branch.body;
      std::ranges::move(rest, std::back_inserter(staying));
      rest.clear();
      // The flags are true here, so a bare jump needs no branch.
      if (is_jump(leaving.front())) {
        set_flags(out, leaving.front(),
                  first_jumps ? out.apply(ScalarOp::kNot, {condition}) : condition);
        leaving.clear();
      }
    }
    branch.body = structured(std::move(branch.body));
    branch.otherwise = structured(std::move(branch.otherwise));
    out.emit(std::move(branch));
    if (!rest.empty()) out.when(out.load(going_), structured(std::move(rest)));
  }

  void append_in_pieces(Writer& out, Block block) {
    std::vector<Block> pieces(1);
    int jumps = 0;
    for (Instruction& instruction : block) {
      // No piece would see another's locals.
      if (instruction.opcode == Opcode::kDeclare) {
        out.emit(std::move(instruction));
        continue;
      }
      if (may_jump(instruction) && ++jumps > most_nested_) {
        pieces.emplace_back();
        jumps = 1;
      }
      pieces.back().push_back(std::move(instruction));
    }
    pass_values_on(out, pieces);
    for (Block& piece : pieces) out.when(out.load(going_), structured(std::move(piece)));
  }

  // A value that a later piece uses goes through a variable, which `out` declares.
  void pass_values_on(Writer& out, std::vector<Block>& pieces) {
    std::unordered_map<int, int> variables;  // By value of an earlier piece: -1 until it has one.
    std::vector<Block> results(pieces.size());
    for (size_t i = 0; i < pieces.size(); ++i) {
      Writer start(code_, results[i]);
      std::unordered_map<int, int> loaded;
      walk(pieces[i], [&](Instruction& instruction) {
        for (int& operand : instruction.operands) {
          const auto found = variables.find(operand);
          if (found == variables.end()) continue;
          if (found->second < 0) found->second = out.declare(code_.values[operand], "kept");
          const auto [entry, is_new] = loaded.try_emplace(operand);
          if (is_new) entry->second = start.load(found->second);
          operand = entry->second;
        }
      });
      for (const Instruction& instruction : pieces[i]) {
        for (const int result : instruction.results) variables[result] = -1;
      }
    }
    for (size_t i = 0; i < pieces.size(); ++i) {
      Writer piece(code_, results[i]);
      for (Instruction& instruction : pieces[i]) {
        const std::vector<int> defined = instruction.results;
        piece.emit(std::move(instruction));
        for (const int value : defined) {
          if (variables[value] >= 0) piece.store(variables[value], value);
        }
      }
    }
    pieces = std::move(results);
  }

  Code& code_;
  int going_, running_, most_nested_;
};

// Has each return store its results and leave the loops around it, so that only bare returns
// remain, outside all loops. Gives whether there was one.
bool lift_returns(Code& code, Block& block, const std::vector<int>& results, int going,
                  bool in_loop) {
  const Instruction leave = {.opcode = in_loop ? Opcode::kBreak : Opcode::kReturn};
  bool found = false;
  Block lifted;
  Writer out(code, lifted);
  for (Instruction& instruction : block) {
    if (instruction.opcode == Opcode::kReturn) {
      for (size_t i = 0; i < results.size(); ++i) out.store(results[i], instruction.operands[i]);
      if (in_loop) out.store(going, out.constant(false, DType::kBool));
      out.emit(leave);
      found = true;
      break;
    }
    const bool loops = is_loop(instruction);
    const bool first = lift_returns(code, instruction.body, results, going, in_loop || loops);
    const bool second = lift_returns(code, instruction.otherwise, results, going, in_loop);
    found = found || first || second;
    out.emit(std::move(instruction));
    if (loops && first) out.when(out.apply(ScalarOp::kNot, {out.load(going)}), {leave});
  }
  block = std::move(lifted);
  return found;
}

}  // namespace

void unify_returns(Code& code, Function& function) {
  Block body;
  Writer out(code, body);
  std::vector<int> results;
  for (const DType dtype : function.results) results.push_back(out.declare(dtype, "result"));
  const int going = declare_flag(out, "going");
  lift_returns(code, function.body, results, going, false);
  const int most_nested = most_nested_in(function.body);
  Structurer(code, going, going, most_nested).append(out, std::move(function.body));
  Instruction last = {.opcode = Opcode::kReturn};
  for (const int result : results) last.operands.push_back(out.load(result));
  out.emit(std::move(last));
  function.body = std::move(body);
}

void remove_breaks(Code& code, Block& block) {
  const int most_nested = most_nested_in(block);
  rewrite(code, block, [&](Instruction& loop, Writer& out) {
    if (!is_loop(loop)) return false;
    const bool continues = has_own(loop.body, Opcode::kContinue);
    if (loop.opcode == Opcode::kLoop || has_own(loop.body, Opcode::kBreak)) {
      loop.array = declare_flag(out, "running");
    } else if (!continues) {
      return false;
    }
    Block body;
    Writer inner(code, body);
    const int going = continues ? declare_flag(inner, "going") : loop.array;
    Structurer(code, going, loop.array, most_nested).append(inner, std::move(loop.body));
    loop.body = std::move(body);
    return false;
  });
}

}  // namespace plait::lang
