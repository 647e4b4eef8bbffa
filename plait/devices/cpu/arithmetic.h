// The loop IR's arithmetic in LLVM IR, at any number of lanes. Where LLVM's own operation would
// trap or give poison, its operands or its result are guarded.
//
// In a register, a `bool` is an `i1`, and a 16-bit float is its bits in an `i16`.
#pragma once

#include <llvm/IR/IRBuilder.h>

#include <functional>
#include <vector>

#include "plait/core/scalar.h"
#include "plait/devices/cpu/entry.h"
#include "plait/graph/loops/scalar_op.h"

namespace plait::cpu {

using Values = std::vector<llvm::Value*>;

class Arithmetic {
 public:
  Arithmetic(llvm::IRBuilder<>& builder, const Target& target)
      : builder_(builder), converts_float16_(target.has("f16c")) {}

  // One lane is a scalar, not a vector.
  llvm::Type* type_of(DType dtype, int lanes = 1);
  llvm::Value* constant(const Scalar& value, DType dtype, int lanes = 1);
  // Any operation but a cast. `dtype` is that of the last operand.
  llvm::Value* apply(loops::ScalarOp op, DType dtype, const Values& operands);
  llvm::Value* cast(llvm::Value* value, DType from, DType to);
  llvm::Value* reduce_lanes(loops::ScalarOp op, DType dtype, llvm::Value* value);
  llvm::Value* interleave(const Values& vectors);
  llvm::Value* every_nth(llvm::Value* vector, int64_t first, int64_t step, int lanes);

  llvm::Value* splat(llvm::Value* scalar, int lanes);
  llvm::Value* offset(llvm::Value* pointer, size_t bytes);

  llvm::BasicBlock* new_block();
  void emit_if(llvm::Value* condition, const std::function<void()>& body,
               llvm::MDNode* weights = nullptr);
  // Stack memory for one value, allocated once however often this point is reached.
  llvm::AllocaInst* new_slot(llvm::Type* type);
  // Calls `body` with one lane of each operand, and gathers what it gives, if anything. The code is
  // a loop, so a wide vector takes no longer to compile than a narrow one.
  llvm::Value* by_lane(const Values& operands,
                       const std::function<llvm::Value*(const Values&, llvm::Value* lane)>& body);

 private:
  llvm::Value* apply_float(loops::ScalarOp op, DType dtype, const Values& operands);
  llvm::Value* apply_integer(loops::ScalarOp op, DType dtype, llvm::Value* a, llvm::Value* b);
  llvm::Value* float_extreme(bool is_max, llvm::Value* a, llvm::Value* b);
  llvm::Value* call_library(loops::ScalarOp op, DType dtype, const Values& operands);
  llvm::Value* divide(bool remainder, DType dtype, llvm::Value* a, llvm::Value* b);
  llvm::Value* power(DType dtype, llvm::Value* base, llvm::Value* exponent);

  llvm::Value* saturate(llvm::Value* value, DType to);
  llvm::Value* widen(llvm::Value* bits, DType from);
  llvm::Value* narrow(llvm::Value* value, DType to);
  llvm::Value* to_float32_rounding_to_odd(llvm::Value* value, DType from);
  llvm::Value* reinterpret(llvm::Value* value, DType dtype);

  llvm::IRBuilder<>& builder_;
  bool converts_float16_;
};

}  // namespace plait::cpu
