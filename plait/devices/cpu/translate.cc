#include "plait/devices/cpu/translate.h"

#include <llvm/IR/Module.h>
#include <llvm/IR/PatternMatch.h>

#include <set>
#include <vector>

#include "plait/core/error.h"
#include "plait/devices/cpu/accesses.h"
#include "plait/devices/cpu/arithmetic.h"
#include "plait/devices/cpu/indices.h"
#include "plait/devices/cpu/loop_forms.h"
#include "plait/devices/cpu/pacing.h"
#include "plait/devices/cpu/signals.h"
#include "plait/graph/region.h"

namespace plait::cpu {
namespace {

using llvm::Value;
using loops::Instruction;
using loops::Opcode;
using loops::Register;
using loops::ScalarOp;

// At least what a call takes of the stack: its private buffers, and room to spill every register.
int64_t frame_bytes(const loops::Kernel& kernel, const loops::Function& function) {
  constexpr int64_t kForEachLane = 16;
  int64_t bytes = kForEachLane * std::ssize(function.parameters);
  std::set<int> counted;
  loops::walk(function.body, [&](const Instruction& instruction) {
    bytes += kForEachLane * (instruction.result.lanes + std::ssize(instruction.operands));
    if (instruction.buffer < 0 || !counted.insert(instruction.buffer).second) return;
    const loops::Buffer& buffer = kernel.buffers[instruction.buffer];
    if (buffer.role == loops::Buffer::Role::kPrivate) bytes += scratch_bytes(buffer).value();
  });
  return bytes;
}

// Whether it is there to report that something went wrong, and does no work of its own.
bool is_for_mishaps(const loops::Kernel& kernel, const loops::Block& block) {
  bool reports = false, works = false;
  loops::walk(block, [&](const Instruction& instruction) {
    const Opcode opcode = instruction.opcode;
    const bool stores =
        opcode == Opcode::kStore || opcode == Opcode::kScatter || opcode == Opcode::kAtomic;
    reports =
        reports || (opcode == Opcode::kReport && instruction.report != loops::Report::kAlways);
    works = works || opcode == Opcode::kWhile || opcode == Opcode::kCall ||
            opcode == Opcode::kAssign || opcode == Opcode::kAccumulate ||
            (stores && kernel.buffers[instruction.buffer].role != loops::Buffer::Role::kPrivate);
  });
  return reports && !works;
}

// One of the kernel's functions. It takes the `Invocation` and its parameters, and gives whether
// the launch is to stop, and its results.
struct Callee {
  llvm::Function* function;
  int64_t frame_bytes;
};

// What the entry and the functions share.
struct Unit {
  const loops::Kernel& kernel;
  const Target& target;
  Pacing pacing;
  std::vector<Callee> callees{};
};

// Fills in one function, whose first argument is the `Invocation`.
class Translator {
 public:
  Translator(const Unit& unit, llvm::Function* function)
      : unit_(unit),
        kernel_(unit.kernel),
        function_(function),
        builder_(llvm::BasicBlock::Create(function->getContext(), "", function)),
        arithmetic_(builder_, unit.target),
        index_(builder_, arithmetic_),
        accesses_(kernel_, unit.target, builder_, arithmetic_, index_),
        signals_(builder_, arithmetic_, unit.target, function->getArg(0),
                 function->hasInternalLinkage()),
        loops_(builder_, arithmetic_, index_, signals_),
        registers_(kernel_.register_count) {}

  void emit_entry() {
    begin(kernel_.body);
    Value *first = function_->getArg(1), *last = function_->getArg(2);
    if (kernel_.span_end.is_static()) {
      loops_.emit_range(kernel_.task, first, last, [&] { emit_task(); });
    } else {
      index_.bind(kernel_.task, first, 0);
      index_.bind(kernel_.span_end, last, 0);
      emit_block(kernel_.body);
    }
    leave(nullptr, nullptr);
  }

  void emit_function(const loops::Function& source) {
    auto& b = builder_;
    begin(source.body);
    for (size_t i = 0; i < source.parameters.size(); ++i)
      registers_[source.parameters[i].id] = function_->getArg(i + 1);
    if (const int64_t cost = unit_.pacing.cost_of(source)) signals_.spend(b.getInt64(cost));
    emit_block(source.body);
    Value* zeros = llvm::Constant::getNullValue(function_->getReturnType());
    Value* results = zeros;
    for (unsigned i = 0; i < source.results.size(); ++i)
      results = b.CreateInsertValue(results, read(source.results[i]), i + 1);
    leave(results, b.CreateInsertValue(zeros, b.getTrue(), 0));
  }

 private:
  Value* value(Register reg) const { return registers_[reg.id]; }
  llvm::Type* type_of(Register reg) { return arithmetic_.type_of(reg.dtype, reg.lanes); }
  Value* read(Register local) { return builder_.CreateLoad(type_of(local), value(local)); }
  Value* mask_of(const Instruction& instruction) const {
    return instruction.mask.defined() ? value(instruction.mask) : nullptr;
  }
  Values values(const std::vector<Register>& registers) const {
    Values all;
    for (const Register reg : registers) all.push_back(value(reg));
    return all;
  }

  void begin(const loops::Block& body) {
    auto& b = builder_;
    function_->addFnAttr(llvm::Attribute::NoUnwind);
    function_->addFnAttr("prefer-vector-width", "512");
    const auto pointer = [&](size_t field) {
      return b.CreateLoad(b.getPtrTy(), arithmetic_.offset(function_->getArg(0), field));
    };
    Value* sizes = pointer(offsetof(Invocation, sizes));
    for (int i = 0; i < kernel_.size_count; ++i) {
      index_.bind(size_symbol(i),
                  b.CreateLoad(b.getInt64Ty(), arithmetic_.offset(sizes, i * sizeof(int64_t))), 0);
    }
    // LLVM would not move a division out of a condition, so each task would repeat it.
    loops::walk(body, [&](const Instruction& instruction) {
      if (instruction.opcode == Opcode::kFor) index_.divide_sizes(instruction.end);
    });
    Value* views = pointer(offsetof(Invocation, buffers));
    Value* scratch = pointer(offsetof(Invocation, scratch));
    accesses_.locate_buffers(views, scratch, pointer(offsetof(Invocation, shared)));
    fault_ = pointer(offsetof(Invocation, fault));
  }

  // Null stands for no result.
  void leave(Value* result, Value* result_if_stopped) {
    accesses_.finish();
    builder_.CreateRet(result);
    if (signals_.stop_block() == nullptr) return;
    builder_.SetInsertPoint(signals_.stop_block());
    accesses_.finish();
    builder_.CreateRet(result_if_stopped);
  }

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
    for (auto step = block.begin(); step != block.end(); ++step) {
      const bool checked = step + 1 != block.end() && is_check_of(step[0], step[1]);
      Value* result = checked ? emit_checked(step[0], step[1]) : emit(*step);
      if (checked) ++step;
      if (step->result.defined()) registers_[step->result.id] = result;
    }
  }

  // Whether `report` is made just when `access`, of one element, is not.
  bool is_check_of(const Instruction& report, const Instruction& access) const {
    namespace pattern = llvm::PatternMatch;
    if (report.opcode != Opcode::kReport || !report.mask.defined() || !access.mask.defined())
      return false;
    const bool is_single = access.opcode == Opcode::kLoad
                               ? access.result.lanes == 1
                               : access.opcode == Opcode::kStore && access.operands[0].lanes == 1;
    return is_single && match(mask_of(report), m_Not(pattern::m_Specific(mask_of(access))));
  }

  // One branch serves both, and LLVM folds into it the selection that follows a load.
  Value* emit_checked(const Instruction& report, Instruction access) {
    auto& b = builder_;
    llvm::BasicBlock *inside = arithmetic_.new_block(), *outside = arithmetic_.new_block(),
                     *after = arithmetic_.new_block();
    b.CreateCondBr(mask_of(report), outside, inside, signals_.unlikely());
    b.SetInsertPoint(outside);
    signals_.report(report.site, report.report, values(report.operands), nullptr);
    outside = b.CreateBr(after)->getParent();
    b.SetInsertPoint(inside);
    access.mask = {};
    Value* loaded = emit(access);
    inside = b.CreateBr(after)->getParent();
    b.SetInsertPoint(after);
    if (!access.result.defined()) return nullptr;
    llvm::PHINode* result = b.CreatePHI(loaded->getType(), 2);
    result->addIncoming(loaded, inside);
    result->addIncoming(llvm::Constant::getNullValue(loaded->getType()), outside);
    return result;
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
        index_.bind(instruction.variable, value(operands[0]), loops_.depth());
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
        return read(operands[0]);
      case Opcode::kAssign:
        return b.CreateStore(value(operands[1]), value(operands[0]));
      case Opcode::kAccumulate: {
        Value* old = read(operands[0]);
        return b.CreateStore(
            arithmetic_.apply(instruction.op, operands[0].dtype, {old, value(operands[1])}),
            value(operands[0]));
      }
      case Opcode::kFor:
      case Opcode::kWhile:
        emit_loop(instruction);
        break;
      case Opcode::kIf: {
        const bool is_cold = is_for_mishaps(kernel_, instruction.body);
        arithmetic_.emit_if(
            value(operands[0]), [&] { emit_block(instruction.body); },
            is_cold ? signals_.unlikely() : nullptr);
        break;
      }
      case Opcode::kWithin:
        return emit_within(instruction);
      case Opcode::kAtomic:
        if (is_exchange(instruction)) {
          return accesses_.exchange(instruction, value(operands[1]), value(operands[0]),
                                    mask_of(instruction));
        }
        return accesses_.atomic(instruction, value(operands[0]), mask_of(instruction));
      case Opcode::kCall:
        emit_call(instruction);
        break;
      case Opcode::kReport:
        signals_.report(instruction.site, instruction.report, values(operands),
                        mask_of(instruction));
        break;
      case Opcode::kInterleave:
        return arithmetic_.interleave(values(operands));
      case Opcode::kEveryNth:
        return arithmetic_.every_nth(value(operands[0]), instruction.begin.value(),
                                     instruction.step, result.lanes);
      case Opcode::kFault:
        emit_fault(instruction);
        break;
      case Opcode::kBarrier:
      case Opcode::kReduceGroup:
      case Opcode::kReduceSubgroup:
      case Opcode::kLead:
      case Opcode::kReturn:
        fail(ErrorKind::kInternal, "a kernel for the CPU has an instruction of workgroups");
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
    return arithmetic_.apply(instruction.op, last.dtype, values(instruction.operands));
  }

  // As unsigned, a negative index is beyond any end. The end seldom changes within a loop.
  Value* emit_within(const Instruction& within) {
    Value* index = index_(within.index);
    return builder_.CreateICmpULT(index, index_(max(within.end, 0)));
  }

  void emit_call(const Instruction& call) {
    auto& b = builder_;
    const Callee& callee = unit_.callees[call.function];
    const size_t count = callee.function->arg_size() - 1;
    Values arguments = {function_->getArg(0)};
    for (size_t i = 0; i < count; ++i) arguments.push_back(value(call.operands[i]));
    signals_.require_stack(call.site, callee.frame_bytes);
    llvm::CallInst* results = b.CreateCall(callee.function, arguments);
    results->setCallingConv(callee.function->getCallingConv());
    signals_.stop_if(b.CreateExtractValue(results, 0));
    for (unsigned i = 0; count + i < call.operands.size(); ++i)
      b.CreateStore(b.CreateExtractValue(results, i + 1), value(call.operands[count + i]));
  }

  // A store of `source`, or a load if that is null.
  Value* emit_access(const Instruction& access, Register data, Value* source) {
    const bool contiguous = access.opcode == Opcode::kLoad || access.opcode == Opcode::kStore;
    return accesses_.emit(access, data, source, mask_of(access),
                          contiguous ? nullptr : value(access.operands.back()));
  }

  Value* lane_ids(Register result) {
    std::vector<llvm::Constant*> ids;
    for (int lane = 0; lane < result.lanes; ++lane) {
      ids.push_back(llvm::cast<llvm::Constant>(arithmetic_.constant(lane, result.dtype)));
    }
    return result.lanes == 1 ? ids[0] : llvm::ConstantVector::get(ids);
  }

  void emit_loop(const Instruction& loop) {
    const Pace pace = unit_.pacing.of(loop);
    Value* going = loop.operands.empty() ? nullptr : value(loop.operands[0]);
    const auto body = [&] { emit_block(loop.body); };
    if (loop.opcode == Opcode::kWhile) return loops_.emit_while(pace, going, body);
    loops_.emit_for(loop, pace, going, body);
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
    arithmetic_.emit_if(value(fault.operands[0]), raise, signals_.unlikely());
  }

  const Unit& unit_;
  const loops::Kernel& kernel_;
  llvm::Function* function_;
  llvm::IRBuilder<> builder_;
  Arithmetic arithmetic_;
  Indices index_;
  Accesses accesses_;
  Signals signals_;
  LoopForms loops_;

  Values registers_;  // A local's is the address of its slot.
  Value* fault_ = nullptr;
  Value* late_record_ = nullptr;  // Takes the faults after the first.
};

}  // namespace

void translate(const loops::Kernel& kernel, const Target& target, llvm::Module& module) {
  llvm::IRBuilder<> types(module.getContext());
  Arithmetic arithmetic(types, target);
  Unit unit{kernel, target, Pacing(kernel)};
  for (const loops::Function& source : kernel.functions) {
    std::vector<llvm::Type*> parameters = {types.getPtrTy()}, results = {types.getInt1Ty()};
    for (const Register reg : source.parameters)
      parameters.push_back(arithmetic.type_of(reg.dtype));
    for (const Register reg : source.results) results.push_back(arithmetic.type_of(reg.dtype));
    auto* type = llvm::FunctionType::get(llvm::StructType::get(module.getContext(), results),
                                         parameters, false);
    auto* function = llvm::Function::Create(type, llvm::Function::InternalLinkage,
                                            cat("function", unit.callees.size()), module);
    function->setCallingConv(llvm::CallingConv::Fast);
    unit.callees.push_back({function, frame_bytes(kernel, source)});
  }
  for (size_t i = 0; i < kernel.functions.size(); ++i)
    Translator(unit, unit.callees[i].function).emit_function(kernel.functions[i]);
  auto* type = llvm::FunctionType::get(
      types.getVoidTy(), {types.getPtrTy(), types.getInt64Ty(), types.getInt64Ty()}, false);
  Translator(unit,
             llvm::Function::Create(type, llvm::Function::ExternalLinkage, kEntryName, module))
      .emit_entry();
}

}  // namespace plait::cpu
