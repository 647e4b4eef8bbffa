#include "plait/devices/cpu/translate.h"

#include <llvm/Analysis/VectorUtils.h>
#include <llvm/IR/IntrinsicsX86.h>
#include <llvm/IR/MDBuilder.h>
#include <llvm/IR/Module.h>

#include <functional>
#include <vector>

#include "plait/core/error.h"
#include "plait/devices/cpu/arithmetic.h"
#include "plait/devices/cpu/indices.h"
#include "plait/graph/region.h"

namespace plait::cpu {
namespace {

using llvm::Value;
using loops::Instruction;
using loops::Opcode;
using loops::Register;
using loops::ScalarOp;

// A result of this size will have left the caches by the time that anything reads it.
constexpr int64_t kStreamedBytes = 32 << 20;

class Translator {
 public:
  Translator(const loops::Kernel& kernel, const Target& target, llvm::Module& module)
      : kernel_(kernel),
        module_(module),
        builder_(module.getContext()),
        metadata_(module.getContext()),
        arithmetic_(builder_, target),
        index_(builder_, arithmetic_),
        least_masked_bytes_(target.has("avx512bw") ? 1
                            : target.has("avx")    ? 4
                                                   : 16),
        registers_(kernel.register_count) {}

  void run() {
    auto& b = builder_;
    llvm::Type *pointer = b.getPtrTy(), *word = b.getInt64Ty();
    auto* type = llvm::FunctionType::get(
        b.getVoidTy(), {pointer, pointer, pointer, pointer, word, word, pointer}, false);
    auto* function =
        llvm::Function::Create(type, llvm::Function::ExternalLinkage, kEntryName, module_);
    function->addFnAttr(llvm::Attribute::NoUnwind);
    function->addFnAttr("prefer-vector-width", "512");
    b.SetInsertPoint(llvm::BasicBlock::Create(b.getContext(), "", function));

    for (int i = 0; i < kernel_.size_count; ++i) {
      index_.bind(size_symbol(i),
                  b.CreateLoad(word, offset(function->getArg(1), i * sizeof(int64_t))), 0);
    }
    // LLVM would not move a division out of a condition, so each task would repeat it.
    loops::walk(kernel_.body, [&](const Instruction& instruction) {
      if (instruction.opcode == Opcode::kFor) index_.divide_sizes(instruction.end);
    });
    locate_buffers(function->getArg(0), function->getArg(2), function->getArg(6));
    fault_ = function->getArg(3);
    if (kernel_.span_end.is_static()) {
      emit_loop(kernel_.task, function->getArg(4), function->getArg(5), 1, [&] { emit_task(); });
    } else {
      index_.bind(kernel_.task, function->getArg(4), 0);
      index_.bind(kernel_.span_end, function->getArg(5), 0);
      emit_block(kernel_.body);
    }
    // Other threads may not see streamed stores in order without it.
    if (streams_) b.CreateIntrinsic(b.getVoidTy(), llvm::Intrinsic::x86_sse_sfence, {});
    b.CreateRetVoid();
  }

 private:
  struct Memory {
    Value* address;
    llvm::Type* element;
    llvm::Align alignment;
    llvm::MDNode* alias_tag;
  };

  Value* offset(Value* pointer, size_t bytes) {
    return builder_.CreatePtrAdd(pointer, builder_.getInt64(bytes));
  }

  void locate_buffers(Value* views, Value* scratch, Value* shared) {
    auto& b = builder_;
    llvm::MDNode* root = metadata_.createTBAARoot("buffers");
    for (const loops::Buffer& buffer : kernel_.buffers) {
      Value* address = scratch;
      if (buffer.role == loops::Buffer::Role::kScratch) {
        scratch = b.CreatePtrAdd(scratch, index_(scratch_bytes(buffer)));
      } else if (buffer.role == loops::Buffer::Role::kShared) {
        address = shared;
        shared = b.CreatePtrAdd(shared, index_(scratch_bytes(buffer)));
      } else {
        Value* view = offset(views, buffers_.size() * sizeof(PlaitBufferView));
        Value* base = b.CreateLoad(b.getPtrTy(), offset(view, offsetof(PlaitBufferView, buffer)));
        Value* bytes =
            b.CreateLoad(b.getInt64Ty(), offset(view, offsetof(PlaitBufferView, offset)));
        address = b.CreatePtrAdd(base, bytes);
      }
      // A "type" for each buffer tells LLVM that no two overlap, in linear space.
      llvm::MDNode* own = metadata_.createTBAAScalarTypeNode(std::to_string(buffers_.size()), root);
      buffers_.push_back({address, arithmetic_.type_of(stored(buffer.dtype)),
                          llvm::Align(buffer.dtype.bytes()),
                          metadata_.createTBAAStructTagNode(own, own, 0)});
    }
  }

  Value* value(Register reg) const { return registers_[reg.id]; }
  llvm::Type* type_of(Register reg) { return arithmetic_.type_of(reg.dtype, reg.lanes); }

  // Malformed offsets can make every other segment as long as all, so such tasks stop at a fault.
  void emit_task() {
    bool ragged = false;
    loops::walk(kernel_.body, [&](const Instruction& loop) { ragged = ragged || loop.typical; });
    if (!ragged) return emit_block(kernel_.body);
    llvm::LoadInst* raised =
        builder_.CreateAlignedLoad(builder_.getInt64Ty(), fault_, llvm::Align(8));
    raised->setAtomic(llvm::AtomicOrdering::Monotonic);
    emit_if(builder_.CreateIsNull(raised), [&] { emit_block(kernel_.body); });
  }

  void emit_block(const loops::Block& block) {
    for (const Instruction& instruction : block) {
      Value* result = emit(instruction);
      if (instruction.result.defined()) registers_[instruction.result.id] = result;
    }
  }

  Value* emit(const Instruction& instruction) {
    auto& b = builder_;
    const Register result = instruction.result;
    const std::vector<Register>& operands = instruction.operands;
    switch (instruction.opcode) {
      case Opcode::kConstant:
        return arithmetic_.constant(instruction.constant, result.dtype, result.lanes);
      case Opcode::kIndex:
        return index_(instruction.index);
      case Opcode::kScalar:
        return emit_scalar(instruction);
      case Opcode::kBind:
        index_.bind(instruction.variable, value(operands[0]), depth_);
        break;
      case Opcode::kLoad:
      case Opcode::kGather:
        return arithmetic_.cast(emit_access(instruction, result, nullptr), stored(result.dtype),
                                result.dtype);
      case Opcode::kStore:
      case Opcode::kScatter: {
        const Register source = operands[0];
        return emit_access(instruction, source,
                           arithmetic_.cast(value(source), source.dtype, stored(source.dtype)));
      }
      case Opcode::kLocal: {
        Value* slot = arithmetic_.new_slot(type_of(result));
        b.CreateStore(value(operands[0]), slot);
        return slot;
      }
      case Opcode::kRead:
        return b.CreateLoad(type_of(result), value(operands[0]));
      case Opcode::kAssign:
        return b.CreateStore(value(operands[1]), value(operands[0]));
      case Opcode::kAccumulate: {
        Value* old = b.CreateLoad(type_of(operands[0]), value(operands[0]));
        return b.CreateStore(
            arithmetic_.apply(instruction.op, operands[0].dtype, {old, value(operands[1])}),
            value(operands[0]));
      }
      case Opcode::kFor: {
        Value* begin = index_(instruction.begin);
        // As a loop, one turn would get pointers of its own to step in the loops around it.
        if (const Dim span = instruction.end - instruction.begin;
            span.is_static() && span > 0 && span <= instruction.step) {
          index_.bind(instruction.variable, begin, depth_);
          emit_block(instruction.body);
          break;
        }
        emit_loop(instruction.variable, begin, index_(instruction.end), instruction.step,
                  [&] { emit_block(instruction.body); });
        break;
      }
      case Opcode::kIf:
        emit_if(value(operands[0]), [&] { emit_block(instruction.body); });
        break;
      case Opcode::kFault:
        emit_fault(instruction);
        break;
      case Opcode::kSplat:
        return splat(value(operands[0]), result.lanes);
      case Opcode::kLaneIds:
        return lane_ids(result);
      case Opcode::kReduceLanes:
        return arithmetic_.reduce_lanes(instruction.op, result.dtype, value(operands[0]));
      case Opcode::kPrefetch:
        emit_prefetch(instruction);
        break;
    }
    return nullptr;
  }

  Value* emit_scalar(const Instruction& instruction) {
    const Register result = instruction.result, last = instruction.operands.back();
    if (instruction.op == ScalarOp::kCast)
      return arithmetic_.cast(value(last), last.dtype, result.dtype);
    if (instruction.op == ScalarOp::kBitcast)
      return builder_.CreateBitCast(value(last), type_of(result));
    Values operands;
    for (const Register operand : instruction.operands) operands.push_back(value(operand));
    return arithmetic_.apply(instruction.op, last.dtype, operands);
  }

  Value* splat(Value* scalar, int lanes) {
    return lanes == 1 ? scalar : builder_.CreateVectorSplat(lanes, scalar);
  }

  Value* lane_ids(Register result) {
    std::vector<llvm::Constant*> ids;
    for (int lane = 0; lane < result.lanes; ++lane) {
      ids.push_back(llvm::cast<llvm::Constant>(arithmetic_.constant(lane, result.dtype)));
    }
    return result.lanes == 1 ? ids[0] : llvm::ConstantVector::get(ids);
  }

  void emit_if(Value* condition, const std::function<void()>& body,
               llvm::MDNode* weights = nullptr) {
    llvm::BasicBlock *then = arithmetic_.new_block(), *after = arithmetic_.new_block();
    builder_.CreateCondBr(condition, then, after, weights);
    builder_.SetInsertPoint(then);
    body();
    builder_.CreateBr(after);
    builder_.SetInsertPoint(after);
  }

  // Tested at the bottom, so that the body is known to run and its loads can be hoisted.
  void emit_loop(const Dim& variable, Value* begin, Value* end, int64_t step,
                 const std::function<void()>& body) {
    auto& b = builder_;
    PLAIT_CHECK(step > 0);
    emit_if(b.CreateICmpSLT(begin, end), [&] {
      llvm::BasicBlock *before = b.GetInsertBlock(), *top = arithmetic_.new_block();
      b.CreateBr(top);
      b.SetInsertPoint(top);
      llvm::PHINode* counter = b.CreatePHI(b.getInt64Ty(), 2);
      counter->addIncoming(begin, before);
      ++depth_;
      if (!variable.is_static()) index_.bind(variable, counter, depth_);
      body();
      --depth_;
      Value* next = b.CreateNSWAdd(counter, b.getInt64(step));
      counter->addIncoming(next, b.GetInsertBlock());
      llvm::BasicBlock* after = arithmetic_.new_block();
      b.CreateCondBr(b.CreateICmpSLT(next, end), top, after);
      b.SetInsertPoint(after);
    });
  }

  void emit_fault(const Instruction& fault) {
    auto& b = builder_;
    const auto word = [&](Register reg) {
      return arithmetic_.cast(value(reg), reg.dtype, DType::kInt64);
    };
    const auto raise = [&] {
      Value* earlier = b.CreateAtomicRMW(llvm::AtomicRMWInst::Xchg, fault_, b.getInt64(1),
                                         llvm::Align(8), llvm::AtomicOrdering::Monotonic);
      // With no second branch, LLVM moves the code for these words here, off the usual path.
      if (late_record_ == nullptr)
        late_record_ =
            arithmetic_.new_slot(llvm::ArrayType::get(b.getInt8Ty(), sizeof(loops::FaultRecord)));
      Value* record = b.CreateSelect(b.CreateIsNull(earlier), fault_, late_record_);
      const auto set = [&](size_t field, Value* word) {
        b.CreateAlignedStore(word, offset(record, field), llvm::Align(1));
      };
      set(offsetof(loops::FaultRecord, site), b.getInt64(fault.site));
      set(offsetof(loops::FaultRecord, index), word(fault.operands[1]));
      set(offsetof(loops::FaultRecord, extent), word(fault.operands[2]));
    };
    emit_if(value(fault.operands[0]), raise, metadata_.createUnlikelyBranchWeights());
  }

  void emit_prefetch(const Instruction& prefetch) {
    constexpr int kRead = 0, kEveryCache = 3, kData = 1;
    auto& b = builder_;
    const Memory& memory = buffers_[prefetch.buffer];
    b.CreateIntrinsic(llvm::Intrinsic::prefetch, {b.getPtrTy()},
                      {b.CreateGEP(memory.element, memory.address, index_(prefetch.index)),
                       b.getInt32(kRead), b.getInt32(kEveryCache), b.getInt32(kData)});
  }

  static DType stored(DType dtype) { return dtype.is_bool() ? DType::kUInt8 : dtype; }

  // A store of `source`, or a load if that is null. `data` gives the lanes. No address is
  // `inbounds`, since a masked access may start outside its buffer.
  Value* emit_access(const Instruction& access, Register data, Value* source) {
    auto& b = builder_;
    const Memory& memory = buffers_[access.buffer];
    llvm::Type* type = arithmetic_.type_of(stored(data.dtype), data.lanes);
    const bool contiguous = access.opcode == Opcode::kLoad || access.opcode == Opcode::kStore;
    Value* mask = access.mask.defined() ? value(access.mask) : nullptr;
    if (!contiguous && mask == nullptr && data.lanes > 1 &&
        is_regular(value(access.operands.back()))) {
      return emit_strided(memory, type, value(access.operands.back()), source, data.lanes);
    }
    Value* address = b.CreateGEP(memory.element, memory.address,
                                 contiguous ? index_(access.index) : value(access.operands.back()));
    if (contiguous && mask == nullptr) {
      const auto plain = [&] { return emit_contiguous(access, data, address, source); };
      if (!access.streaming) return plain();
      emit_streaming(access, data, address, source, plain);
      return nullptr;
    }
    if (mask != nullptr && contiguous && data.lanes > 1) {
      if (data.dtype.bytes() < least_masked_bytes_)
        return emulate_masked(memory, type, address, mask, source);
      return tag(memory, source != nullptr
                             ? b.CreateMaskedStore(source, address, memory.alignment, mask)
                             : b.CreateMaskedLoad(type, address, memory.alignment, mask,
                                                  llvm::Constant::getNullValue(type)));
    }
    if (mask != nullptr) address = divert(address, mask, data.lanes);
    if (contiguous || data.lanes == 1) return transfer(memory, type, address, source);
    return tag(memory, source != nullptr ? b.CreateMaskedScatter(source, address, memory.alignment)
                                         : b.CreateMaskedGather(type, address, memory.alignment));
  }

  Value* emit_contiguous(const Instruction& access, Register data, Value* address, Value* source) {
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
  void emit_streaming(const Instruction& store, Register data, Value* address, Value* source,
                      const std::function<void()>& plain) {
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
    emit_if(streams, [&] {
      llvm::StoreInst* streamed = b.CreateAlignedStore(source, address, llvm::Align(kLine));
      streamed->setMetadata(
          llvm::LLVMContext::MD_nontemporal,
          llvm::MDNode::get(b.getContext(), metadata_.createConstant(b.getInt32(1))));
      tag(buffers_[store.buffer], streamed);
    });
    emit_if(b.CreateNot(streams), plain);
  }

  // Whether `indices` is a short formula of scalars and constants, such as `start + lane * stride`.
  static bool is_regular(Value* indices, int depth = 3) {
    if (llvm::isa<llvm::Constant>(indices) || llvm::getSplatValue(indices) != nullptr) return true;
    const auto* formula = llvm::dyn_cast<llvm::BinaryOperator>(indices);
    return formula != nullptr && depth > 0 && is_regular(formula->getOperand(0), depth - 1) &&
           is_regular(formula->getOperand(1), depth - 1);
  }

  Value* regular_lane(Value* indices, int lane) {
    if (Value* shared = llvm::getSplatValue(indices)) return shared;
    const auto* formula = llvm::dyn_cast<llvm::BinaryOperator>(indices);
    if (formula == nullptr) return builder_.CreateExtractElement(indices, lane);
    Value* left = regular_lane(formula->getOperand(0), lane);
    return builder_.CreateBinOp(formula->getOpcode(), left,
                                regular_lane(formula->getOperand(1), lane));
  }

  // Scalar addresses fold into the moves, whereas taking each out of a vector costs more than its
  // move.
  Value* emit_strided(const Memory& memory, llvm::Type* type, Value* indices, Value* source,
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

  Value* transfer(const Memory& memory, llvm::Type* type, Value* address, Value* source) {
    if (source == nullptr)
      return tag(memory, builder_.CreateAlignedLoad(type, address, memory.alignment));
    tag(memory, builder_.CreateAlignedStore(source, address, memory.alignment));
    return nullptr;
  }

  // Points the lanes that are masked off at a spare word, which spares a branch for each.
  Value* divert(Value* address, Value* mask, int lanes) {
    if (spare_ == nullptr) {
      llvm::AllocaInst* slot = arithmetic_.new_slot(builder_.getInt64Ty());
      // Volatile, so that LLVM cannot call a load of it undefined, and drop the select.
      llvm::IRBuilder<>(slot->getNextNode()).CreateStore(builder_.getInt64(0), slot, true);
      spare_ = slot;
    }
    return builder_.CreateSelect(mask, address, splat(spare_, lanes));
  }

  // For elements that the processor has no masked move for. Most masks are all true.
  Value* emulate_masked(const Memory& memory, llvm::Type* type, Value* address, Value* mask,
                        Value* source) {
    auto& b = builder_;
    const int lanes = static_cast<int>(llvm::cast<llvm::FixedVectorType>(type)->getNumElements());
    llvm::BasicBlock *whole = arithmetic_.new_block(), *partial = arithmetic_.new_block();
    llvm::BasicBlock* after = arithmetic_.new_block();
    b.CreateCondBr(b.CreateAndReduce(mask), whole, partial);
    b.SetInsertPoint(whole);
    Value* all = transfer(memory, type, address, source);
    b.CreateBr(after);

    b.SetInsertPoint(partial);
    Values operands = {b.CreateZExt(mask, arithmetic_.type_of(DType::kUInt8, lanes))};
    if (source != nullptr) operands.push_back(source);
    Value* some = arithmetic_.by_lane(operands, [&](const Values& elements, Value* lane) {
      Value* own = b.CreateGEP(memory.element, address, lane);
      own = divert(own, b.CreateIsNotNull(elements[0]), 1);
      return transfer(memory, memory.element, own, source != nullptr ? elements[1] : nullptr);
    });
    partial = b.GetInsertBlock();
    b.CreateBr(after);

    b.SetInsertPoint(after);
    if (source != nullptr) return nullptr;
    llvm::PHINode* loaded = b.CreatePHI(type, 2);
    loaded->addIncoming(all, whole);
    loaded->addIncoming(some, partial);
    return loaded;
  }

  static Value* tag(const Memory& memory, llvm::Instruction* access) {
    access->setMetadata(llvm::LLVMContext::MD_tbaa, memory.alias_tag);
    return access;
  }

  const loops::Kernel& kernel_;
  llvm::Module& module_;
  llvm::IRBuilder<> builder_;
  llvm::MDBuilder metadata_;
  Arithmetic arithmetic_;
  Indices index_;
  const int least_masked_bytes_;

  Values registers_;  // A local's is the address of its slot.
  std::vector<Memory> buffers_;
  Value* fault_ = nullptr;
  Value* late_record_ = nullptr;  // Takes the faults after the first.
  Value* spare_ = nullptr;
  int depth_ = 0;
  bool streams_ = false;
};

}  // namespace

void translate(const loops::Kernel& kernel, const Target& target, llvm::Module& module) {
  Translator(kernel, target, module).run();
}

}  // namespace plait::cpu
