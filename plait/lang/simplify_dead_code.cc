// Marks from the effects backwards, so that a variable which only feeds itself goes too.
#include <utility>
#include <vector>

#include "plait/lang/rewriting.h"
#include "plait/lang/simplify_passes.h"

namespace plait::lang {
namespace {

class Liveness {
 public:
  explicit Liveness(Code& code)
      : code_(code),
        constants_(code),
        definitions_(code.values.size(), -1),
        used_(code.values.size()),
        declarations_(code.arrays.size(), -1),
        last_writes_(code.arrays.size(), -1) {}

  void run() {
    for_each_body(code_, [&](const Block& body) { number(body, -1, -1); });
    while (!pending_.empty()) {
      const int next = pending_.back();
      pending_.pop_back();
      mark_needs(entries_[next]);
    }
    int position = 0;
    for_each_body(code_, [&](Block& body) { sweep(body, position); });
  }

 private:
  // Instructions are numbered in the order of `walk`.
  struct Entry {
    const Instruction* instruction;
    int parent;
    int earlier = -1;    // The write of the same local, or the jump of the same loop, before it.
    int last_jump = -1;  // Of a loop.
    bool live = false;
  };

  bool has_effect(const Instruction& instruction) const {
    if (!is_access(instruction)) {
      const Opcode opcode = instruction.opcode;
      return opcode == Opcode::kLoop || opcode == Opcode::kCall || opcode == Opcode::kReturn ||
             opcode == Opcode::kPrint || opcode == Opcode::kFail;
    }
    if (instruction.opcode == Opcode::kLoad && (!code_.strict || instruction.site < 0))
      return false;
    if (instruction.opcode != Opcode::kLoad && !is_local(code_, instruction.array)) return true;
    return !constants_.position_of(instruction);  // It may have to be reported.
  }

  void number(const Block& block, int parent, int loop) {
    for (const Instruction& instruction : block) {
      const int self = static_cast<int>(entries_.size());
      Entry& entry = entries_.emplace_back(&instruction, parent);
      const Opcode opcode = instruction.opcode;
      for (const int result : instruction.results) definitions_[result] = self;
      if (opcode == Opcode::kDeclare) declarations_[instruction.array] = self;
      if (opcode == Opcode::kStore || opcode == Opcode::kAtomic) {
        entry.earlier = std::exchange(last_writes_[instruction.array], self);
      } else if (opcode == Opcode::kBreak || opcode == Opcode::kContinue) {
        entry.earlier = std::exchange(entries_[loop].last_jump, self);
      }
      if (has_effect(instruction)) mark(self);
      number(instruction.body, self, is_loop(instruction) ? self : loop);
      number(instruction.otherwise, self, loop);
    }
  }

  void mark(int position) {
    if (position >= 0 && !std::exchange(entries_[position].live, true))
      pending_.push_back(position);
  }
  void mark_chain(int last) {
    for (; last >= 0; last = entries_[last].earlier) mark(last);
  }

  void mark_needs(const Entry& entry) {
    mark(entry.parent);
    mark_chain(entry.last_jump);
    if (is_access(*entry.instruction)) mark(declarations_[entry.instruction->array]);
    for (const int operand : entry.instruction->operands) {
      const int definition = definitions_[operand];
      if (definition < 0 || used_[operand]) continue;
      used_[operand] = true;
      mark(definition);
      const Instruction& source = *entries_[definition].instruction;
      if (is_access(source)) mark_chain(std::exchange(last_writes_[source.array], -1));
    }
  }

  void sweep(Block& block, int& position) {
    size_t kept = 0;
    for (Instruction& instruction : block) {
      const bool live = entries_[position++].live;
      sweep(instruction.body, position);
      sweep(instruction.otherwise, position);
      if (!live) continue;
      if (instruction.opcode == Opcode::kAtomic && !is_exchange(instruction)) {
        std::erase_if(instruction.results, [&](int result) { return !used_[result]; });
      }
      if (&block[kept] != &instruction) block[kept] = std::move(instruction);
      ++kept;
    }
    block.resize(kept);
  }

  Code& code_;
  const Constants constants_;
  std::vector<Entry> entries_;
  std::vector<int> pending_;
  std::vector<int> definitions_;  // By value.
  std::vector<bool> used_;
  std::vector<int> declarations_, last_writes_;  // By array.
};

}  // namespace

void remove_dead_code(Code& code) { Liveness(code).run(); }

}  // namespace plait::lang
