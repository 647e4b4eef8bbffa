#include "plait/devices/cpu/signals.h"

#include <llvm/IR/MDBuilder.h>
#include <llvm/IR/Module.h>

#include <bit>

#include "plait/devices/cpu/entry.h"
#include "plait/devices/cpu/pacing.h"

namespace plait::cpu {

using llvm::Value;

Signals::Signals(llvm::IRBuilder<>& builder, Arithmetic& arithmetic, const Target& target,
                 Value* invocation, bool is_called)
    : builder_(builder), arithmetic_(arithmetic), target_(target), invocation_(invocation) {
  llvm::MDBuilder metadata(builder.getContext());
  unlikely_ = metadata.createUnlikelyBranchWeights();
  // A "type" beside those of the buffers tells LLVM that the host touches none of them.
  llvm::MDNode* own = metadata.createTBAAScalarTypeNode("host", metadata.createTBAARoot("buffers"));
  alias_tag_ = metadata.createTBAAStructTagNode(own, own, 0);
  // Calls share a budget, since it is their number that may be endless.
  if (is_called) budget_ = field(offsetof(Invocation, budget));
}

llvm::BasicBlock* Signals::stop() {
  if (stop_ == nullptr) stop_ = arithmetic_.new_block();
  return stop_;
}

void Signals::stop_if(Value* condition) {
  llvm::BasicBlock* after = arithmetic_.new_block();
  builder_.CreateCondBr(condition, stop(), after, unlikely_);
  builder_.SetInsertPoint(after);
}

void Signals::report(int site, loops::Report kind, const Values& operands, Value* mask) {
  auto& b = builder_;
  const size_t words = operands.size() + 1;
  if (message_ == nullptr) message_ = arithmetic_.new_slot(b.getInt64Ty());
  if (llvm::cast<llvm::ConstantInt>(message_->getArraySize())->getZExtValue() < words)
    message_->setOperand(0, b.getInt64(words));
  const auto send = [&] {
    const Message head{site, static_cast<uint32_t>(operands.size()), kind == loops::Report::kOnce};
    for (size_t i = 0; i < words; ++i) {
      b.CreateStore(i == 0 ? b.getInt64(std::bit_cast<uint64_t>(head)) : operands[i - 1],
                    arithmetic_.offset(message_, i * sizeof(uint64_t)));
    }
    Value* stopped = call_host(message_, false);
    if (kind != loops::Report::kOnce)
      stop_if(kind == loops::Report::kFatal ? b.getTrue() : stopped);
  };
  if (mask == nullptr) return send();
  arithmetic_.emit_if(mask, send, unlikely_);
}

void Signals::spend(Value* instructions, bool rereads) {
  auto& b = builder_;
  Value* whole = b.getInt64(kInstructionsBetweenPolls);
  if (budget_ == nullptr) {
    llvm::AllocaInst* slot = arithmetic_.new_slot(b.getInt64Ty());
    llvm::IRBuilder<>(slot->getNextNode()).CreateStore(whole, slot);
    budget_ = slot;
  }
  const auto set = [&](Value* left) {
    b.CreateStore(left, budget_)->setMetadata(llvm::LLVMContext::MD_tbaa, alias_tag_);
  };
  Value* left = b.CreateSub(b.CreateLoad(b.getInt64Ty(), budget_), instructions);
  set(left);
  const auto poll = [&] {
    set(whole);
    stop_if(call_host(llvm::Constant::getNullValue(b.getPtrTy()), rereads));
  };
  arithmetic_.emit_if(b.CreateIsNeg(left), poll, unlikely_);
}

void Signals::require_stack(int site, int64_t bytes) {
  auto& b = builder_;
  Value* top = b.CreatePtrToInt(b.CreateStackSave(), b.getInt64Ty());
  Value* limit = b.CreateLoad(b.getInt64Ty(), field(offsetof(Invocation, stack_limit)));
  report(site, loops::Report::kFatal, {},
         b.CreateICmpULT(top, b.CreateAdd(limit, b.getInt64(bytes))));
}

Value* Signals::call_host(Value* message, bool rereads) {
  llvm::CallInst* call = builder_.CreateCall(gateway(), {invocation_, message});
  call->setCallingConv(llvm::CallingConv::PreserveAll);
  if (!rereads) call->setMetadata(llvm::LLVMContext::MD_tbaa, alias_tag_);
  return builder_.CreateIsNotNull(call);
}

llvm::Function* Signals::gateway() {
  llvm::Module& module = *builder_.GetInsertBlock()->getModule();
  const char* name = gateway_name(target_);
  if (llvm::Function* made = module.getFunction(name)) return made;
  llvm::Type* pointer = builder_.getPtrTy();
  auto* type = llvm::FunctionType::get(builder_.getInt32Ty(), {pointer, pointer}, false);
  auto* function = llvm::Function::Create(type, llvm::Function::ExternalLinkage, name, module);
  function->setCallingConv(llvm::CallingConv::PreserveAll);
  for (const auto attribute :
       {llvm::Attribute::NoUnwind, llvm::Attribute::WillReturn, llvm::Attribute::Cold})
    function->addFnAttr(attribute);
  return function;
}

}  // namespace plait::cpu
