// Loops in LLVM IR, with the polls that their pace asks for.
//
// Each is tested at the bottom, so that its body is known to run and its loads can be hoisted.
#pragma once

#include <llvm/IR/IRBuilder.h>

#include <functional>

#include "plait/devices/cpu/arithmetic.h"
#include "plait/devices/cpu/indices.h"
#include "plait/devices/cpu/pacing.h"
#include "plait/devices/cpu/signals.h"

namespace plait::cpu {

class LoopForms {
 public:
  using Value = llvm::Value;
  using Body = std::function<void()>;

  LoopForms(llvm::IRBuilder<>& builder, Arithmetic& arithmetic, Indices& index, Signals& signals)
      : builder_(builder), arithmetic_(arithmetic), index_(index), signals_(signals) {}

  // How many loops are open.
  int depth() const { return depth_; }

  // `going` is the slot of the `bool` local that must stay true. A `kFor` may have none.
  void emit_for(const loops::Instruction& loop, const Pace& pace, Value* going, const Body& body);
  void emit_while(const Pace& pace, Value* going, const Body& body);
  // With a step of 1, and no polls.
  void emit_range(const Dim& variable, Value* begin, Value* end, const Body& body);

 private:
  Value* read(Value* going) { return builder_.CreateLoad(builder_.getInt1Ty(), going); }
  Value* goes_on(Value* counter, Value* end, Value* going);
  // Ends a turn, and gives the block that goes back to `top`.
  llvm::BasicBlock* repeat_if(Value* condition, llvm::BasicBlock* top, const Pace& pace);
  // These two run at least once. `turn` is given the counter, and gives its next value.
  void emit_cycle(Value* begin, Value* end, Value* going, const Pace& pace,
                  const std::function<Value*(Value*)>& turn);
  void emit_turns(const Dim& variable, Value* begin, Value* end, int64_t step, Value* going,
                  const Pace& pace, const Body& body);

  llvm::IRBuilder<>& builder_;
  Arithmetic& arithmetic_;
  Indices& index_;
  Signals& signals_;
  int depth_ = 0;
};

}  // namespace plait::cpu
