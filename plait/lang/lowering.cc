#include "plait/lang/lowering.h"

#include <bit>
#include <utility>

#include "plait/core/error.h"

namespace plait::lang {

using enum ScalarOp;
using loops::Register;

loops::Block Lowering::lower_body() {
  find_locals(code_.body);
  lower(code_.body);
  return out_.finish();
}

loops::Function Lowering::lower_function(const Function& function) {
  loops::Function result;
  for (const int parameter : function.parameters) {
    result.parameters.push_back(registers_[parameter] = out_.parameter(code_.values[parameter]));
  }
  find_locals(function.body);
  lower(function.body);
  for (const int value : function.body.back().operands) {
    result.results.push_back(out_.local(registers_[value]));
  }
  result.body = out_.finish(result.results);
  return result;
}

void Lowering::lower(const Block& block) {
  for (const Instruction& instruction : block) lower(instruction);
}

std::vector<Register> Lowering::registers_of(std::span<const int> values) const {
  std::vector<Register> registers;
  registers.reserve(values.size());
  for (const int value : values) registers.push_back(registers_[value]);
  return registers;
}

void Lowering::lower(const Instruction& instruction) {
  switch (instruction.opcode) {
    case Opcode::kConstant:
    case Opcode::kScalar:
    case Opcode::kFloorDivide:
    case Opcode::kFloorModulo:
      registers_[instruction.results[0]] = compute(instruction);
      return affine_.define(instruction);
    case Opcode::kExtent: {
      const Dim extent = shape_of(instruction.array)[instruction.axis];
      registers_[instruction.results[0]] = out_.cast(out_.index(extent), DType::kInt32);
      return affine_.define_extent(instruction.results[0], extent);
    }
    case Opcode::kDeclare:
      return declare(instruction.array);
    case Opcode::kLoad:
    case Opcode::kStore:
    case Opcode::kAtomic:
      return lower_access(instruction);
    case Opcode::kFor:
      return lower_for(instruction);
    case Opcode::kLoop: {
      out_.kernel().handwritten = true;
      ++loop_depth_;
      loops::Block body = out_.collect(true, [&] { lower(instruction.body); });
      --loop_depth_;
      out_.emit({.opcode = loops::Opcode::kWhile,
                 .operands = locals_.at(instruction.array).slots,
                 .body = std::move(body)});
      return;
    }
    case Opcode::kIf:
      for (const bool truth : {true, false}) {
        const Block& block = truth ? instruction.body : instruction.otherwise;
        const int condition = instruction.operands[0];
        if (block.empty()) continue;
        out_.when(truth ? registers_[condition] : out_.opposite(registers_[condition]),
                  [&] { affine_.assuming(condition, truth, [&] { lower(block); }); });
      }
      return;
    case Opcode::kCall:
      return lower_call(instruction);
    case Opcode::kPrint:
    case Opcode::kFail: {
      std::vector<Register> words = registers_of(instruction.operands);
      for (Register& word : words) word = word_of(word);
      loops::Report kind = loops::Report::kFatal;
      if (code_.sites[instruction.site].kind == Site::Kind::kRange) {
        if (!code_.strict) kind = loops::Report::kOnce;
      } else if (instruction.opcode == Opcode::kPrint) {
        kind = loops::Report::kAlways;
      }
      return out_.report(kind, instruction.site, std::move(words));
    }
    default:
      PLAIT_CHECK(instruction.opcode == Opcode::kReturn, "the code has not been simplified");
  }
}

Register Lowering::compute(const Instruction& instruction) {
  const DType dtype = code_.values[instruction.results[0]];
  if (instruction.opcode == Opcode::kConstant) return out_.constant(instruction.constant, dtype);
  if (instruction.opcode != Opcode::kScalar) return floored(instruction);
  if (instruction.op == kCast) return out_.cast(registers_[instruction.operands[0]], dtype);
  if (instruction.op == kBitcast) return out_.bitcast(registers_[instruction.operands[0]], dtype);
  const Register plain = out_.apply(instruction.op, registers_of(instruction.operands));
  return loops::is_comparison(instruction.op) ? affine_.compare(instruction, plain) : plain;
}

Register Lowering::floored(const Instruction& instruction) {
  const bool divides = instruction.opcode == Opcode::kFloorDivide;
  const Register a = registers_[instruction.operands[0]];
  const Register b = registers_[instruction.operands[1]];
  const Interval dividend = affine_.interval_of(instruction.operands[0]);
  const Interval divisor = affine_.interval_of(instruction.operands[1]);
  if (const auto number = static_cast<uint64_t>(divisor.low);
      divisor.is_point() && divisor.low > 0 && std::has_single_bit(number)) {
    return divides ? out_.apply(kShiftRight, {a, out_.constant(std::countr_zero(number), a)})
                   : out_.apply(kAnd, {a, out_.constant(number - 1, a)});
  }
  if (dividend.low >= 0 && divisor.low >= 0) return out_.apply(divides ? kDiv : kFmod, {a, b});
  // Truncating rounds the wrong way where there is a remainder whose sign is not the divisor's.
  const Register zero = out_.constant(0, a);
  const Register remainder = out_.apply(kFmod, {a, b});
  const Register wrong =
      divisor.low >= 0 ? out_.apply(kLess, {remainder, zero})
                       : out_.both(out_.apply(kNotEqual, {remainder, zero}),
                                   out_.apply(kLess, {out_.apply(kXor, {remainder, b}), zero}));
  return divides ? out_.apply(kSub, {out_.apply(kDiv, {a, b}), out_.cast(wrong, a.dtype)})
                 : out_.apply(kAdd, {remainder, out_.select(wrong, b, zero)});
}

// It takes an undefined condition, and dtypes that are only stored.
Register Lowering::select(Register condition, Register a, Register b) {
  if (!condition.defined()) return a;
  if (a.dtype == a.dtype.arithmetic()) return out_.select(condition, a, b);
  if (const DType wide = a.dtype.arithmetic(); a.dtype.is_packed()) {
    const Register first = out_.cast(a, wide);
    return out_.cast(out_.select(condition, first, out_.cast(b, wide)), a.dtype);
  }
  const Register first = out_.bitcast(a, DType::kUInt16);
  return out_.bitcast(out_.select(condition, first, out_.bitcast(b, DType::kUInt16)), a.dtype);
}

Register Lowering::word_of(Register value) {
  return out_.cast(value, value.dtype.is_float()      ? DType::kFloat64
                          : value.dtype.is_unsigned() ? DType::kUInt64
                                                      : DType::kInt64);
}

void Lowering::lower_call(const Instruction& call) {
  std::vector<Register> results;
  for (const int value : call.results) {
    results.push_back(out_.local(out_.constant(0, code_.values[value])));
  }
  out_.call(call.function, call.site, registers_of(call.operands), results);
  for (size_t i = 0; i < results.size(); ++i) registers_[call.results[i]] = out_.read(results[i]);
}

}  // namespace plait::lang
