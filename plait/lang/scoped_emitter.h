// Emits loop IR into a stack of open blocks. What has no effect is emitted once, and outside the
// loops in which it does not change.
#pragma once

#include <cstddef>
#include <functional>
#include <optional>
#include <string>
#include <unordered_map>
#include <vector>

#include "plait/graph/loops/emitter.h"

namespace plait::lang {

// It serves one function, or the body. It folds logic on constants.
class ScopedEmitter : public loops::Emitter {
 public:
  using Register = loops::Register;

  explicit ScopedEmitter(loops::Kernel& kernel);

  Register emit(loops::Instruction instruction) override;
  // A load that is safe anywhere, and whose element never changes.
  Register load_constant(int buffer, const Dim& index);
  // A register of the outermost block that no instruction sets.
  Register parameter(DType dtype);

  // Blocks are numbered, and no number comes twice.
  int present() const { return open_.back().number; }
  bool is_open(int block) const { return is_open_[block]; }
  // What `fill` emits, but for what moves out of it.
  loops::Block collect(bool is_loop, const std::function<void()>& fill);
  void when(Register condition, const std::function<void()>& body);
  // The outermost block, without what nothing uses. The locals `results` count as used.
  loops::Block finish(const std::vector<Register>& results = {});

  // The variable of a loop whose body is the present block.
  Dim loop_variable(const Dim& extent);
  // A variable for as long as `value` is in scope. It holds `value - low`, which must lie in
  // [0, extent).
  Dim bind(Register value, int64_t low, const Dim& extent);
  // Whether `variable` is bound, and not a loop's.
  bool is_data(const Atom& variable) const;
  // Whether it holds data that was bound within some loop, or within the innermost.
  bool has_changing_data(const Dim& dim) const;
  bool has_data_of_this_turn(const Dim& dim) const;

  // Masks, of which an undefined one is true.
  Register both(Register a, Register b);
  Register opposite(Register mask);
  std::optional<bool> truth_of(Register mask) const;

 private:
  struct Open {
    int number;
    size_t loop_depth;  // Of the body of the innermost loop, or 0.
    loops::Block instructions;
  };
  struct Variable {
    size_t depth;
    bool data;
  };
  struct Known {
    int block;
    size_t depth, position;
  };

  size_t depth_of(const Dim& dim) const;
  bool has_data_from(const Dim& dim, size_t depth) const;
  Dim new_variable(const Dim& extent, Variable variable);
  Register fold(const loops::Instruction& instruction);
  Register share(loops::Instruction instruction);
  Register append(size_t depth, loops::Instruction instruction);

  std::vector<Open> open_;
  std::vector<bool> is_open_;
  const int first_;                               // Its first register.
  std::vector<size_t> depths_;                    // By register.
  std::unordered_map<int, bool> truths_;          // By register.
  std::unordered_map<int, Register> opposites_;   // By register: what it is the `not` of.
  std::unordered_multimap<size_t, Known> known_;  // By hash.
  std::unordered_map<std::string, Variable> variables_;
};

}  // namespace plait::lang
