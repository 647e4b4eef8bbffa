#include "plait/devices/reference/interpreter.h"

#include <algorithm>
#include <map>
#include <string>
#include <vector>

#include "plait/devices/reference/arithmetic.h"
#include "plait/devices/reference/arrays.h"
#include "plait/graph/region.h"

namespace plait::reference {
namespace {

using loops::Buffer;
using loops::Instruction;
using loops::Opcode;

// A `Dim` whose symbols are numbered, because finding them by name would take most of the time.
struct Expression {
  struct Factor {
    Atom::Kind kind;
    size_t slot = 0;                   // Of a symbol.
    std::vector<Expression> operands;  // Of anything else.
  };
  struct Product {
    int64_t coefficient;
    std::vector<Factor> factors;
  };

  std::vector<Product> products;
};

struct Statement {
  const Instruction* instruction;
  Bits constant = 0;
  size_t slot = 0;  // Of the variable that it sets.
  Expression index, begin, end;
  std::vector<Statement> body;
};

class Program final : public CompiledKernel {
 public:
  explicit Program(const loops::Kernel& kernel) : kernel_(kernel) {
    for (int i = 0; i < kernel.size_count; ++i) slot_of(*size_symbol(i).atom());
    body_ = translate(kernel_.body);
  }

  std::unique_ptr<PreparedKernel> prepare(std::span<const int64_t> sizes,
                                          int threads) const override;

  const loops::Kernel& kernel() const { return kernel_; }
  const std::vector<Statement>& body() const { return body_; }
  size_t slot_count() const { return slots_.size(); }

 private:
  size_t slot_of(const Atom& symbol) {
    return slots_.emplace(symbol.name, slots_.size()).first->second;
  }

  Expression translate(const Dim& dim) {
    Expression result;
    for (const Term& term : dim.terms()) {
      Expression::Product product = {term.coefficient};
      for (const auto& atom : term.factors) {
        if (atom->is_symbol()) {
          product.factors.push_back({atom->kind, slot_of(*atom)});
        } else {
          product.factors.push_back(
              {atom->kind, 0, {translate(atom->left), translate(atom->right)}});
        }
      }
      result.products.push_back(std::move(product));
    }
    return result;
  }

  std::vector<Statement> translate(const loops::Block& block) {
    std::vector<Statement> result;
    for (const Instruction& instruction : block) {
      PLAIT_CHECK(instruction.opcode < Opcode::kSplat && instruction.result.lanes == 1,
                  "only portable loops are interpreted");
      const Atom* variable = instruction.variable.atom();
      result.push_back({.instruction = &instruction,
                        .constant = bits_of(instruction.constant, instruction.result.dtype),
                        .slot = variable != nullptr ? slot_of(*variable) : 0,
                        .index = translate(instruction.index),
                        .begin = translate(instruction.begin),
                        .end = translate(instruction.end),
                        .body = translate(instruction.body)});
    }
    return result;
  }

  loops::Kernel kernel_;
  std::map<std::string, size_t> slots_;  // The sizes come first.
  std::vector<Statement> body_;
};

struct Memory {
  std::byte* data;
  int64_t elements;
};

// The state of one launch.
struct Machine {
  int64_t evaluate(const Expression::Factor& factor) const {
    if (factor.operands.empty()) return variables[factor.slot];
    const int64_t a = evaluate(factor.operands[0]);
    const int64_t b = evaluate(factor.operands[1]);
    if (factor.kind == Atom::Kind::kMin) return std::min(a, b);
    if (factor.kind == Atom::Kind::kMax) return std::max(a, b);
    if (factor.kind == Atom::Kind::kBroadcast) return a == 1 ? b : a;
    if (b == 0) return 0;
    if (b == -1) return static_cast<int64_t>(-static_cast<uint64_t>(a));
    return a / b - (a % b != 0 && (a < 0) != (b < 0) ? 1 : 0);
  }

  // Wraps, as generated code does.
  int64_t evaluate(const Expression& expression) const {
    uint64_t sum = 0;
    for (const auto& [coefficient, factors] : expression.products) {
      uint64_t product = coefficient;
      for (const auto& factor : factors) product *= evaluate(factor);
      sum += product;
    }
    return static_cast<int64_t>(sum);
  }

  void access(const Statement& statement) {
    const Instruction& instruction = *statement.instruction;
    const bool loads = instruction.opcode == Opcode::kLoad;
    if (instruction.mask.defined() && registers[instruction.mask.id] == 0) {
      // The value is unspecified. This one is NaN or -1, which is likely to show if it is used.
      if (loads) {
        registers[instruction.result.id] = ~Bits{0} >> (64 - instruction.result.dtype.bits());
      }
      return;
    }
    const auto [data, elements] = buffers[instruction.buffer];
    const int64_t index = evaluate(statement.index);
    if (index < 0 || index >= elements) {
      fail(ErrorKind::kInternal, "a kernel ", loads ? "loads" : "stores", " element ", index, " (",
           instruction.index, ") of buffer ", instruction.buffer, ", which has ", elements, ":\n",
           loops::to_text(kernel));
    }
    const DType dtype = kernel.buffers[instruction.buffer].dtype;
    if (loads) {
      registers[instruction.result.id] = load(dtype, data, index);
    } else {
      store(dtype, data, index, registers[instruction.operands[0].id]);
    }
  }

  void loop(const Statement& statement) {
    const int64_t begin = evaluate(statement.begin);
    const int64_t end = evaluate(statement.end);
    const int64_t step = statement.instruction->step;
    const int64_t count = begin < end ? (end - begin - 1) / step + 1 : 0;
    for (int64_t i = 0; i < count; ++i) {
      const int64_t turn = statement.instruction->parallel ? count - 1 - i : i;
      variables[statement.slot] = begin + turn * step;
      run(statement.body);
    }
  }

  void run(const std::vector<Statement>& block) {
    for (const Statement& statement : block) {
      const Instruction& instruction = *statement.instruction;
      const auto& operands = instruction.operands;
      const auto operand = [&](size_t k) {
        return k < operands.size() ? registers[operands[k].id] : 0;
      };
      const auto integer = [&](size_t k) { return static_cast<int64_t>(operand(k)); };
      const int result = instruction.result.id;
      switch (instruction.opcode) {
        case Opcode::kConstant:
          registers[result] = statement.constant;
          break;
        case Opcode::kIndex:
          registers[result] = evaluate(statement.index);
          break;
        case Opcode::kScalar:
          registers[result] = apply(instruction.op, operands.back().dtype, instruction.result.dtype,
                                    operand(0), operand(1), operand(2));
          break;
        case Opcode::kBind:
          variables[statement.slot] = integer(0);
          break;
        case Opcode::kLoad:
        case Opcode::kStore:
          access(statement);
          break;
        case Opcode::kLocal:
        case Opcode::kRead:
          registers[result] = operand(0);
          break;
        case Opcode::kAssign:
          registers[operands[0].id] = operand(1);
          break;
        case Opcode::kAccumulate:
          registers[operands[0].id] =
              apply(instruction.op, operands[0].dtype, operands[0].dtype, operand(0), operand(1));
          break;
        case Opcode::kFor:
          loop(statement);
          break;
        case Opcode::kIf:
          if (operand(0) != 0) run(statement.body);
          break;
        default:
          PLAIT_CHECK(instruction.opcode == Opcode::kFault);
          if (operand(0) != 0) record_fault(fault, instruction.site, integer(1), integer(2));
      }
    }
  }

  const loops::Kernel& kernel;
  std::vector<Memory> buffers;
  std::vector<int64_t> variables;
  std::vector<Bits> registers;  // A local is a register that changes.
  int64_t* fault;
};

class PreparedProgram final : public PreparedKernel {
 public:
  PreparedProgram(const Program& program, std::span<const int64_t> sizes)
      : program_(program), variables_(sizes.begin(), sizes.end()) {
    PLAIT_CHECK(std::ssize(sizes) == program.kernel().size_count);
    variables_.resize(program.slot_count());
    const Sizes named = region_sizes(sizes);
    for (const Buffer& buffer : program.kernel().buffers) {
      elements_.push_back(buffer.elements.evaluate(named));
      if (buffer.role != Buffer::Role::kScratch) continue;
      scratch_offsets_.push_back(workspace_bytes_);
      const size_t bytes = (buffer.elements * buffer.dtype.bytes()).evaluate(named);
      if (__builtin_add_overflow(workspace_bytes_, (bytes / kAlignment + 1) * kAlignment,
                                 &workspace_bytes_)) {
        fail(ErrorKind::kMemory, "a kernel needs more scratch memory than can be addressed");
      }
    }
  }

  size_t workspace_bytes() const override { return workspace_bytes_; }

  void launch(const PlaitLaunch& launch) const override {
    PLAIT_CHECK(launch.buffer_count + scratch_offsets_.size() == elements_.size());
    const loops::Kernel& kernel = program_.kernel();
    Machine machine = {.kernel = kernel,
                       .variables = variables_,
                       .registers = std::vector<Bits>(kernel.register_count),
                       .fault = launch.fault};
    for (size_t i = 0; i < elements_.size(); ++i) {
      std::byte* data = i < launch.buffer_count ? address_of(launch.buffers[i])
                                                : address_of(launch.workspace) +
                                                      scratch_offsets_[i - launch.buffer_count];
      machine.buffers.push_back({data, elements_[i]});
    }
    machine.run(program_.body());
  }

 private:
  const Program& program_;
  std::vector<int64_t> variables_, elements_;
  std::vector<size_t> scratch_offsets_;
  size_t workspace_bytes_ = 0;
};

std::unique_ptr<PreparedKernel> Program::prepare(std::span<const int64_t> sizes,
                                                 int /*threads*/) const {
  return std::make_unique<PreparedProgram>(*this, sizes);
}

}  // namespace

std::unique_ptr<CompiledKernel> compile_loops(const loops::Kernel& kernel) {
  loops::verify(kernel);
  PLAIT_CHECK(kernel.tasks == 1, "only portable loops are interpreted");
  return std::make_unique<Program>(kernel);
}

}  // namespace plait::reference
