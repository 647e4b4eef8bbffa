#include <algorithm>
#include <string>
#include <utility>
#include <vector>

#include "plait/core/error.h"
#include "plait/graph/loops/kernel.h"
#include "plait/graph/region.h"

namespace plait::loops {
namespace {

bool same_type(Register a, Register b) { return a.dtype == b.dtype && a.lanes == b.lanes; }

size_t arity(ScalarOp op) { return op < ScalarOp::kAdd ? 1 : op < ScalarOp::kSelect ? 2 : 3; }

class Verifier {
 public:
  explicit Verifier(const Kernel& kernel) : kernel_(kernel), definitions_(kernel.register_count) {
    for (int i = 0; i < kernel.size_count; ++i) names_.push_back(size_symbol(i).to_string());
    for (const Buffer& buffer : kernel.buffers) use(buffer.elements);
    use(kernel.tasks);
    use(kernel.work);
    if (!kernel.task.is_static()) declare(kernel.task);
    if (!kernel.span_end.is_static()) declare(kernel.span_end);
  }

  void check(const Block& block) {
    const size_t outer_names = names_.size();
    for (const Instruction& instruction : block) {
      for (size_t i = 0; i < instruction.operands.size(); ++i) {
        const bool local = i == 0 && instruction.opcode >= Opcode::kRead &&
                           instruction.opcode <= Opcode::kAccumulate;
        use(instruction.operands[i], local);
      }
      if (instruction.mask.defined()) use(instruction.mask, false);
      for (const Dim& dim : {instruction.index, instruction.begin, instruction.end}) use(dim);
      if (instruction.typical) use(*instruction.typical);
      if (instruction.upper_half) use(*instruction.upper_half);
      check(instruction);
      if (!instruction.result.defined()) continue;
      expect(definitions_.at(instruction.result.id) == nullptr, "a register is assigned twice");
      definitions_[instruction.result.id] = &instruction;
    }
    for (const Instruction& instruction : block) {
      if (instruction.result.defined()) definitions_[instruction.result.id] = nullptr;
    }
    names_.resize(outer_names);
  }

 private:
  void expect(bool condition, const char* problem) const {
    PLAIT_CHECK(condition, problem, " in\n", to_text(kernel_));
  }

  void declare(const Dim& variable) {
    expect(variable.atom() != nullptr && variable.atom()->kind == Atom::Kind::kIndex,
           "not a variable");
    expect(std::ranges::count(names_, variable.atom()->name) == 0, "a variable is shadowed");
    names_.push_back(variable.atom()->name);
  }

  void use(const Dim& dim) const {
    for (const Dim& symbol : dim.symbols()) {
      expect(std::ranges::count(names_, symbol.atom()->name) == 1, "a variable is out of scope");
    }
  }

  void use(Register value, bool local) const {
    const Instruction* definition = value.defined() ? definitions_.at(value.id) : nullptr;
    expect(definition != nullptr && same_type(definition->result, value),
           "a register is out of scope");
    expect((definition->opcode == Opcode::kLocal) == local, "a local and a value are confused");
  }

  void check_scalar(const Instruction& instruction) const {
    const ScalarOp op = instruction.op;
    const Register result = instruction.result;
    const std::vector<Register>& operands = instruction.operands;
    expect(operands.size() == arity(op), "an operation has the wrong number of operands");
    for (const Register& operand : operands) expect(operand.lanes == result.lanes, "lanes differ");
    const DType dtype = operands.back().dtype;
    if (op == ScalarOp::kCast) return;
    if (op == ScalarOp::kBitcast)
      return expect(dtype.bits() == result.dtype.bits(), "widths differ");
    expect(dtype == dtype.arithmetic(), "arithmetic on a 16-bit float");
    expect(result.dtype == (is_comparison(op) ? DType::kBool : dtype),
           "a result has the wrong dtype");
    for (size_t i = 0; i < operands.size(); ++i) {
      const bool condition = op == ScalarOp::kSelect && i == 0;
      expect(operands[i].dtype == (condition ? DType::kBool : dtype), "dtypes differ");
    }
  }

  void check_access(const Instruction& instruction, Register value, bool writes) const {
    const Buffer& buffer = kernel_.buffers.at(instruction.buffer);
    expect(buffer.dtype == value.dtype, "an access has the wrong dtype");
    expect(!writes || buffer.role != Buffer::Role::kInput, "an input is written");
    expect(
        !instruction.mask.defined() || same_type(instruction.mask, {0, DType::kBool, value.lanes}),
        "a mask has the wrong type");
    expect(!instruction.upper_half || (value.lanes % 2 == 0 && !instruction.mask.defined()),
           "an access cannot have halves");
  }

  void check(const Instruction& instruction) {
    const auto expect_operand = [&](size_t i, DType dtype, int lanes) {
      expect(same_type(instruction.operands.at(i), {0, dtype, lanes}),
             "an operand has the wrong type");
    };
    const Register result = instruction.result;
    switch (instruction.opcode) {
      case Opcode::kScalar:
        return check_scalar(instruction);
      case Opcode::kBind:
        expect_operand(0, DType::kInt64, 1);
        return declare(instruction.variable);
      case Opcode::kGather:
        expect_operand(0, DType::kInt64, result.lanes);
        [[fallthrough]];
      case Opcode::kLoad:
        return check_access(instruction, result, false);
      case Opcode::kScatter:
        expect_operand(1, DType::kInt64, instruction.operands.at(0).lanes);
        [[fallthrough]];
      case Opcode::kStore:
        return check_access(instruction, instruction.operands.at(0), true);
      case Opcode::kLocal:
      case Opcode::kRead:
        return expect_operand(0, result.dtype, result.lanes);
      case Opcode::kAssign:
      case Opcode::kAccumulate:
        return expect_operand(1, instruction.operands.at(0).dtype,
                              instruction.operands.at(0).lanes);
      case Opcode::kFor:
        expect(instruction.step > 0, "a loop does not advance");
        declare(instruction.variable);
        check(instruction.body);
        return names_.pop_back();
      case Opcode::kIf:
        expect_operand(0, DType::kBool, 1);
        return check(instruction.body);
      case Opcode::kFault:
        expect_operand(0, DType::kBool, 1);
        expect_operand(1, DType::kInt64, 1);
        return expect_operand(2, DType::kInt64, 1);
      case Opcode::kPrefetch:
        return expect(
            std::cmp_less(instruction.buffer, kernel_.buffers.size()) && instruction.buffer >= 0,
            "there is no such buffer");
      case Opcode::kSplat:
        return expect_operand(0, result.dtype, 1);
      case Opcode::kReduceLanes:
        return expect(result.lanes == 1 && result.dtype == instruction.operands.at(0).dtype,
                      "a reduction has the wrong type");
      default:
        return;
    }
  }

  const Kernel& kernel_;
  std::vector<const Instruction*> definitions_;  // Of the registers in scope.
  std::vector<std::string> names_;               // Of the sizes and variables in scope.
};

}  // namespace

void verify(const Kernel& kernel) { Verifier(kernel).check(kernel.body); }

}  // namespace plait::loops
