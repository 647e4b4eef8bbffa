// A stage that needs a value from before it computes the value again, if it is arithmetic on what
// has not changed since. Otherwise the stage that made the value stores it.
#include "plait/lang/stages.h"

#include <algorithm>
#include <set>
#include <utility>

#include "plait/core/error.h"
#include "plait/lang/simplify.h"

namespace plait::lang {
namespace {

class Splitter {
 public:
  Splitter(const BoundCode& bound, int operand_count)
      : code_(*bound.code),
        bindings_(bound.bindings),
        body_(std::move(code_.body)),
        operand_count_(operand_count),
        definitions_(code_.values.size(), -1),
        passed_in_(code_.values.size(), -1) {
    bindings_.resize(code_.arrays.size());
    for (int position = 0; std::cmp_less(position, body_.size()); ++position) {
      const Instruction& instruction = body_[position];
      if (parts_.empty() || instruction.parallel || parts_.back().parallel)
        parts_.push_back({.begin = position, .parallel = instruction.parallel});
      parts_.back().end = position + 1;
      part_at_.push_back(parts_.size() - 1);
      for (const int result : instruction.results) {
        if (instruction.opcode != Opcode::kFor) definitions_[result] = position;
      }
    }
  }

  Stages run() {
    share_locals();
    for (Part& part : parts_) write_prologue(part);
    for (Part& part : parts_) add_stage(part);
    return std::move(result_);
  }

 private:
  // The top-level instructions of one stage.
  struct Part {
    int begin, end = 0;
    bool parallel;
    Block prologue{}, epilogue{};
  };

  // Calls `visit` for the instruction at `position` and all within it.
  void visit_at(int position, const std::function<void(const Instruction&)>& visit) const {
    visit(body_[position]);
    walk(body_[position].body, visit);
    walk(body_[position].otherwise, visit);
  }

  void make_temporary(int array) {
    const TensorType type{code_.arrays[array].dtype, Shape(code_.arrays[array].extents)};
    code_.arrays[array].kind = Array::Kind::kOperand;
    bindings_[array] =
        Binding::whole(operand_count_ + static_cast<int>(result_.temporaries.size()), type.shape);
    result_.temporaries.push_back(type);
  }

  // A local that two stages use becomes a temporary. This also finds where each operand is written.
  void share_locals() {
    std::vector<int> first_part(code_.arrays.size(), -1);
    std::vector<std::pair<int, int>> writes;
    std::vector<bool> written_by_calls(code_.arrays.size());
    for (const Function& function : code_.functions) {
      const Uses uses = uses_of(code_, function.body);
      for (size_t i = 0; i < uses.writes.size(); ++i)
        written_by_calls[i] = written_by_calls[i] || uses.writes[i];
    }
    for (int position = 0; std::cmp_less(position, body_.size()); ++position) {
      const auto part = static_cast<int>(part_at_[position]);
      visit_at(position, [&](const Instruction& instruction) {
        for (size_t i = 0; instruction.opcode == Opcode::kCall && i < written_by_calls.size();
             ++i) {
          if (written_by_calls[i]) writes.emplace_back(i, position);
        }
        const int array = instruction.array;
        if (array < 0 || instruction.opcode == Opcode::kExtent) return;
        if (instruction.opcode != Opcode::kLoad) writes.emplace_back(array, position);
        if (first_part[array] < 0) first_part[array] = part;
        if (first_part[array] != part && code_.arrays[array].kind == Array::Kind::kLocal)
          make_temporary(array);
      });
    }
    for (const auto& [array, position] : writes)
      writes_.emplace(bindings_[array].operand, position);
  }

  // Whether the instruction at `position` would give the same again as a part of `user`.
  bool can_repeat(int position, const Part& user) const {
    const Instruction& instruction = body_[position];
    if (instruction.opcode != Opcode::kLoad) return is_arithmetic(instruction.opcode);
    const int operand = bindings_[instruction.array].operand;
    if (operand < 0) return false;
    // Each task of a parallel loop runs the prologue, when others may have begun.
    const auto next = writes_.upper_bound({operand, position});
    return next == writes_.end() || next->first != operand ||
           next->second >= (user.parallel ? user.end : user.begin);
  }

  Instruction load_passed(int value) {
    int& array = passed_in_[value];
    if (array < 0) {
      array = static_cast<int>(code_.arrays.size());
      code_.arrays.push_back({.dtype = code_.values[value]});
      bindings_.emplace_back();
      make_temporary(array);
      parts_[part_at_[definitions_[value]]].epilogue.push_back(
          {.opcode = Opcode::kStore, .operands = {value}, .array = array});
    }
    return {.opcode = Opcode::kLoad, .results = {value}, .array = array};
  }

  void write_prologue(Part& part) {
    std::set<std::pair<int, int>, std::greater<>> needed;  // Positions and values, the last first.
    const auto need_operands = [&](const Instruction& instruction) {
      for (const int value : instruction.operands) {
        if (definitions_[value] >= 0 && definitions_[value] < part.begin)
          needed.emplace(definitions_[value], value);
      }
    };
    for (int position = part.begin; position < part.end; ++position)
      visit_at(position, need_operands);
    while (!needed.empty()) {
      const auto [position, value] = needed.extract(needed.begin()).value();
      need_operands(part.prologue.emplace_back(can_repeat(position, part) ? body_[position]
                                                                          : load_passed(value)));
    }
    std::ranges::reverse(part.prologue);
  }

  void add_stage(Part& part) {
    Block body = std::move(part.prologue);
    for (int position = part.begin; position < part.end; ++position) {
      Instruction& instruction = body_[position];
      if (instruction.opcode != Opcode::kDeclare || bindings_[instruction.array].operand < 0)
        body.push_back(std::move(instruction));
    }
    std::ranges::move(part.epilogue, std::back_inserter(body));
    auto [code, bindings] = excerpt(code_, bindings_, std::move(body));
    // A parallel loop is as simple as it was, and has to stay the last instruction.
    if (!part.parallel) code = simplify(std::move(code), bindings);
    if (part.parallel && turns_meet_through_overlap(code, bindings)) run_in_order(code);
    BoundCode stage{std::make_shared<const Code>(std::move(code)), std::move(bindings)};
    stage.bindings.resize(stage.code->arrays.size());
    if (!stage.written().empty() || must_run(*stage.code))
      result_.stages.push_back(std::move(stage));
  }

  Code code_;  // All but the body.
  std::vector<Binding> bindings_;
  Block body_;
  int operand_count_;

  std::vector<Part> parts_;
  std::vector<size_t> part_at_;           // By position in the body.
  std::set<std::pair<int, int>> writes_;  // Operands, and positions that write them.
  // By value.
  std::vector<int> definitions_;  // A position in the body, or -1 if it is nested.
  std::vector<int> passed_in_;    // An array, or -1.
  Stages result_;
};

}  // namespace

Stages split_stages(const BoundCode& bound, int operand_count) {
  return Splitter(bound, operand_count).run();
}

void run_in_order(Code& code) {
  walk(code.body, [&](Instruction& loop) {
    if (loop.in_words) refuse_words(code, "its arguments overlap");
    loop.parallel = false;
  });
}

void refuse_words(const Code& code, std::string_view reason) {
  fail(ErrorKind::kCompilation, "kernel ", quote(code.name),
       ": a loop with `bit_vectorize` cannot run in whole words, because ", reason);
}

bool must_run(const Code& code) {
  const Uses uses = uses_of(code);
  bool checks = false;
  bool spins = false;
  walk(code.body, [&](const Instruction& instruction) {
    const Opcode opcode = instruction.opcode;
    checks = checks || opcode == Opcode::kCall ||
             (instruction.array >= 0 && !instruction.operands.empty() &&
              code.arrays[instruction.array].rank() > 0);
    spins = spins || opcode == Opcode::kLoop || opcode == Opcode::kCall;
  });
  const auto is_written = [&](int array) { return uses.writes[array]; };
  // A loop that computes something runs if that is needed, as any op does.
  return uses.speaks || (code.strict && checks) ||
         (spins && std::ranges::none_of(code.arrays_of(Array::Kind::kOperand), is_written));
}

}  // namespace plait::lang
