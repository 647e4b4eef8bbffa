#include "plait/devices/cpu/loop_forms.h"

#include "plait/core/error.h"

namespace plait::cpu {

using llvm::Value;

void LoopForms::emit_for(const loops::Instruction& loop, const Pace& pace, Value* going,
                         const Body& body) {
  auto& b = builder_;
  PLAIT_CHECK(loop.step > 0);
  Value* begin = index_(loop.begin);
  // As a loop, one turn would get pointers of its own to step in the loops around it.
  if (const Dim span = loop.end - loop.begin;
      span.is_static() && span > 0 && span <= loop.step && going == nullptr) {
    index_.bind(loop.variable, begin, depth_);
    return body();
  }
  const auto emit_strip = [&](Value* first, Value* last) {
    emit_turns(loop.variable, first, last, loop.step, going, pace, body);
    if (pace.kind != Pace::Kind::kAtEnd && pace.kind != Pace::Kind::kInStrips) return;
    signals_.spend(
        b.CreateMul(b.CreateSub(last, first), b.getInt64((pace.cost - 1) / loop.step + 1)));
  };
  Value* end = index_(loop.end);
  arithmetic_.emit_if(goes_on(begin, end, going), [&] {
    if (pace.kind != Pace::Kind::kInStrips) return emit_strip(begin, end);
    emit_cycle(begin, end, nullptr, {}, [&](Value* first) {
      Value* span = b.CreateBinaryIntrinsic(llvm::Intrinsic::umin, b.CreateSub(end, first),
                                            b.getInt64(pace.strip * loop.step));
      Value* last = b.CreateAdd(first, span);
      emit_strip(first, last);
      return last;
    });
  });
}

void LoopForms::emit_while(const Pace& pace, Value* going, const Body& body) {
  auto& b = builder_;
  arithmetic_.emit_if(read(going), [&] {
    llvm::BasicBlock* top = arithmetic_.new_block();
    b.CreateBr(top);
    b.SetInsertPoint(top);
    ++depth_;
    body();
    --depth_;
    repeat_if(read(going), top, pace);
  });
}

void LoopForms::emit_range(const Dim& variable, Value* begin, Value* end, const Body& body) {
  arithmetic_.emit_if(goes_on(begin, end, nullptr),
                      [&] { emit_turns(variable, begin, end, 1, nullptr, {}, body); });
}

Value* LoopForms::goes_on(Value* counter, Value* end, Value* going) {
  Value* within = builder_.CreateICmpSLT(counter, end);
  return going != nullptr ? builder_.CreateAnd(within, read(going)) : within;
}

// A poll before the test would cut the turn in two, and keep the condition in a register.
llvm::BasicBlock* LoopForms::repeat_if(Value* condition, llvm::BasicBlock* top, const Pace& pace) {
  auto& b = builder_;
  const bool pays = pace.kind == Pace::Kind::kEachTurn;
  llvm::BasicBlock* again = pays ? arithmetic_.new_block() : top;
  llvm::BasicBlock* after = arithmetic_.new_block();
  b.CreateCondBr(condition, again, after);
  if (pays) {
    b.SetInsertPoint(again);
    signals_.spend(b.getInt64(pace.cost), pace.waits);
    b.CreateBr(top);
  }
  llvm::BasicBlock* last = b.GetInsertBlock();
  b.SetInsertPoint(after);
  return last;
}

void LoopForms::emit_cycle(Value* begin, Value* end, Value* going, const Pace& pace,
                           const std::function<Value*(Value*)>& turn) {
  auto& b = builder_;
  llvm::BasicBlock *before = b.GetInsertBlock(), *top = arithmetic_.new_block();
  b.CreateBr(top);
  b.SetInsertPoint(top);
  llvm::PHINode* counter = b.CreatePHI(b.getInt64Ty(), 2);
  counter->addIncoming(begin, before);
  Value* next = turn(counter);
  counter->addIncoming(next, repeat_if(goes_on(next, end, going), top, pace));
}

void LoopForms::emit_turns(const Dim& variable, Value* begin, Value* end, int64_t step,
                           Value* going, const Pace& pace, const Body& body) {
  emit_cycle(begin, end, going, pace, [&](Value* counter) {
    ++depth_;
    if (!variable.is_static()) index_.bind(variable, counter, depth_);
    body();
    --depth_;
    return builder_.CreateNSWAdd(counter, builder_.getInt64(step));
  });
}

}  // namespace plait::cpu
