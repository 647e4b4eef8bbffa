// How generated code reaches the host: reports, polls and the check of the stack, in LLVM IR.
//
// All are cold, and go through a function that keeps every register, so that the code around them
// is compiled as if they were not there.
#pragma once

#include <llvm/IR/IRBuilder.h>

#include <cstdint>

#include "plait/devices/cpu/arithmetic.h"
#include "plait/graph/loops/kernel.h"

namespace plait::cpu {

// Serves one function.
class Signals {
 public:
  using Value = llvm::Value;

  // `is_called` is false of the entry. The builder is at the start of the function.
  Signals(llvm::IRBuilder<>& builder, Arithmetic& arithmetic, const Target& target,
          Value* invocation, bool is_called);

  // Where the function goes when the launch is to stop. Null if it never does; else the caller
  // fills it in.
  llvm::BasicBlock* stop_block() const { return stop_; }
  void stop_if(Value* condition);
  // The weights of a branch that is seldom taken.
  llvm::MDNode* unlikely() const { return unlikely_; }

  // `mask` may be null.
  void report(int site, loops::Report kind, const Values& operands, Value* mask);
  // Takes `instructions` from the budget, and polls if that was all. With `rereads`, no load stays
  // on the other side of the poll.
  void spend(Value* instructions, bool rereads = false);
  // Reports `site` and stops, unless the stack has room for `bytes` more.
  void require_stack(int site, int64_t bytes);

 private:
  llvm::BasicBlock* stop();
  // Gives whether to stop.
  Value* call_host(Value* message, bool rereads);
  llvm::Function* gateway();
  Value* field(size_t offset) { return arithmetic_.offset(invocation_, offset); }

  llvm::IRBuilder<>& builder_;
  Arithmetic& arithmetic_;
  const Target& target_;
  Value* invocation_;
  llvm::MDNode* unlikely_;
  llvm::MDNode* alias_tag_;
  Value* budget_ = nullptr;
  llvm::AllocaInst* message_ = nullptr;  // As long as the longest.
  llvm::BasicBlock* stop_ = nullptr;
};

}  // namespace plait::cpu
