#include <algorithm>
#include <string>
#include <utility>
#include <vector>

#include "plait/core/error.h"
#include "plait/graph/loops/kernel.h"
#include "plait/graph/region.h"

namespace plait::loops {
namespace {

bool same_type(Register a, Register b) {
  return a.dtype == b.dtype && a.lanes == b.lanes && a.matrix == b.matrix;
}

class Verifier {
 public:
  explicit Verifier(const Kernel& kernel)
      : kernel_(kernel), definitions_(kernel.register_count), owners_(kernel.buffers.size()) {
    for (int i = 0; i < kernel.size_count; ++i) names_.push_back(size_symbol(i).to_string());
    for (const Buffer& buffer : kernel.buffers) use(buffer.elements);
    use(kernel.tasks);
    use(kernel.work);
    for (const Merge& merge : kernel.merges) {
      expect(buffer_at(merge.buffer).role == Buffer::Role::kOutput, "only outputs are merged");
      use(merge.updates);
      use(merge.contended);
    }
    if (kernel.grid) {
      for (const Grid::Axis& axis : kernel.grid->axes) {
        for (const Dim& dim : {axis.cells, axis.parts, axis.most_in_part, axis.overhead}) use(dim);
      }
    }
    expect(kernel.measured < 0 || buffer_at(kernel.measured).role == Buffer::Role::kShared,
           "sizes are measured into a shared buffer");
  }

  void run() {
    for (const Function& function : kernel_.functions) check(function);
    owner_ = &kernel_.body;
    if (!kernel_.task.is_static()) declare(kernel_.task);
    if (!kernel_.span_end.is_static()) declare(kernel_.span_end);
    if (const auto& group = kernel_.workgroup) {
      for (const Dim& variable :
           {group->thread, group->subgroup, group->subgroups, group->lane, group->tag}) {
        if (!variable.is_static()) declare(variable);
      }
    }
    check(kernel_.body);
    for (const Method& method : kernel_.methods) check(method);
    expect(kernel_.methods.empty() || kernel_.methods.back().conditions.empty(),
           "at some sizes no method serves");
  }

 private:
  // Of a register in scope.
  struct Definition {
    Register value;
    bool is_local = false;
  };

  void define(Register value, bool is_local) {
    expect(!definitions_.at(value.id).value.defined(), "a register is assigned twice");
    definitions_[value.id] = {value, is_local};
  }

  bool is_local_operand(const Instruction& instruction, size_t position) const {
    switch (instruction.opcode) {
      case Opcode::kRead:
      case Opcode::kAssign:
      case Opcode::kAccumulate:
      case Opcode::kFor:
      case Opcode::kWhile:
        return position == 0;
      case Opcode::kCall:
        return position >= callee_of(instruction).parameters.size();
      default:
        return false;
    }
  }

  void check(const Function& function) {
    owner_ = &function.body;
    for (const Register& parameter : function.parameters) define(parameter, false);
    check(function.body, function.results);
    for (const Register& parameter : function.parameters) definitions_[parameter.id] = {};
  }

  void check(const Method& method) const {
    for (const Dim& condition : method.conditions) use(condition);
    for (const Dim& bytes : method.temporaries) use(bytes);
    const auto count = std::ssize(kernel_.buffers) + std::ssize(method.temporaries);
    for (const auto& [kernel, positions, sizes] : method.dispatches) {
      for (const Dim& size : sizes) use(size);
      expect(kernel->workgroup && std::ssize(sizes) == kernel->size_count &&
                 positions.size() == kernel->buffers.size(),
             "a dispatch does not fit its kernel");
      for (size_t i = 0; i < positions.size(); ++i) {
        const bool is_given = kernel->buffers[i].role <= Buffer::Role::kOutput;
        expect(positions[i] < count && is_given == (positions[i] >= 0), "a buffer has no place");
      }
      verify(*kernel);
    }
  }

  // The locals `results` are used at the end.
  void check(const Block& block, const std::vector<Register>& results = {}) {
    const size_t outer_names = names_.size();
    for (const Instruction& instruction : block) {
      for (size_t i = 0; i < instruction.operands.size(); ++i)
        use(instruction.operands[i], is_local_operand(instruction, i));
      expect(instruction.body.empty() || has_body(instruction.opcode), "a body is out of place");
      if (instruction.mask.defined()) use(instruction.mask, false);
      for (const Dim& dim : {instruction.index, instruction.begin, instruction.end}) use(dim);
      if (instruction.typical) use(*instruction.typical);
      if (instruction.upper_half) use(*instruction.upper_half);
      check(instruction);
      if (instruction.result.defined())
        define(instruction.result, instruction.opcode == Opcode::kLocal);
    }
    for (const Register& result : results) use(result, true);
    for (const Instruction& instruction : block) {
      if (instruction.result.defined()) definitions_[instruction.result.id] = {};
    }
    names_.resize(outer_names);
  }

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
    const Definition definition = value.defined() ? definitions_.at(value.id) : Definition();
    expect(definition.value.defined() && same_type(definition.value, value),
           "a register is out of scope");
    expect(definition.is_local == local, "a local and a value are confused");
  }

  const Buffer& buffer_at(int position) const {
    expect(position >= 0 && std::cmp_less(position, kernel_.buffers.size()),
           "there is no such buffer");
    return kernel_.buffers[position];
  }

  const Function& callee_of(const Instruction& call) const {
    expect(call.function >= 0 && std::cmp_less(call.function, kernel_.functions.size()),
           "there is no such function");
    return kernel_.functions[call.function];
  }

  void check_call(const Instruction& call) const {
    const Function& callee = callee_of(call);
    std::vector<Register> expected = callee.parameters;
    expected.insert(expected.end(), callee.results.begin(), callee.results.end());
    expect(std::ranges::equal(call.operands, expected, same_type),
           "a call does not fit its function");
  }

  void check_atomic(const Instruction& atomic) {
    const Register value = atomic.operands.at(0);
    const ScalarOp op = atomic.op;
    if (is_exchange(atomic)) {
      expect((value.dtype.is_integer() || value.dtype.is_packed()) && atomic.result.defined() &&
                 same_type(atomic.operands.at(1), value),
             "an exchange has the wrong type");
    } else {
      expect(is_combining(op) && !(is_bitwise(op) && value.dtype.is_float()),
             "an atomic has the wrong operation");
    }
    expect(value.lanes == 1 && (!atomic.result.defined() || same_type(atomic.result, value)),
           "an atomic has the wrong type");
    check_access(atomic, value, true);
  }

  void check_mask(const Instruction& instruction, int lanes) const {
    expect(!instruction.mask.defined() || same_type(instruction.mask, {0, DType::kBool, lanes}),
           "a mask has the wrong type");
  }

  void check_scalar(const Instruction& instruction) const {
    const ScalarOp op = instruction.op;
    const Register result = instruction.result;
    const std::vector<Register>& operands = instruction.operands;
    expect(operands.size() == arity(op), "an operation has the wrong number of operands");
    for (const Register& operand : operands) expect(operand.lanes == result.lanes, "lanes differ");
    const DType dtype = operands.back().dtype;
    if (op == ScalarOp::kCast) return;
    if (result.matrix != Matrix::kNone) {
      return expect(op == ScalarOp::kMulAdd && operands[0].matrix == Matrix::kLeft &&
                        operands[1].matrix == Matrix::kRight && same_type(operands[2], result),
                    "matrices are only multiplied and added");
    }
    if (op == ScalarOp::kBitcast) {
      // A GPU's kernels keep their packed dtypes after those have been given codes and words.
      return expect(dtype.bits() == result.dtype.bits() || dtype.code() == result.dtype.code(),
                    "widths differ");
    }
    expect(dtype == dtype.arithmetic(), "arithmetic on a dtype that is only stored");
    expect(result.dtype == (is_comparison(op) ? DType::kBool : dtype),
           "a result has the wrong dtype");
    for (size_t i = 0; i < operands.size(); ++i) {
      const bool condition = op == ScalarOp::kSelect && i == 0;
      expect(operands[i].dtype == (condition ? DType::kBool : dtype), "dtypes differ");
    }
  }

  void check_access(const Instruction& instruction, Register value, bool writes) {
    const Buffer& buffer = buffer_at(instruction.buffer);
    const bool is_word = buffer.dtype.shares_words() && value.dtype == DType::kUInt32;
    // An atomic cannot be bitcast, so it computes in its operand's dtype.
    expect(instruction.opcode == Opcode::kAtomic ? buffer.dtype.bytes() == value.dtype.bytes()
                                                 : buffer.dtype == value.dtype || is_word,
           "an access has the wrong dtype");
    if (buffer.role == Buffer::Role::kPrivate) {
      const Block* earlier = std::exchange(owners_[instruction.buffer], owner_);
      expect(buffer.elements.is_static(), "a private buffer has no static size");
      expect(earlier == nullptr || earlier == owner_, "two functions use one private buffer");
    }
    expect(!writes || buffer.role != Buffer::Role::kInput, "an input is written");
    check_mask(instruction, value.lanes);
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
      case Opcode::kReduceGroup:
      case Opcode::kReduceSubgroup:
        return expect(same_type(instruction.operands.at(0), result), "a result has the wrong type");
      case Opcode::kAssign:
      case Opcode::kAccumulate:
        return expect(same_type(instruction.operands.at(0), instruction.operands.at(1)),
                      "an operand has the wrong type");
      case Opcode::kFor:
        expect(instruction.step > 0, "a loop does not advance");
        if (!instruction.operands.empty()) expect_operand(0, DType::kBool, 1);
        declare(instruction.variable);
        check(instruction.body);
        return names_.pop_back();
      case Opcode::kWithin:
        return expect(same_type(result, {0, DType::kBool, 1}), "a result has the wrong dtype");
      case Opcode::kAtomic:
        return check_atomic(instruction);
      case Opcode::kCall:
        return check_call(instruction);
      case Opcode::kReport:
        for (const Register& word : instruction.operands)
          expect(word.dtype.bits() == 64 && word.lanes == 1, "a report takes words");
        return check_mask(instruction, 1);
      case Opcode::kInterleave:
        for (size_t i = 0; i < instruction.operands.size(); ++i)
          expect_operand(i, result.dtype, instruction.operands[0].lanes);
        return expect(
            result.lanes == instruction.operands.at(0).lanes * std::ssize(instruction.operands),
            "lanes differ");
      case Opcode::kEveryNth:
        return expect(
            result.dtype == instruction.operands.at(0).dtype && instruction.begin.is_static() &&
                instruction.begin >= 0 && instruction.begin < instruction.operands[0].lanes &&
                std::cmp_less(static_cast<uint64_t>(instruction.begin.value() +
                                                    (result.lanes - 1) * instruction.step),
                              instruction.operands[0].lanes),
            "there is no such lane");
      case Opcode::kWhile:
      case Opcode::kIf:
        expect_operand(0, DType::kBool, 1);
        return check(instruction.body);
      case Opcode::kFault:
        expect_operand(0, DType::kBool, 1);
        expect_operand(1, DType::kInt64, 1);
        return expect_operand(2, DType::kInt64, 1);
      case Opcode::kPrefetch:
        buffer_at(instruction.buffer);
        return;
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
  std::vector<Definition> definitions_;
  const Block* owner_ = nullptr;  // The body of the function or the kernel that is being checked.
  std::vector<const Block*> owners_;  // The one that uses each private buffer.
  std::vector<std::string> names_;    // Of the sizes and variables in scope.
};

}  // namespace

void verify(const Kernel& kernel) { Verifier(kernel).run(); }

}  // namespace plait::loops
