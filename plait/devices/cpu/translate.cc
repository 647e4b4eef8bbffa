#include "plait/devices/cpu/translate.h"

#include <llvm/IR/MDBuilder.h>
#include <llvm/IR/Module.h>

#include <functional>
#include <vector>

#include "plait/core/error.h"
#include "plait/devices/cpu/accesses.h"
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

class Translator {
 public:
  Translator(const loops::Kernel& kernel, const Target& target, llvm::Module& module)
      : kernel_(kernel),
        module_(module),
        builder_(module.getContext()),
        metadata_(module.getContext()),
        arithmetic_(builder_, target),
        index_(builder_, arithmetic_),
        accesses_(kernel, target, builder_, arithmetic_, index_),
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
                  b.CreateLoad(word, arithmetic_.offset(function->getArg(1), i * sizeof(int64_t))),
                  0);
    }
    // LLVM would not move a division out of a condition, so each task would repeat it.
    loops::walk(kernel_.body, [&](const Instruction& instruction) {
      if (instruction.opcode == Opcode::kFor) index_.divide_sizes(instruction.end);
    });
    accesses_.locate_buffers(function->getArg(0), function->getArg(2), function->getArg(6));
    fault_ = function->getArg(3);
    if (kernel_.span_end.is_static()) {
      emit_loop(kernel_.task, function->getArg(4), function->getArg(5), 1, [&] { emit_task(); });
    } else {
      index_.bind(kernel_.task, function->getArg(4), 0);
      index_.bind(kernel_.span_end, function->getArg(5), 0);
      emit_block(kernel_.body);
    }
    accesses_.finish();
    b.CreateRetVoid();
  }

 private:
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
    arithmetic_.emit_if(builder_.CreateIsNull(raised), [&] { emit_block(kernel_.body); });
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
        arithmetic_.emit_if(value(operands[0]), [&] { emit_block(instruction.body); });
        break;
      case Opcode::kFault:
        emit_fault(instruction);
        break;
      case Opcode::kSplat:
        return arithmetic_.splat(value(operands[0]), result.lanes);
      case Opcode::kLaneIds:
        return lane_ids(result);
      case Opcode::kReduceLanes:
        return arithmetic_.reduce_lanes(instruction.op, result.dtype, value(operands[0]));
      case Opcode::kPrefetch:
        accesses_.prefetch(instruction);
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

  // A store of `source`, or a load if that is null.
  Value* emit_access(const Instruction& access, Register data, Value* source) {
    const bool contiguous = access.opcode == Opcode::kLoad || access.opcode == Opcode::kStore;
    return accesses_.emit(access, data, source,
                          access.mask.defined() ? value(access.mask) : nullptr,
                          contiguous ? nullptr : value(access.operands.back()));
  }

  Value* lane_ids(Register result) {
    std::vector<llvm::Constant*> ids;
    for (int lane = 0; lane < result.lanes; ++lane) {
      ids.push_back(llvm::cast<llvm::Constant>(arithmetic_.constant(lane, result.dtype)));
    }
    return result.lanes == 1 ? ids[0] : llvm::ConstantVector::get(ids);
  }

  // Tested at the bottom, so that the body is known to run and its loads can be hoisted.
  void emit_loop(const Dim& variable, Value* begin, Value* end, int64_t step,
                 const std::function<void()>& body) {
    auto& b = builder_;
    PLAIT_CHECK(step > 0);
    arithmetic_.emit_if(b.CreateICmpSLT(begin, end), [&] {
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
        b.CreateAlignedStore(word, arithmetic_.offset(record, field), llvm::Align(1));
      };
      set(offsetof(loops::FaultRecord, site), b.getInt64(fault.site));
      set(offsetof(loops::FaultRecord, index), word(fault.operands[1]));
      set(offsetof(loops::FaultRecord, extent), word(fault.operands[2]));
    };
    arithmetic_.emit_if(value(fault.operands[0]), raise, metadata_.createUnlikelyBranchWeights());
  }

  const loops::Kernel& kernel_;
  llvm::Module& module_;
  llvm::IRBuilder<> builder_;
  llvm::MDBuilder metadata_;
  Arithmetic arithmetic_;
  Indices index_;
  Accesses accesses_;

  Values registers_;  // A local's is the address of its slot.
  Value* fault_ = nullptr;
  Value* late_record_ = nullptr;  // Takes the faults after the first.
  int depth_ = 0;
};

}  // namespace

void translate(const loops::Kernel& kernel, const Target& target, llvm::Module& module) {
  Translator(kernel, target, module).run();
}

}  // namespace plait::cpu
