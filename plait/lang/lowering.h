// Turns the body of a kernel, or of one of its functions, into loop IR.
#pragma once

#include <optional>
#include <span>
#include <unordered_map>
#include <unordered_set>
#include <vector>

#include "plait/graph/lang/binding.h"
#include "plait/lang/affine.h"
#include "plait/lang/rewriting.h"
#include "plait/lang/scoped_emitter.h"

namespace plait::lang {

// Where the arrays that are no locals lie.
struct Operands {
  std::span<const Binding> bindings{};  // By array.
  std::span<const int> buffers{};       // By operand.
  std::vector<bool> written{};          // By operand.
};

// The code has been through `remove_breaks`, and its functions through `unify_returns`.
class Lowering {
 public:
  using Register = loops::Register;

  Lowering(const Code& code, const Operands& operands, const Constants& constants,
           loops::Kernel& kernel)
      : code_(code),
        constants_(constants),
        operands_(operands),
        registers_(code.values.size()),
        out_(kernel),
        affine_(code, registers_, out_) {}

  // One of these is called, once.
  loops::Block lower_body();
  loops::Function lower_function(const Function& function);

 private:
  // Values and messages (lowering.cc).
  void lower(const Block& block);
  void lower(const Instruction& instruction);
  std::vector<Register> registers_of(std::span<const int> values) const;
  Register compute(const Instruction& instruction);
  Register floored(const Instruction& instruction);
  Register select(Register condition, Register a, Register b);
  Register word_of(Register value);
  void lower_call(const Instruction& call);

  // Loops (lowering_loops.cc).
  struct Range {
    Dim count;                 // It may be negative.
    std::optional<Dim> begin;  // If algebra has it.
    std::optional<Dim> typical;
  };
  std::optional<Dim> bound_of(int value);
  Range range_of(const Instruction& loop, size_t axis);
  Dim typical_count(const Instruction& loop, size_t axis, const Dim& count);
  void lower_for(const Instruction& loop);

  // Arrays (lowering_accesses.cc).
  struct Local {
    std::vector<Register> slots{};  // The locals that hold its elements, unless a buffer does.
    int buffer = -1;
  };
  // Where an access goes. An undefined mask is true, and at most one of a list is true.
  struct Way {
    Dim address;
    Register mask;
  };
  // An index against an extent.
  struct Checked {
    Dim extent;
    Register in_range{};         // Undefined if it is proved.
    std::optional<Dim> index{};  // What it is wherever it is in range, if algebra has that.
    int block = 0;
  };
  Shape shape_of(int array) const;
  void find_locals(const Block& body);
  void declare(int array);

  void lower_access(const Instruction& access);
  Checked check(int value, const Dim& extent);
  Checked check_anew(int value, const Dim& extent);
  Dim bind_index(int value, const Checked& checked);
  std::vector<Way> find_ways(const Instruction& access, const Binding& binding);
  void report(const Instruction& access, const std::vector<Register>& checks, Register excused);
  Register access_memory(const Instruction& access, int buffer, const Way& way, bool constant);
  Register access_slots(const Instruction& access, const Local& local);
  Register update(const Instruction& access, Register old);

  const Code& code_;
  const Constants& constants_;
  const Operands& operands_;
  std::vector<Register> registers_;  // By value.
  ScopedEmitter out_;
  Affine affine_;
  std::unordered_map<int, Local> locals_;
  std::unordered_set<int> touched_;                        // The locals that an access may reach.
  std::unordered_map<int, std::vector<Checked>> checked_;  // By value.
  std::unordered_map<int, int> reported_;  // By the register of a check: the block of its report.

  int loop_depth_ = 0;
};

}  // namespace plait::lang
