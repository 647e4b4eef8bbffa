// Keeps masks as wide as the lanes that they choose between.
//
// A processor with no mask registers holds a mask as lanes of all ones or zeros. LLVM packs a
// vector of bits into 16 bytes wherever it crosses a block or spans several registers, and then
// unpacks it for each use, which doubles the time of a short loop. So the last pass does the logic
// of masks on registers of 32-bit lanes, and has each other user take the lanes' signs.
#include <llvm/ADT/PostOrderIterator.h>
#include <llvm/Analysis/VectorUtils.h>
#include <llvm/IR/CFG.h>
#include <llvm/IR/IRBuilder.h>
#include <llvm/IR/InstIterator.h>
#include <llvm/IR/PatternMatch.h>
#include <llvm/Pass.h>

#include <unordered_map>
#include <utility>
#include <vector>

#include "plait/devices/cpu/jit.h"

namespace plait::cpu {
namespace {

using llvm::Instruction;
using llvm::Value;
using Parts = std::vector<Value*>;

unsigned lanes_of(const Value* vector) {
  return llvm::cast<llvm::FixedVectorType>(vector->getType())->getNumElements();
}

class MaskWidener {
 public:
  MaskWidener(llvm::Function& function, unsigned lanes)
      : function_(function),
        builder_(function.getContext()),
        lanes_(lanes),
        part_(llvm::FixedVectorType::get(builder_.getInt32Ty(), lanes)) {}

  void run() {
    std::vector<Instruction*> all, replaced;
    for (llvm::BasicBlock* block : llvm::ReversePostOrderTraversal<llvm::Function*>(&function_)) {
      for (Instruction& instruction : *block) all.push_back(&instruction);
    }
    for (Instruction* instruction : all) {
      builder_.SetInsertPoint(instruction);
      if (Parts parts = widen(*instruction); !parts.empty()) {
        parts_[instruction] = std::move(parts);
        replaced.push_back(instruction);
        continue;
      }
      if (Value* simpler = cast_of_mask(*instruction)) {
        instruction->replaceAllUsesWith(simpler);
        replaced.push_back(instruction);
        continue;
      }
      for (llvm::Use& operand : instruction->operands()) {
        if (parts_.contains(operand)) operand.set(builder_.CreateIsNeg(whole(operand)));
      }
    }
    for (Instruction* instruction : replaced) {
      if (auto* phi = llvm::dyn_cast<llvm::PHINode>(instruction)) connect(*phi);
    }
    for (Instruction* instruction : replaced) {
      instruction->replaceAllUsesWith(llvm::PoisonValue::get(instruction->getType()));
      instruction->eraseFromParent();
    }
  }

 private:
  bool is_mask(const Value* value) const {
    return value->getType()->isVectorTy() && value->getType()->isIntOrIntVectorTy(1) &&
           lanes_of(value) % lanes_ == 0;
  }

  Parts split(Value* vector) {
    if (lanes_of(vector) == lanes_) return {vector};
    Parts parts;
    for (unsigned first = 0; first < lanes_of(vector); first += lanes_)
      parts.push_back(
          builder_.CreateShuffleVector(vector, llvm::createSequentialMask(first, lanes_, 0)));
    return parts;
  }

  Value* extended(Value* mask) {
    return builder_.CreateSExt(mask, mask->getType()->getWithNewBitWidth(32));
  }
  Parts parts_of(Value* mask) {
    const auto found = parts_.find(mask);
    return found != parts_.end() ? found->second : split(extended(mask));
  }
  Value* whole(Value* mask) {
    const auto found = parts_.find(mask);
    if (found == parts_.end()) return extended(mask);
    const Parts& parts = found->second;
    return parts.size() == 1 ? parts[0] : llvm::concatenateVectors(builder_, parts);
  }

  // Nothing, unless `instruction` is one of those that make masks.
  Parts widen(Instruction& instruction) {
    auto& b = builder_;
    if (!is_mask(&instruction)) return {};
    const auto each = [&](const auto& make) {
      Parts parts;
      for (unsigned i = 0; i < lanes_of(&instruction) / lanes_; ++i) parts.push_back(make(i));
      return parts;
    };
    const auto operand = [&](unsigned i) { return instruction.getOperand(i); };
    if (const auto* phi = llvm::dyn_cast<llvm::PHINode>(&instruction))
      return each([&](unsigned) { return b.CreatePHI(part_, phi->getNumIncomingValues()); });
    if (llvm::isa<llvm::FreezeInst>(instruction)) return parts_of(operand(0));
    if (const auto* compare = llvm::dyn_cast<llvm::CmpInst>(&instruction);
        compare != nullptr && !is_mask(operand(0))) {
      const Parts x = split(operand(0)), y = split(operand(1));
      return each(
          [&](unsigned i) { return extended(b.CreateCmp(compare->getPredicate(), x[i], y[i])); });
    }
    if (instruction.isBitwiseLogicOp()) {
      const auto op = llvm::cast<llvm::BinaryOperator>(instruction).getOpcode();
      const Parts x = parts_of(operand(0)), y = parts_of(operand(1));
      return each([&](unsigned i) { return b.CreateBinOp(op, x[i], y[i]); });
    }
    if (llvm::isa<llvm::SelectInst>(instruction) && is_mask(operand(0))) {
      const Parts choice = parts_of(operand(0)), x = parts_of(operand(1)), y = parts_of(operand(2));
      return each([&](unsigned i) { return b.CreateSelect(b.CreateIsNeg(choice[i]), x[i], y[i]); });
    }
    if (const auto* shuffle = llvm::dyn_cast<llvm::ShuffleVectorInst>(&instruction)) {
      Value* first = whole(operand(0));
      return split(b.CreateShuffleVector(first, whole(operand(1)), shuffle->getShuffleMask()));
    }
    return {};
  }

  // What can stand for an extension of a mask, or for its bits where all that is asked of them is
  // whether any is set, or whether all are. Else null.
  Value* cast_of_mask(Instruction& cast) {
    namespace pattern = llvm::PatternMatch;
    auto& b = builder_;
    if (!cast.isCast() || !parts_.contains(cast.getOperand(0))) return nullptr;
    Value* mask = cast.getOperand(0);
    if (llvm::isa<llvm::SExtInst, llvm::ZExtInst>(cast)) {
      Value* signs = b.CreateSExtOrTrunc(whole(mask), cast.getType());
      return llvm::isa<llvm::SExtInst>(cast) ? signs : b.CreateNeg(signs);
    }
    const auto only_compared_with = [&](const auto& constant) {
      return cast.getType()->isIntegerTy() && llvm::all_of(cast.users(), [&](llvm::User* user) {
               auto* compare = llvm::dyn_cast<llvm::ICmpInst>(user);
               return compare != nullptr && compare->isEquality() &&
                      pattern::match(compare->getOperand(1), constant);
             });
    };
    const bool any = only_compared_with(pattern::m_Zero());
    if (!any && !only_compared_with(pattern::m_AllOnes())) return nullptr;
    Value* merged = any ? b.CreateOr(parts_.at(mask)) : b.CreateAnd(parts_.at(mask));
    Value* bits = b.CreateBitCast(b.CreateIsNeg(merged), b.getIntNTy(lanes_));
    return b.CreateSExt(any ? b.CreateIsNotNull(bits) : b.CreateIsNull(b.CreateNot(bits)),
                        cast.getType());
  }

  void connect(const llvm::PHINode& phi) {
    std::unordered_map<llvm::BasicBlock*, Parts> incoming;  // A block may come twice.
    for (unsigned k = 0; k < phi.getNumIncomingValues(); ++k) {
      llvm::BasicBlock* from = phi.getIncomingBlock(k);
      builder_.SetInsertPoint(from->getTerminator());
      Parts& parts = incoming[from];
      if (parts.empty()) parts = parts_of(phi.getIncomingValue(k));
      for (size_t i = 0; i < parts.size(); ++i)
        llvm::cast<llvm::PHINode>(parts_.at(&phi)[i])->addIncoming(parts[i], from);
    }
  }

  llvm::Function& function_;
  llvm::IRBuilder<> builder_;
  unsigned lanes_;
  llvm::Type* part_;
  std::unordered_map<const Value*, Parts> parts_;
};

class MaskPass final : public llvm::FunctionPass {
 public:
  explicit MaskPass(int lanes) : FunctionPass(identity_), lanes_(lanes) {}

  bool runOnFunction(llvm::Function& function) override {
    // The masks of narrow lanes are best left narrow.
    const auto compares_narrow = [](const Instruction& instruction) {
      return llvm::isa<llvm::CmpInst>(instruction) && instruction.getType()->isVectorTy() &&
             llvm::is_contained({8U, 16U},
                                instruction.getOperand(0)->getType()->getScalarSizeInBits());
    };
    if (llvm::any_of(llvm::instructions(function), compares_narrow)) return false;
    MaskWidener(function, lanes_).run();
    return true;
  }
  void getAnalysisUsage(llvm::AnalysisUsage& usage) const override { usage.setPreservesCFG(); }
  llvm::StringRef getPassName() const override { return "Widen masks"; }

 private:
  static inline char identity_ = 0;
  int lanes_;
};

}  // namespace

llvm::Pass* new_mask_pass(int lanes) { return new MaskPass(lanes); }

}  // namespace plait::cpu
