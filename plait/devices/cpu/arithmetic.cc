#include "plait/devices/cpu/arithmetic.h"

#include <llvm/Analysis/VectorUtils.h>
#include <llvm/IR/Module.h>
#include <llvm/IR/PatternMatch.h>

#include <cmath>
#include <numeric>

#include "plait/core/error.h"

namespace plait::cpu {
namespace {

using llvm::Value;
using loops::ScalarOp;
namespace intrinsic = llvm::Intrinsic;

int lanes_of(const Value* value) {
  const auto* vector = llvm::dyn_cast<llvm::FixedVectorType>(value->getType());
  return vector != nullptr ? static_cast<int>(vector->getNumElements()) : 1;
}

// Constants of the same type as `like`.
Value* integer(const Value* like, int64_t value) {
  return llvm::ConstantInt::get(like->getType(), value, value < 0);
}
Value* real(const Value* like, double value) {
  return llvm::ConstantFP::get(like->getType(), value);
}

bool is_half(DType dtype) { return dtype.arithmetic() != dtype; }

Value* fusible(Value* value) {
  if (auto* instruction = llvm::dyn_cast<llvm::Instruction>(value)) {
    instruction->setHasAllowContract(true);
  }
  return value;
}

}  // namespace

llvm::Type* Arithmetic::type_of(DType dtype, int lanes) {
  llvm::Type* element = dtype == DType::kFloat32 ? builder_.getFloatTy()
                        : dtype == DType::kFloat64
                            ? builder_.getDoubleTy()
                            : builder_.getIntNTy(dtype.is_bool() ? 1 : dtype.bits());
  return lanes == 1 ? element : llvm::FixedVectorType::get(element, lanes);
}

Value* Arithmetic::constant(const Scalar& value, DType dtype, int lanes) {
  uint64_t bits = 0;
  value.store(dtype, &bits);
  llvm::Type* type = type_of(dtype, lanes);
  llvm::Type* integers = type->getWithNewType(builder_.getIntNTy(type->getScalarSizeInBits()));
  return builder_.CreateBitCast(llvm::ConstantInt::get(integers, bits), type);
}

llvm::Value* Arithmetic::splat(llvm::Value* scalar, int lanes) {
  return lanes == 1 ? scalar : builder_.CreateVectorSplat(lanes, scalar);
}

llvm::Value* Arithmetic::offset(llvm::Value* pointer, size_t bytes) {
  return builder_.CreatePtrAdd(pointer, builder_.getInt64(bytes));
}

void Arithmetic::emit_if(llvm::Value* condition, const std::function<void()>& body,
                         llvm::MDNode* weights) {
  llvm::BasicBlock *then = new_block(), *after = new_block();
  builder_.CreateCondBr(condition, then, after, weights);
  builder_.SetInsertPoint(then);
  body();
  builder_.CreateBr(after);
  builder_.SetInsertPoint(after);
}

llvm::BasicBlock* Arithmetic::new_block() {
  return llvm::BasicBlock::Create(builder_.getContext(), "",
                                  builder_.GetInsertBlock()->getParent());
}

llvm::AllocaInst* Arithmetic::new_slot(llvm::Type* type) {
  llvm::BasicBlock& entry = builder_.GetInsertBlock()->getParent()->getEntryBlock();
  return llvm::IRBuilder<>(&entry, entry.begin()).CreateAlloca(type);
}

Value* Arithmetic::by_lane(const Values& operands,
                           const std::function<Value*(const Values&, Value*)>& body) {
  auto& b = builder_;
  const int lanes = lanes_of(operands[0]);
  if (lanes == 1) return body(operands, b.getInt64(0));

  Values slots, elements;
  for (Value* operand : operands) {
    slots.push_back(new_slot(operand->getType()));
    b.CreateStore(operand, slots.back());
  }
  llvm::BasicBlock *before = b.GetInsertBlock(), *loop = new_block(), *after = new_block();
  b.CreateBr(loop);
  b.SetInsertPoint(loop);
  llvm::PHINode* lane = b.CreatePHI(b.getInt64Ty(), 2);
  lane->addIncoming(b.getInt64(0), before);
  for (size_t i = 0; i < operands.size(); ++i) {
    llvm::Type* type = operands[i]->getType()->getScalarType();
    PLAIT_CHECK(!type->isIntegerTy(1), "a vector of bits has no address for each lane");
    elements.push_back(b.CreateLoad(type, b.CreateGEP(type, slots[i], lane)));
  }
  llvm::AllocaInst* results = nullptr;
  if (Value* result = body(elements, lane)) {
    results = new_slot(llvm::FixedVectorType::get(result->getType(), lanes));
    b.CreateStore(result, b.CreateGEP(result->getType(), results, lane));
  }
  Value* next = b.CreateAdd(lane, b.getInt64(1));
  lane->addIncoming(next, b.GetInsertBlock());
  b.CreateCondBr(b.CreateICmpNE(next, b.getInt64(lanes)), loop, after);
  b.SetInsertPoint(after);
  return results != nullptr ? b.CreateLoad(results->getAllocatedType(), results) : nullptr;
}

Value* Arithmetic::apply(ScalarOp op, DType dtype, const Values& operands) {
  if (op == ScalarOp::kSelect) return builder_.CreateSelect(operands[0], operands[1], operands[2]);
  if (!dtype.is_float()) return apply_integer(op, dtype, operands.front(), operands.back());
  if (!is_half(dtype)) return apply_float(op, dtype, operands);
  PLAIT_CHECK(loops::is_comparison(op), loops::name_of(op), " of ", dtype);
  return apply_float(op, DType::kFloat32, {widen(operands[0], dtype), widen(operands[1], dtype)});
}

Value* Arithmetic::reduce_lanes(ScalarOp op, DType dtype, Value* value) {
  if (lanes_of(value) == 1) return value;
  if (dtype.is_bool() && op == ScalarOp::kOr) return builder_.CreateOrReduce(value);
  const int lanes = lanes_of(value), half = lanes / 2;
  Value* halves = apply(op, dtype, {every_nth(value, 0, 1, half), every_nth(value, half, 1, half)});
  Value* total = reduce_lanes(op, dtype, halves);
  return lanes % 2 == 0 ? total : apply(op, dtype, {total, every_nth(value, lanes - 1, 1, 1)});
}

Value* Arithmetic::interleave(const Values& vectors) {
  Values parts = vectors;
  for (Value*& part : parts) {
    if (!part->getType()->isVectorTy()) part = builder_.CreateVectorSplat(1, part);
  }
  return builder_.CreateShuffleVector(
      llvm::concatenateVectors(builder_, parts),
      llvm::createInterleaveMask(lanes_of(vectors[0]), vectors.size()));
}

Value* Arithmetic::every_nth(Value* vector, int64_t first, int64_t step, int lanes) {
  if (lanes == 1) return builder_.CreateExtractElement(vector, first);
  return builder_.CreateShuffleVector(vector, llvm::createStrideMask(first, step, lanes));
}

Value* Arithmetic::apply_float(ScalarOp op, DType dtype, const Values& operands) {
  auto& b = builder_;
  Value *x = operands.front(), *y = operands.back();
  switch (op) {
    case ScalarOp::kNeg:
      return b.CreateFNeg(x);
    case ScalarOp::kAbs:
      return b.CreateUnaryIntrinsic(intrinsic::fabs, x);
    case ScalarOp::kFloor:
      return b.CreateUnaryIntrinsic(intrinsic::floor, x);
    case ScalarOp::kCeil:
      return b.CreateUnaryIntrinsic(intrinsic::ceil, x);
    case ScalarOp::kTrunc:
      return b.CreateUnaryIntrinsic(intrinsic::trunc, x);
    case ScalarOp::kRound:
      return b.CreateUnaryIntrinsic(intrinsic::roundeven, x);
    case ScalarOp::kSqrt:
      return b.CreateUnaryIntrinsic(intrinsic::sqrt, x);
    case ScalarOp::kAdd:
      return fusible(b.CreateFAdd(x, y));
    // Never fused: softmax relies on `p - max(p)` being at most 0 when `p` is a product.
    case ScalarOp::kSub:
      return b.CreateFSub(x, y);
    case ScalarOp::kMul:
      return fusible(b.CreateFMul(x, y));
    case ScalarOp::kDiv:
      return b.CreateFDiv(x, y);
    case ScalarOp::kMax:
      return float_extreme(true, x, y);
    case ScalarOp::kMin:
      return float_extreme(false, x, y);
    case ScalarOp::kEqual:
      return b.CreateFCmpOEQ(x, y);
    case ScalarOp::kNotEqual:
      return b.CreateFCmpUNE(x, y);
    case ScalarOp::kLess:
      return b.CreateFCmpOLT(x, y);
    case ScalarOp::kLessEqual:
      return b.CreateFCmpOLE(x, y);
    case ScalarOp::kMulAdd:
      return b.CreateIntrinsic(intrinsic::fmuladd, {x->getType()}, operands);
    default:
      return call_library(op, dtype, operands);
  }
}

// x86's instruction is `p > q ? p : q`, which passes on a NaN in `q` alone. Against a constant,
// that is enough.
Value* Arithmetic::float_extreme(bool is_max, Value* a, Value* b) {
  namespace pattern = llvm::PatternMatch;
  const auto beyond = is_max ? llvm::CmpInst::FCMP_OGT : llvm::CmpInst::FCMP_OLT;
  const auto pick = [&](llvm::CmpInst::Predicate predicate, Value* p, Value* q) {
    return builder_.CreateSelect(builder_.CreateFCmp(predicate, p, q), p, q);
  };
  if (pattern::match(a, pattern::m_NonNaN())) return pick(beyond, a, b);
  // Swapping the operands would change which of two zeros wins.
  if (pattern::match(b, pattern::m_AnyZeroFP())) {
    return pick(llvm::CmpInst::getUnorderedPredicate(beyond), a, b);
  }
  if (pattern::match(b, pattern::m_NonNaN())) return pick(beyond, b, a);
  // A true comparison is all ones, which is a NaN. LLVM would merge a second select with the first,
  // and lose the instruction.
  const DType bits = a->getType()->getScalarSizeInBits() == 32 ? DType::kInt32 : DType::kInt64;
  Value* extreme = reinterpret(pick(beyond, a, b), bits);
  Value* nan = builder_.CreateSExt(builder_.CreateFCmpUNO(a, a), extreme->getType());
  return builder_.CreateBitCast(builder_.CreateOr(extreme, nan), a->getType());
}

Value* Arithmetic::call_library(ScalarOp op, DType dtype, const Values& operands) {
  PLAIT_CHECK(loops::is_transcendental(op) || op == ScalarOp::kFmod, loops::name_of(op), " of ",
              dtype);
  const std::vector<llvm::Type*> parameters(operands.size(), type_of(dtype));
  llvm::FunctionCallee callee = builder_.GetInsertBlock()->getModule()->getOrInsertFunction(
      cat(loops::name_of(op), dtype == DType::kFloat32 ? "f" : ""),
      llvm::FunctionType::get(type_of(dtype), parameters, false));
  return by_lane(operands, [&](const Values& arguments, Value*) {
    llvm::CallInst* call = builder_.CreateCall(callee, arguments);
    call->setDoesNotAccessMemory();  // Nothing reads `errno`.
    for (const auto attribute :
         {llvm::Attribute::NoBuiltin, llvm::Attribute::NoUnwind, llvm::Attribute::WillReturn}) {
      call->addFnAttr(attribute);
    }
    return call;
  });
}

Value* Arithmetic::apply_integer(ScalarOp op, DType dtype, Value* x, Value* y) {
  auto& b = builder_;
  const bool is_signed = dtype.is_signed();
  const auto unless_too_wide = [&](Value* shifted) {
    return b.CreateSelect(b.CreateICmpULT(y, integer(y, dtype.bits())), shifted, integer(x, 0));
  };
  switch (op) {
    case ScalarOp::kNeg:
      return b.CreateNeg(x);
    case ScalarOp::kAbs:
      return is_signed ? b.CreateBinaryIntrinsic(intrinsic::abs, x, b.getFalse()) : x;
    case ScalarOp::kNot:
      return b.CreateNot(x);
    case ScalarOp::kAdd:
      return b.CreateAdd(x, y);
    case ScalarOp::kSub:
      return b.CreateSub(x, y);
    case ScalarOp::kMul:
      return b.CreateMul(x, y);
    case ScalarOp::kDiv:
      return divide(false, dtype, x, y);
    case ScalarOp::kFmod:
      return divide(true, dtype, x, y);
    case ScalarOp::kPow:
      return power(dtype, x, y);
    case ScalarOp::kMax:
      return b.CreateBinaryIntrinsic(is_signed ? intrinsic::smax : intrinsic::umax, x, y);
    case ScalarOp::kMin:
      return b.CreateBinaryIntrinsic(is_signed ? intrinsic::smin : intrinsic::umin, x, y);
    case ScalarOp::kAnd:
      return b.CreateAnd(x, y);
    case ScalarOp::kOr:
      return b.CreateOr(x, y);
    case ScalarOp::kXor:
      return b.CreateXor(x, y);
    case ScalarOp::kShiftLeft:
      return unless_too_wide(b.CreateShl(x, y));
    case ScalarOp::kShiftRight:
      if (!is_signed) return unless_too_wide(b.CreateLShr(x, y));
      return b.CreateAShr(
          x, b.CreateBinaryIntrinsic(intrinsic::umin, y, integer(y, dtype.bits() - 1)));
    case ScalarOp::kEqual:
      return b.CreateICmpEQ(x, y);
    case ScalarOp::kNotEqual:
      return b.CreateICmpNE(x, y);
    case ScalarOp::kLess:
      return is_signed ? b.CreateICmpSLT(x, y) : b.CreateICmpULT(x, y);
    case ScalarOp::kLessEqual:
      return is_signed ? b.CreateICmpSLE(x, y) : b.CreateICmpULE(x, y);
    default:
      fail(ErrorKind::kInternal, "the loop IR has no ", loops::name_of(op), " of ", dtype);
  }
}

// A divisor that could trap becomes 1, which already gives the right remainder.
Value* Arithmetic::divide(bool remainder, DType dtype, Value* x, Value* y) {
  auto& b = builder_;
  const bool is_signed = dtype.is_signed();
  Value* unsafe = b.CreateICmpEQ(y, integer(y, 0));
  if (is_signed) unsafe = b.CreateOr(unsafe, b.CreateICmpEQ(y, integer(y, -1)));
  Value* safe = b.CreateSelect(unsafe, integer(y, 1), y);
  Value* quotient = nullptr;
  // No processor divides integers in lanes, but `float64` gives a quotient of 32 bits exactly.
  if (lanes_of(x) > 1 && dtype.bits() == 32 && !llvm::isa<llvm::Constant>(y)) {
    Value* real = b.CreateFDiv(cast(x, dtype, DType::kFloat64), cast(safe, dtype, DType::kFloat64));
    quotient = is_signed ? b.CreateFPToSI(real, x->getType()) : b.CreateFPToUI(real, x->getType());
    if (remainder) return b.CreateSub(x, b.CreateMul(quotient, safe));
  } else {
    if (remainder) return is_signed ? b.CreateSRem(x, safe) : b.CreateURem(x, safe);
    quotient = is_signed ? b.CreateSDiv(x, safe) : b.CreateUDiv(x, safe);
  }
  return b.CreateSelect(unsafe, is_signed ? b.CreateAnd(b.CreateNeg(x), y) : integer(x, 0),
                        quotient);
}

// Squares and multiplies until no lane's exponent has a bit left.
Value* Arithmetic::power(DType dtype, Value* base, Value* exponent) {
  auto& b = builder_;
  Value *zero = integer(base, 0), *one = integer(base, 1);
  Value* first = one;
  if (dtype.is_signed()) {
    // Of a negative power only the parity matters, and only if the base is 1 or -1.
    Value* negative = b.CreateICmpSLT(exponent, zero);
    Value* is_unit = b.CreateICmpEQ(apply_integer(ScalarOp::kAbs, dtype, base, base), one);
    first = b.CreateSelect(b.CreateAnd(negative, b.CreateNot(is_unit)), zero, one);
    exponent = b.CreateSelect(negative, b.CreateAnd(exponent, one), exponent);
  }
  llvm::BasicBlock *before = b.GetInsertBlock(), *loop = new_block(), *after = new_block();
  b.CreateBr(loop);
  b.SetInsertPoint(loop);
  const auto carry = [&](Value* initial) {
    llvm::PHINode* phi = b.CreatePHI(initial->getType(), 2);
    phi->addIncoming(initial, before);
    return phi;
  };
  llvm::PHINode *product = carry(first), *square = carry(base), *bits = carry(exponent);
  Value* odd = b.CreateICmpNE(b.CreateAnd(bits, one), zero);
  Value* result = b.CreateMul(product, b.CreateSelect(odd, square, one));
  Value* rest = b.CreateLShr(bits, one);
  product->addIncoming(result, loop);
  square->addIncoming(b.CreateMul(square, square), loop);
  bits->addIncoming(rest, loop);
  b.CreateCondBr(b.CreateIsNotNull(reduce_lanes(ScalarOp::kOr, dtype, rest)), loop, after);
  b.SetInsertPoint(after);
  return result;
}

Value* Arithmetic::cast(Value* value, DType from, DType to) {
  auto& b = builder_;
  if (from == to) return value;
  if (is_half(from)) return cast(widen(value, from), DType::kFloat32, to);
  if (is_half(to)) return narrow(to_float32_rounding_to_odd(value, from), to);
  llvm::Type* type = type_of(to, lanes_of(value));
  if (from.is_float()) {
    if (to.is_bool()) return b.CreateFCmpUNE(value, real(value, 0));
    return to.is_float() ? b.CreateFPCast(value, type) : saturate(value, to);
  }
  if (to.is_bool()) return b.CreateIsNotNull(value);
  if (to.is_integer()) return b.CreateIntCast(value, type, from.is_signed());
  return from.is_signed() ? b.CreateSIToFP(value, type) : b.CreateUIToFP(value, type);
}

// LLVM's saturating conversions go lane by lane on x86. These selects stay in vectors, and never
// choose a lane that is poison.
Value* Arithmetic::saturate(Value* value, DType to) {
  auto& b = builder_;
  const int lanes = lanes_of(value);
  const DType wide = to.bits() < 32 ? DType::kInt32 : to;
  const double limit = std::ldexp(1.0, to.is_signed() ? to.bits() - 1 : to.bits());
  Value* result = wide.is_signed() ? b.CreateFPToSI(value, type_of(wide, lanes))
                                   : b.CreateFPToUI(value, type_of(wide, lanes));
  const auto replace = [&](Value* where, const Scalar& with) {
    result = b.CreateSelect(where, constant(with, wide, lanes), result);
  };
  replace(b.CreateFCmpOGE(value, real(value, limit)), Scalar::highest(to));
  if (to.is_signed()) {
    replace(b.CreateFCmpOLE(value, real(value, -limit)), Scalar::lowest(to));
    replace(b.CreateFCmpUNO(value, value), 0);
  } else {
    replace(b.CreateFCmpULE(value, real(value, 0)), 0);
  }
  return b.CreateTrunc(result, type_of(to, lanes));
}

Value* Arithmetic::reinterpret(Value* value, DType dtype) {
  return builder_.CreateBitCast(value, type_of(dtype, lanes_of(value)));
}

// From a 16-bit float to `float32`.
Value* Arithmetic::widen(Value* half, DType from) {
  auto& b = builder_;
  llvm::Type* floats = type_of(DType::kFloat32, lanes_of(half));
  if (from == DType::kFloat16 && converts_float16_) {
    return b.CreateFPExt(b.CreateBitCast(half, floats->getWithNewType(b.getHalfTy())), floats);
  }
  Value* bits = cast(half, DType::kUInt16, DType::kUInt32);
  if (from == DType::kBFloat16) return b.CreateBitCast(b.CreateShl(bits, 16), floats);

  Value* magnitude = b.CreateAnd(bits, 0x7FFF);
  Value* moved = b.CreateShl(magnitude, 13);
  Value* subnormal =
      b.CreateFMul(b.CreateSIToFP(magnitude, floats), llvm::ConstantFP::get(floats, 0x1p-24));
  Value* result = b.CreateAdd(moved, integer(bits, (127 - 15) << 23));
  result = b.CreateSelect(b.CreateICmpULT(magnitude, integer(bits, 0x0400)),
                          reinterpret(subnormal, DType::kUInt32), result);
  result = b.CreateSelect(b.CreateICmpUGE(magnitude, integer(bits, 0x7C00)),
                          b.CreateOr(moved, 0x7F800000), result);
  return b.CreateBitCast(b.CreateOr(result, b.CreateShl(b.CreateAnd(bits, 0x8000), 16)), floats);
}

// From `float32` to a 16-bit float.
Value* Arithmetic::narrow(Value* value, DType to) {
  auto& b = builder_;
  llvm::Type* halves = type_of(to, lanes_of(value));
  if (to == DType::kFloat16 && converts_float16_) {
    return b.CreateBitCast(b.CreateFPTrunc(value, halves->getWithNewType(b.getHalfTy())), halves);
  }
  const auto drop_bits = [&](Value* bits, int count) {  // To nearest even.
    Value* bias = b.CreateAdd(b.CreateAnd(b.CreateLShr(bits, count), 1),
                              integer(bits, (1 << (count - 1)) - 1));
    return b.CreateLShr(b.CreateAdd(bits, bias), count);
  };
  Value* bits = reinterpret(value, DType::kUInt32);
  Value* top = b.CreateLShr(bits, 16);
  Value* is_nan = b.CreateFCmpUNO(value, value);
  if (to == DType::kBFloat16) {
    return b.CreateTrunc(b.CreateSelect(is_nan, b.CreateOr(top, 0x40), drop_bits(bits, 16)),
                         halves);
  }

  Value* magnitude = b.CreateAnd(bits, 0x7FFFFFFF);
  Value* absolute = reinterpret(magnitude, DType::kFloat32);
  Value* normal = drop_bits(b.CreateSub(magnitude, integer(bits, (127 - 15) << 23)), 13);
  Value* result = b.CreateBinaryIntrinsic(intrinsic::umin, normal, integer(bits, 0x7C00));
  // The last place of 0.5 is the least subnormal `float16`, so adding it does the rounding.
  Value* subnormal =
      b.CreateAnd(reinterpret(b.CreateFAdd(absolute, real(value, 0.5)), DType::kUInt32), 0x7FF);
  result = b.CreateSelect(b.CreateFCmpOLT(absolute, real(value, 0x1p-14)), subnormal, result);
  result = b.CreateSelect(is_nan, integer(bits, 0x7E00), result);
  return b.CreateTrunc(b.CreateOr(result, b.CreateAnd(top, 0x8000)), halves);
}

// Truncates, and sets the last bit if anything was lost. Rounding that to a much narrower float
// gives what rounding the original would have.
Value* Arithmetic::to_float32_rounding_to_odd(Value* value, DType from) {
  auto& b = builder_;
  if (from == DType::kFloat32 || from.bits() <= 16) return cast(value, from, DType::kFloat32);
  Value* exact = cast(value, from, DType::kFloat64);
  if (from.is_integer() && from.bits() == 64) {
    // Beyond 2^53 a double is not exact either, so the 11 bits that it may lack go the same way.
    Value* sticky = b.CreateAdd(b.CreateAnd(value, 0x7FF), integer(value, 0x7FF));
    Value* odd = b.CreateAnd(b.CreateOr(value, sticky), integer(value, ~int64_t{0x7FF}));
    Value* large =
        b.CreateFCmpOGE(b.CreateUnaryIntrinsic(intrinsic::fabs, exact), real(exact, 0x1p53));
    exact = b.CreateSelect(large, cast(odd, from, DType::kFloat64), exact);
  }
  Value* nearest = cast(exact, DType::kFloat64, DType::kFloat32);
  Value* back = cast(nearest, DType::kFloat32, DType::kFloat64);
  Value* bits = reinterpret(nearest, DType::kUInt32);
  Value* grew = b.CreateFCmpOGT(b.CreateUnaryIntrinsic(intrinsic::fabs, back),
                                b.CreateUnaryIntrinsic(intrinsic::fabs, exact));
  bits = b.CreateSub(bits, b.CreateZExt(grew, bits->getType()));
  bits = b.CreateOr(bits, b.CreateZExt(b.CreateFCmpONE(back, exact), bits->getType()));
  return reinterpret(bits, DType::kFloat32);
}

}  // namespace plait::cpu
