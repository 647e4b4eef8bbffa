// An element's update in one step, in LLVM IR, for every dtype.
#pragma once

#include <llvm/IR/IRBuilder.h>

#include "plait/devices/cpu/arithmetic.h"

namespace plait::cpu {

// `op` of two elements, each as memory holds it.
llvm::Value* combine_stored(Arithmetic& arithmetic, loops::ScalarOp op, DType dtype,
                            llvm::Value* old, llvm::Value* operand);

// Replaces the element at `address` with `combine_stored` of it and `operand`, and gives what it
// was. It orders no other access.
llvm::Value* emit_atomic(llvm::IRBuilder<>& builder, Arithmetic& arithmetic, loops::ScalarOp op,
                         DType dtype, llvm::Value* address, llvm::Value* operand);

}  // namespace plait::cpu
