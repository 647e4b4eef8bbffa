#include "plait/devices/cpu/atomics.h"

#include <optional>

#include "plait/devices/cpu/accesses.h"

namespace plait::cpu {
namespace {

using llvm::AtomicRMWInst;
using llvm::Value;
using loops::ScalarOp;

constexpr auto kRelaxed = llvm::AtomicOrdering::Monotonic;

// The processor's own instruction, where it has one.
std::optional<AtomicRMWInst::BinOp> instruction_for(ScalarOp op, DType dtype) {
  if (!dtype.is_integer()) return std::nullopt;
  switch (op) {
    case ScalarOp::kAdd:
      return AtomicRMWInst::Add;
    case ScalarOp::kAnd:
      return AtomicRMWInst::And;
    case ScalarOp::kOr:
      return AtomicRMWInst::Or;
    case ScalarOp::kXor:
      return AtomicRMWInst::Xor;
    default:
      return std::nullopt;
  }
}

}  // namespace

Value* combine_stored(Arithmetic& arithmetic, ScalarOp op, DType dtype, Value* old,
                      Value* operand) {
  const DType exact = dtype.arithmetic();
  const auto read = [&](Value* value) { return arithmetic.cast(value, stored(dtype), exact); };
  return arithmetic.cast(arithmetic.apply(op, exact, {read(old), read(operand)}), exact,
                         stored(dtype));
}

Value* emit_atomic(llvm::IRBuilder<>& builder, Arithmetic& arithmetic, ScalarOp op, DType dtype,
                   Value* address, Value* operand) {
  auto& b = builder;
  const llvm::Align alignment(dtype.bytes());
  if (const auto instruction = instruction_for(op, dtype))
    return b.CreateAtomicRMW(*instruction, address, operand, alignment, kRelaxed);

  // Bits are compared, since a NaN would never equal itself.
  llvm::Type* word = b.getIntNTy(8 * dtype.bytes());
  llvm::LoadInst* first = b.CreateAlignedLoad(word, address, alignment);
  first->setAtomic(kRelaxed);
  llvm::BasicBlock *before = b.GetInsertBlock(), *attempt = arithmetic.new_block();
  llvm::BasicBlock *swap = arithmetic.new_block(), *after = arithmetic.new_block();
  b.CreateBr(attempt);
  b.SetInsertPoint(attempt);
  llvm::PHINode* expected = b.CreatePHI(word, 2);
  Value* old = b.CreateBitCast(expected, operand->getType());
  Value* next = b.CreateBitCast(combine_stored(arithmetic, op, dtype, old, operand), word);
  // Most updates of an extreme change nothing, and then the cache line can stay shared.
  const bool is_extreme = op == ScalarOp::kMax || op == ScalarOp::kMin;
  is_extreme ? b.CreateCondBr(b.CreateICmpEQ(next, expected), after, swap) : b.CreateBr(swap);
  b.SetInsertPoint(swap);
  Value* outcome = b.CreateAtomicCmpXchg(address, expected, next, alignment, kRelaxed, kRelaxed);
  expected->addIncoming(first, before);
  expected->addIncoming(b.CreateExtractValue(outcome, 0), swap);
  b.CreateCondBr(b.CreateExtractValue(outcome, 1), after, attempt);
  b.SetInsertPoint(after);
  return old;
}

}  // namespace plait::cpu
