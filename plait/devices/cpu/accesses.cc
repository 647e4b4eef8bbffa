#include "plait/devices/cpu/accesses.h"

#include <llvm/Analysis/VectorUtils.h>
#include <llvm/IR/IntrinsicsX86.h>

#include <algorithm>
#include <string>
#include <utility>

#include "plait/devices/cpu/atomics.h"

namespace plait::cpu {
namespace {

using llvm::Value;
using loops::Instruction;
using loops::Register;

// A result of this size will have left the caches by the time that anything reads it.
constexpr int64_t kStreamedBytes = 32 << 20;
constexpr int kPrivateAlignment = 32;

// Whether `indices` is a short formula of scalars and constants, such as `start + lane * stride`.
bool is_regular(Value* indices, int depth = 3) {
  if (llvm::isa<llvm::Constant>(indices) || llvm::getSplatValue(indices) != nullptr) return true;
  const auto* formula = llvm::dyn_cast<llvm::BinaryOperator>(indices);
  return formula != nullptr && depth > 0 && is_regular(formula->getOperand(0), depth - 1) &&
         is_regular(formula->getOperand(1), depth - 1);
}

}  // namespace

Accesses::Accesses(const loops::Kernel& kernel, const Target& target, llvm::IRBuilder<>& builder,
                   Arithmetic& arithmetic, Indices& index)
    : kernel_(kernel),
      builder_(builder),
      metadata_(builder.getContext()),
      arithmetic_(arithmetic),
      index_(index),
      least_masked_bytes_(target.has("avx512bw") ? 1
                          : target.has("avx")    ? 4
                                                 : 16),
      gathers_(target.has("avx2")) {}

void Accesses::finish() {
  // Other threads may not see streamed stores in order without it.
  if (streams_) builder_.CreateIntrinsic(builder_.getVoidTy(), llvm::Intrinsic::x86_sse_sfence, {});
}

void Accesses::locate_buffers(Value* views, Value* scratch, Value* shared) {
  auto& b = builder_;
  llvm::MDNode* root = metadata_.createTBAARoot("buffers");
  for (const loops::Buffer& buffer : kernel_.buffers) {
    Value* address = scratch;
    if (buffer.role == loops::Buffer::Role::kScratch) {
      scratch = b.CreatePtrAdd(scratch, index_(scratch_bytes(buffer)));
    } else if (buffer.role == loops::Buffer::Role::kPrivate) {
      llvm::AllocaInst* slot = arithmetic_.new_slot(
          llvm::ArrayType::get(arithmetic_.type_of(stored(buffer.dtype)), buffer.elements.value()));
      slot->setAlignment(llvm::Align(kPrivateAlignment));
      address = slot;
    } else if (buffer.role == loops::Buffer::Role::kShared) {
      address = shared;
      shared = b.CreatePtrAdd(shared, index_(scratch_bytes(buffer)));
    } else {
      Value* view = arithmetic_.offset(views, buffers_.size() * sizeof(PlaitBufferView));
      Value* base =
          b.CreateLoad(b.getPtrTy(), arithmetic_.offset(view, offsetof(PlaitBufferView, buffer)));
      Value* bytes =
          b.CreateLoad(b.getInt64Ty(), arithmetic_.offset(view, offsetof(PlaitBufferView, offset)));
      address = b.CreatePtrAdd(base, bytes);
    }
    // A "type" for each buffer tells LLVM that no two overlap, in linear space.
    llvm::MDNode* own = metadata_.createTBAAScalarTypeNode(std::to_string(buffers_.size()), root);
    buffers_.push_back({address, arithmetic_.type_of(stored(buffer.dtype)),
                        llvm::Align(buffer.dtype.bytes()),
                        metadata_.createTBAAStructTagNode(own, own, 0)});
  }
}

void Accesses::prefetch(const Instruction& prefetch) {
  constexpr int kRead = 0, kOuterCaches = 2, kEveryCache = 3, kData = 1;
  auto& b = builder_;
  const Memory& memory = buffers_[prefetch.buffer];
  b.CreateIntrinsic(
      llvm::Intrinsic::prefetch, {b.getPtrTy()},
      {b.CreateGEP(memory.element, memory.address, index_(prefetch.index)), b.getInt32(kRead),
       b.getInt32(prefetch.streaming ? kOuterCaches : kEveryCache), b.getInt32(kData)});
}

// A user's loop, or a tile, has many neighbouring elements, which then take one register between
// them.
Value* Accesses::address_of(const Memory& memory, const Dim& index) {
  auto& b = builder_;
  if (!kernel_.handwritten && !kernel_.tiled)
    return b.CreateGEP(memory.element, memory.address, index_(index));
  const auto [shared, displacement] = index_.displaced(index);
  return b.CreateGEP(memory.element, b.CreateGEP(memory.element, memory.address, shared),
                     b.getInt64(displacement));
}

Value* Accesses::atomic(const Instruction& atomic, Value* operand, Value* mask) {
  const Memory& memory = buffers_[atomic.buffer];
  const DType dtype = atomic.operands[0].dtype;
  operand = arithmetic_.cast(operand, dtype, stored(dtype));
  Value* address = address_of(memory, atomic.index);
  if (mask != nullptr) address = divert(address, mask, 1);
  Value* old = nullptr;
  if (atomic.exclusive || kernel_.buffers[atomic.buffer].role == loops::Buffer::Role::kPrivate) {
    old = transfer(memory, operand->getType(), address, nullptr);
    transfer(memory, operand->getType(), address,
             combine_stored(arithmetic_, atomic.op, dtype, old, operand));
  } else {
    old = emit_atomic(builder_, arithmetic_, atomic.op, dtype, address, operand);
  }
  return arithmetic_.cast(old, stored(dtype), dtype);
}

Value* Accesses::exchange(const Instruction& atomic, Value* expected, Value* value, Value* mask) {
  Value* address = address_of(buffers_[atomic.buffer], atomic.index);
  if (mask != nullptr) address = divert(address, mask, 1);
  Value* outcome = builder_.CreateAtomicCmpXchg(
      address, expected, value, llvm::Align(atomic.result.dtype.bytes()),
      llvm::AtomicOrdering::SequentiallyConsistent, llvm::AtomicOrdering::SequentiallyConsistent);
  return builder_.CreateExtractValue(outcome, 0);
}

// No address is `inbounds`, since a masked access may start outside its buffer.
Value* Accesses::emit(const Instruction& access, Register data, Value* source, Value* mask,
                      Value* indices) {
  auto& b = builder_;
  const Memory& memory = buffers_[access.buffer];
  llvm::Type* type = arithmetic_.type_of(stored(data.dtype), data.lanes);
  const bool contiguous = indices == nullptr;
  if (!contiguous && mask == nullptr && data.lanes > 1 && is_regular(indices)) {
    return emit_strided(memory, type, indices, source, data.lanes);
  }
  if (!contiguous && source == nullptr) {
    if (Value* gathered = emit_gather(memory, type, indices, mask)) return gathered;
  }
  Value* address = contiguous ? address_of(memory, access.index)
                              : b.CreateGEP(memory.element, memory.address, indices);
  if (contiguous && mask == nullptr) {
    const auto plain = [&] { return emit_contiguous(access, data, address, source); };
    if (!access.streaming) return plain();
    emit_streaming(access, data, address, source, plain);
    return nullptr;
  }
  if (mask != nullptr && contiguous && data.lanes > 1)
    return emit_masked(memory, type, address, mask, source);
  if (mask != nullptr) address = divert(address, mask, data.lanes);
  if (contiguous || data.lanes == 1) return transfer(memory, type, address, source);
  return tag(memory, source != nullptr ? b.CreateMaskedScatter(source, address, memory.alignment)
                                       : b.CreateMaskedGather(type, address, memory.alignment));
}

Value* Accesses::emit_contiguous(const Instruction& access, Register data, Value* address,
                                 Value* source) {
  auto& b = builder_;
  const Memory& memory = buffers_[access.buffer];
  const int part = access.upper_half ? data.lanes / 2 : data.lanes;
  if (!access.upper_half)
    return transfer(memory, arithmetic_.type_of(stored(data.dtype), part), address, source);
  const auto move_half = [&](Value* start, int first) {
    Value* half = source != nullptr
                      ? b.CreateShuffleVector(source, llvm::createSequentialMask(first, part, 0))
                      : nullptr;
    return transfer(memory, llvm::FixedVectorType::get(memory.element, part), start, half);
  };
  Value* lower = move_half(address, 0);
  Value* upper =
      move_half(b.CreateGEP(memory.element, memory.address, index_(*access.upper_half)), part);
  return source != nullptr ? nullptr : llvm::concatenateVectors(b, {lower, upper});
}

// Only whole cache lines are streamed, since memory would have to merge a part of one.
void Accesses::emit_streaming(const Instruction& store, Register data, Value* address,
                              Value* source, const std::function<void()>& plain) {
  constexpr int kLine = 64;
  auto& b = builder_;
  const Dim& elements = kernel_.buffers[store.buffer].elements;
  const int64_t least = kStreamedBytes / data.dtype.bytes();
  if (data.lanes * data.dtype.bytes() % kLine != 0 || provably_at_most(elements + 1, least))
    return plain();
  streams_ = true;
  Value* misfit = b.CreateAnd(b.CreatePtrToInt(address, b.getInt64Ty()), kLine - 1);
  if (store.upper_half)
    misfit = b.CreateOr(misfit, index_(*store.upper_half - store.index - data.lanes / 2));
  Value* streams =
      b.CreateAnd(b.CreateIsNull(misfit), b.CreateICmpSGE(index_(elements), b.getInt64(least)));
  arithmetic_.emit_if(streams, [&] {
    llvm::StoreInst* streamed = b.CreateAlignedStore(source, address, llvm::Align(kLine));
    streamed->setMetadata(
        llvm::LLVMContext::MD_nontemporal,
        llvm::MDNode::get(b.getContext(), metadata_.createConstant(b.getInt32(1))));
    tag(buffers_[store.buffer], streamed);
  });
  arithmetic_.emit_if(b.CreateNot(streams), plain);
}

Value* Accesses::regular_lane(Value* indices, int lane) {
  if (Value* shared = llvm::getSplatValue(indices)) return shared;
  const auto* formula = llvm::dyn_cast<llvm::BinaryOperator>(indices);
  if (formula == nullptr) return builder_.CreateExtractElement(indices, lane);
  Value* left = regular_lane(formula->getOperand(0), lane);
  return builder_.CreateBinOp(formula->getOpcode(), left,
                              regular_lane(formula->getOperand(1), lane));
}

// Scalar addresses fold into the moves, whereas taking each out of a vector costs more than its
// move.
Value* Accesses::emit_strided(const Memory& memory, llvm::Type* type, Value* indices, Value* source,
                              int lanes) {
  auto& b = builder_;
  Value* result = llvm::PoisonValue::get(type);
  for (int lane = 0; lane < lanes; ++lane) {
    Value* address = b.CreateGEP(memory.element, memory.address, regular_lane(indices, lane));
    Value* element = source != nullptr ? b.CreateExtractElement(source, lane) : nullptr;
    if (Value* loaded = transfer(memory, memory.element, address, element)) {
      result = b.CreateInsertElement(result, loaded, lane);
    }
  }
  return result;
}

Value* Accesses::transfer(const Memory& memory, llvm::Type* type, Value* address, Value* source) {
  if (source == nullptr)
    return tag(memory, builder_.CreateAlignedLoad(type, address, memory.alignment));
  tag(memory, builder_.CreateAlignedStore(source, address, memory.alignment));
  return nullptr;
}

// Points the lanes that are masked off at a spare word, which spares a branch for each.
Value* Accesses::divert(Value* address, Value* mask, int lanes) {
  if (spare_ == nullptr) {
    llvm::AllocaInst* slot = arithmetic_.new_slot(builder_.getInt64Ty());
    // Volatile, so that LLVM cannot call a load of it undefined, and drop the select.
    llvm::IRBuilder<>(slot->getNextNode()).CreateStore(builder_.getInt64(0), slot, true);
    spare_ = slot;
  }
  return builder_.CreateSelect(mask, address, arithmetic_.splat(spare_, lanes));
}

// Most masks are all true. That is worth a test where the processor has no masked move for the
// elements, and before a user's stores, since on some processors a masked one is many times slower.
Value* Accesses::emit_masked(const Memory& memory, llvm::Type* type, Value* address, Value* mask,
                             Value* source) {
  auto& b = builder_;
  const bool is_native = std::cmp_greater_equal(memory.alignment.value(), least_masked_bytes_);
  const auto partly = [&] {
    if (!is_native) return emulate_masked(memory, address, mask, source);
    return tag(memory, source != nullptr
                           ? b.CreateMaskedStore(source, address, memory.alignment, mask)
                           : b.CreateMaskedLoad(type, address, memory.alignment, mask,
                                                llvm::Constant::getNullValue(type)));
  };
  if (is_native && (source == nullptr || !kernel_.handwritten)) return partly();
  llvm::BasicBlock *whole = arithmetic_.new_block(), *partial = arithmetic_.new_block();
  llvm::BasicBlock* after = arithmetic_.new_block();
  b.CreateCondBr(b.CreateAndReduce(mask), whole, partial);
  b.SetInsertPoint(whole);
  Value* all = transfer(memory, type, address, source);
  b.CreateBr(after);

  b.SetInsertPoint(partial);
  Value* some = partly();
  partial = b.GetInsertBlock();
  b.CreateBr(after);

  b.SetInsertPoint(after);
  if (source != nullptr) return nullptr;
  llvm::PHINode* loaded = b.CreatePHI(type, 2);
  loaded->addIncoming(all, whole);
  loaded->addIncoming(some, partial);
  return loaded;
}

// The processor's own gather, if it has one for such elements; else null. It is no quicker than
// moving the lanes one by one, but it takes a mask for nothing, and far less time to compile.
Value* Accesses::emit_gather(const Memory& memory, llvm::Type* type, Value* indices, Value* mask) {
  namespace intrinsic = llvm::Intrinsic;
  auto& b = builder_;
  if (auto* extension = llvm::dyn_cast<llvm::SExtInst>(indices);
      extension != nullptr && extension->getSrcTy()->getScalarSizeInBits() == 32)
    indices = extension->getOperand(0);
  const unsigned bits = type->getScalarSizeInBits();
  const unsigned index_bits = indices->getType()->getScalarSizeInBits();
  const unsigned lanes = 256 / std::max(bits, index_bits);
  const auto* vector = llvm::dyn_cast<llvm::FixedVectorType>(type);
  if (!gathers_ || !kernel_.handwritten || bits < 32 || vector == nullptr ||
      vector->getNumElements() % lanes != 0)
    return nullptr;
  const intrinsic::ID instruction =
      index_bits == 32
          ? (bits == 32 ? intrinsic::x86_avx2_gather_d_d_256 : intrinsic::x86_avx2_gather_d_q_256)
          : (bits == 32 ? intrinsic::x86_avx2_gather_q_d_256 : intrinsic::x86_avx2_gather_q_q_256);
  llvm::Type* words = type->getWithNewType(b.getIntNTy(bits));
  Value* signs =
      mask != nullptr ? b.CreateSExt(mask, words) : llvm::Constant::getAllOnesValue(words);
  Values parts;
  for (unsigned first = 0; first < vector->getNumElements(); first += lanes) {
    const auto part = llvm::createSequentialMask(first, lanes, 0);
    Value* chosen = b.CreateShuffleVector(signs, part);
    Value* gathered =
        b.CreateIntrinsic(chosen->getType(), instruction,
                          {llvm::Constant::getNullValue(chosen->getType()), memory.address,
                           b.CreateShuffleVector(indices, part), chosen, b.getInt8(bits / 8)});
    parts.push_back(tag(memory, llvm::cast<llvm::Instruction>(gathered)));
  }
  return b.CreateBitCast(parts.size() == 1 ? parts[0] : llvm::concatenateVectors(b, parts), type);
}

Value* Accesses::emulate_masked(const Memory& memory, Value* address, Value* mask, Value* source) {
  auto& b = builder_;
  Values operands = {b.CreateZExt(mask, mask->getType()->getWithNewBitWidth(8))};
  if (source != nullptr) operands.push_back(source);
  return arithmetic_.by_lane(operands, [&](const Values& elements, Value* lane) {
    Value* own = b.CreateGEP(memory.element, address, lane);
    own = divert(own, b.CreateIsNotNull(elements[0]), 1);
    return transfer(memory, memory.element, own, source != nullptr ? elements[1] : nullptr);
  });
}

Value* Accesses::tag(const Memory& memory, llvm::Instruction* access) {
  access->setMetadata(llvm::LLVMContext::MD_tbaa, memory.alias_tag);
  return access;
}

}  // namespace plait::cpu
