// Runs a loop's body on `Value`s, and so emits its code for one word. Branches become sets of
// lanes, locals become selections, and short loops are unrolled.
#pragma once

#include <map>
#include <set>
#include <string>
#include <unordered_map>

#include "plait/codegen/bits/memory.h"

namespace plait::codegen::bits {

// What stands for the loop, which lies within those `around` it. Throws `Obstacle`.
Block lay_out(loops::Kernel& kernel, const Subject& subject,
              std::span<const Instruction* const> around);
// Whether it is too short for an interior, so that a loop around it should take the vector lanes.
bool is_all_edge(const Instruction& loop);

class Slicer {
 public:
  // `live` has the lanes that are turns of the loop.
  Slicer(const Subject& subject, Turns& turns, Number live);

  // `body` is the loop's own, or a simpler copy. Throws `Obstacle`.
  void slice(const Block& body);

 private:
  // The turns that reach some code.
  struct Reach {
    Lanes lanes{};
    bool tested = false;  // As for `Memory::Write`.
  };
  // By register. An element of a private buffer is a local too, with a negative key.
  using Locals = std::map<int64_t, const Value*>;

  const Value* value_of(Register value, int depth = 0);
  Reach under(Reach reach, Register condition);
  // These give false if no lane goes on from there.
  bool run(const Block& block, const Reach& reach);
  bool run(const Instruction& instruction, const Reach& reach);
  void branch(const Value* condition, const Block& body, const Reach& reach);
  void repeat(const Instruction& loop, const Reach& reach);
  void repeat_at_run_time(const Instruction& loop, const Dim& begin, const Dim& end,
                          const Reach& reach);
  void change_local(const Instruction& change, const Reach& reach);
  void report(const Instruction& instruction, const Reach& reach);
  void leave_to_plain_loop(const Reach& reach, const char* reason, bool fails = false);
  void emit_plain_loop();
  Gate live_in(const Reach& reach) { return gates_.both(gates_.of_lanes(reach.lanes), live_); }

  // Indices and accesses: see accesses.cc.
  void bind(const Instruction& binding, const Reach& reach);
  Dim resolve(const Dim& dim) const;
  bool varies(const Dim& dim) const;
  const Value* value_of(const Dim& dim);
  const Value* value_of(const Atom& atom);
  const Value* floored(ScalarOp op, const Value* a, const Value* b);
  std::optional<Place> place_of(int buffer, const Dim& position);
  const Value* load(const Instruction& access, const Reach& reach);
  const Value* element(int buffer, const Dim& position);
  const Value* look_up(int buffer, const Dim& position);
  void write(const Instruction& access, const Reach& reach);
  void write_bits(const Instruction& access, const Place& place, const Reach& reach);
  void write_cell(const Instruction& access, const Dim& position);
  bool holds_cells(int buffer) const;

  const Subject& subject_;
  Turns& turns_;
  Nest& out_;
  Gates gates_;
  Values values_;
  Gate live_;
  Memory memory_;

  std::unordered_map<int, const Value*> registers_;
  std::set<int> tests_;  // Registers that are a varying `kWithin`, or an `and` with one.
  Locals locals_;
  // The body's variables, by name.
  std::unordered_map<std::string, Dim> substitutes_;
  std::unordered_map<std::string, const Value*> varying_;

  std::set<int> read_once_, written_once_;  // Buffers with accesses that a word makes but once.
  Gate plain_ = kNone;  // If any of these lanes is set, the word takes the plain loop.
  bool flushed_ = false;
  int steps_ = 0;
};

}  // namespace plait::codegen::bits
