#include "plait/devices/reference/interpreter.h"

#include <algorithm>
#include <atomic>
#include <map>
#include <optional>
#include <set>
#include <string>
#include <utility>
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

// A function, with all that each call of it has its own of.
struct Routine {
  const loops::Function* function;
  std::vector<Statement> body;
  std::set<int> registers, buffers;
  std::set<size_t> slots;
};

class Program final : public CompiledKernel {
 public:
  explicit Program(const loops::Kernel& kernel) : kernel_(kernel) {
    for (int i = 0; i < kernel.size_count; ++i) slot_of(*size_symbol(i).atom());
    body_ = translate(kernel_.body);
    for (const loops::Function& function : kernel_.functions)
      routines_.push_back(translate(function));
    if (!kernel.task.is_static()) task_slot_ = slot_of(*kernel.task.atom());
  }

  std::unique_ptr<PreparedKernel> prepare(std::span<const int64_t> sizes,
                                          int threads) const override;

  const loops::Kernel& kernel() const { return kernel_; }
  const std::vector<Statement>& body() const { return body_; }
  const Routine& routine(int function) const { return routines_[function]; }
  std::optional<size_t> task_slot() const { return task_slot_; }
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
                  "vectors are not interpreted");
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

  Routine translate(const loops::Function& function) {
    Routine routine{.function = &function, .body = translate(function.body)};
    for (const loops::Register& parameter : function.parameters)
      routine.registers.insert(parameter.id);
    loops::walk(function.body, [&](const Instruction& instruction) {
      if (instruction.result.defined()) routine.registers.insert(instruction.result.id);
      if (const Atom* variable = instruction.variable.atom())
        routine.slots.insert(slot_of(*variable));
      if (instruction.buffer >= 0 &&
          kernel_.buffers[instruction.buffer].role == Buffer::Role::kPrivate)
        routine.buffers.insert(instruction.buffer);
    });
    return routine;
  }

  loops::Kernel kernel_;
  std::map<std::string, size_t> slots_;  // The sizes come first.
  std::vector<Statement> body_;
  std::vector<Routine> routines_;
  std::optional<size_t> task_slot_;
};

struct Memory {
  std::byte* data;
  int64_t elements;
};

// What memory holds before it is written: NaN or -1, which is likely to show if it is used.
constexpr std::byte kPoison{0xff};
// Of all the calls in progress.
constexpr size_t kStackBytes = size_t{64} << 20;
// In turns and calls.
constexpr int kPollInterval = 1024;

// The state of one launch. It keeps its own stack, so a kernel's recursion takes none of the
// host's.
class Machine {
 public:
  Machine(const Program& program, std::vector<Memory> buffers, std::vector<int64_t> variables,
          const PlaitLaunch& launch)
      : program_(program),
        kernel_(program.kernel()),
        buffers_(std::move(buffers)),
        variables_(std::move(variables)),
        registers_(kernel_.register_count),
        fault_(launch.fault),
        signals_(launch.signals) {}

  void run_task(int64_t task) {
    if (const std::optional<size_t> slot = program_.task_slot()) variables_[*slot] = task;
    enter(nullptr, program_.body());
    while (!frames_.empty() && !stopped_) {
      Frame& frame = frames_.back();
      if (frame.next != frame.end) {
        execute(*frame.next++);
      } else {
        finish_block();
      }
    }
  }

 private:
  // A block that is running.
  struct Frame {
    const Statement* owner;  // A loop, a branch or a call. Null for the kernel's body.
    const Statement *next, *end;
    int64_t value = 0, turns_left = 0;  // Of a counted loop.
  };

  // What a call has displaced.
  struct Activation {
    std::vector<Bits> words;
    std::vector<std::byte*> outer_buffers;
    std::vector<std::vector<std::byte>> own_buffers;
    size_t bytes = sizeof(Activation);
  };

  int64_t evaluate(const Expression::Factor& factor) const {
    if (factor.operands.empty()) return variables_[factor.slot];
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

  bool is_masked_off(const Instruction& instruction) const {
    return instruction.mask.defined() && registers_[instruction.mask.id] == 0;
  }

  void access(const Statement& statement) {
    const Instruction& instruction = *statement.instruction;
    const loops::Register result = instruction.result;
    if (is_masked_off(instruction)) {
      // The value is unspecified.
      if (result.defined()) registers_[result.id] = ~Bits{0} >> (64 - result.dtype.bits());
      return;
    }
    const bool loads = instruction.opcode == Opcode::kLoad;
    const auto [data, elements] = buffers_[instruction.buffer];
    const int64_t index = evaluate(statement.index);
    if (index < 0 || index >= elements) {
      fail(ErrorKind::kInternal, "a kernel ", loads ? "loads" : "stores", " element ", index, " (",
           instruction.index, ") of buffer ", instruction.buffer, ", which has ", elements, ":\n",
           loops::to_text(kernel_));
    }
    const DType dtype = loads ? result.dtype : instruction.operands[0].dtype;
    if (result.defined()) registers_[result.id] = load(dtype, data, index);
    if (loads) return;
    Bits value = registers_[instruction.operands[0].id];
    if (is_exchange(instruction)) {
      if (registers_[result.id] != registers_[instruction.operands[1].id]) return;
    } else if (instruction.opcode == Opcode::kAtomic) {
      value = apply(instruction.op, dtype, dtype, load(dtype, data, index), value);
    }
    store(dtype, data, index, value);
  }

  void notice_stop() {
    stopped_ = stopped_ || (signals_ != nullptr && std::atomic_ref(signals_->stopped).load() != 0);
  }

  void poll_now_and_then() {
    if (!kernel_.handwritten || signals_ == nullptr || --until_poll_ > 0) return;
    until_poll_ = kPollInterval;
    signals_->poll(signals_);
    notice_stop();
  }

  void signal(int site, const std::vector<Bits>& words, loops::Report kind) {
    stopped_ = stopped_ || kind == loops::Report::kFatal;
    if (signals_ == nullptr) return;
    if (kind == loops::Report::kOnce && std::atomic_ref(signals_->warned).load() != 0) return;
    signals_->report(signals_, site, words.data(), words.size());
    notice_stop();
  }

  std::vector<Bits> values_of(const std::vector<loops::Register>& registers) const {
    std::vector<Bits> values;
    values.reserve(registers.size());
    for (const loops::Register& value : registers) values.push_back(registers_[value.id]);
    return values;
  }

  void enter(const Statement* owner, const std::vector<Statement>& block) {
    frames_.push_back({owner, block.data(), block.data() + block.size()});
  }

  // Starts the next turn of the innermost frame's loop, or else leaves it.
  void next_turn() {
    Frame& frame = frames_.back();
    const Instruction& loop = *frame.owner->instruction;
    const bool counted = loop.opcode == Opcode::kFor;
    if ((!loop.operands.empty() && registers_[loop.operands[0].id] == 0) ||
        (counted && frame.turns_left-- == 0))
      return frames_.pop_back();
    if (counted) {
      variables_[frame.owner->slot] = frame.value;
      if (frame.turns_left > 0) frame.value += loop.parallel ? -loop.step : loop.step;
    }
    frame.next = frame.owner->body.data();
    poll_now_and_then();
  }

  void start_loop(const Statement& statement) {
    const Instruction& loop = *statement.instruction;
    const int64_t begin = evaluate(statement.begin);
    const int64_t end = evaluate(statement.end);
    enter(&statement, statement.body);
    if (begin < end) {
      Frame& frame = frames_.back();
      frame.turns_left = (end - begin - 1) / loop.step + 1;
      frame.value = loop.parallel ? begin + (frame.turns_left - 1) * loop.step : begin;
    }
    next_turn();
  }

  void call(const Statement& statement) {
    const Instruction& instruction = *statement.instruction;
    if (stack_bytes_ > kStackBytes) return signal(instruction.site, {}, loops::Report::kFatal);
    const Routine& routine = program_.routine(instruction.function);
    Activation& saved = activations_.emplace_back();
    saved.words.reserve(routine.registers.size() + routine.slots.size());
    for (const int id : routine.registers) saved.words.push_back(registers_[id]);
    for (const size_t slot : routine.slots) saved.words.push_back(variables_[slot]);
    for (const int buffer : routine.buffers) {
      const size_t bytes = buffers_[buffer].elements * kernel_.buffers[buffer].dtype.bytes();
      std::byte* own = saved.own_buffers.emplace_back(bytes, kPoison).data();
      saved.outer_buffers.push_back(std::exchange(buffers_[buffer].data, own));
      saved.bytes += bytes;
    }
    saved.bytes += saved.words.size() * sizeof(Bits);
    stack_bytes_ += saved.bytes;

    const std::vector<Bits> arguments = values_of(instruction.operands);
    const std::vector<loops::Register>& parameters = routine.function->parameters;
    for (size_t i = 0; i < parameters.size(); ++i) registers_[parameters[i].id] = arguments[i];
    enter(&statement, routine.body);
    poll_now_and_then();
  }

  void return_to(const Instruction& call) {
    const Routine& routine = program_.routine(call.function);
    const std::vector<Bits> results = values_of(routine.function->results);
    const Activation& saved = activations_.back();
    auto word = saved.words.begin();
    for (const int id : routine.registers) registers_[id] = *word++;
    for (const size_t slot : routine.slots) variables_[slot] = static_cast<int64_t>(*word++);
    auto outer = saved.outer_buffers.begin();
    for (const int buffer : routine.buffers) buffers_[buffer].data = *outer++;
    stack_bytes_ -= saved.bytes;
    activations_.pop_back();

    const size_t first = routine.function->parameters.size();
    for (size_t i = 0; i < results.size(); ++i)
      registers_[call.operands[first + i].id] = results[i];
  }

  void finish_block() {
    const Statement* owner = frames_.back().owner;
    const Opcode opcode = owner != nullptr ? owner->instruction->opcode : Opcode::kIf;
    if (opcode == Opcode::kFor || opcode == Opcode::kWhile) return next_turn();
    if (opcode == Opcode::kCall) return_to(*owner->instruction);
    frames_.pop_back();
  }

  void execute(const Statement& statement) {
    const Instruction& instruction = *statement.instruction;
    const auto& operands = instruction.operands;
    const auto operand = [&](size_t k) {
      return k < operands.size() ? registers_[operands[k].id] : 0;
    };
    const auto integer = [&](size_t k) { return static_cast<int64_t>(operand(k)); };
    const int result = instruction.result.id;
    switch (instruction.opcode) {
      case Opcode::kConstant:
        registers_[result] = statement.constant;
        break;
      case Opcode::kIndex:
        registers_[result] = evaluate(statement.index);
        break;
      case Opcode::kWithin: {
        const int64_t index = evaluate(statement.index);
        registers_[result] = index >= 0 && index < evaluate(statement.end) ? 1 : 0;
        break;
      }
      case Opcode::kScalar:
        registers_[result] = apply(instruction.op, operands.back().dtype, instruction.result.dtype,
                                   operand(0), operand(1), operand(2));
        break;
      case Opcode::kBind:
        variables_[statement.slot] = integer(0);
        break;
      case Opcode::kLoad:
      case Opcode::kStore:
      case Opcode::kAtomic:
        return access(statement);
      case Opcode::kLocal:
      case Opcode::kRead:
        registers_[result] = operand(0);
        break;
      case Opcode::kAssign:
        registers_[operands[0].id] = operand(1);
        break;
      case Opcode::kAccumulate:
        registers_[operands[0].id] =
            apply(instruction.op, operands[0].dtype, operands[0].dtype, operand(0), operand(1));
        break;
      case Opcode::kFor:
      case Opcode::kWhile:
        return start_loop(statement);
      case Opcode::kIf:
        if (operand(0) != 0) enter(&statement, statement.body);
        break;
      case Opcode::kCall:
        return call(statement);
      case Opcode::kReport:
        if (!is_masked_off(instruction))
          signal(instruction.site, values_of(operands), instruction.report);
        break;
      default:
        PLAIT_CHECK(instruction.opcode == Opcode::kFault);
        if (operand(0) != 0) record_fault(fault_, instruction.site, integer(1), integer(2));
    }
  }

  const Program& program_;
  const loops::Kernel& kernel_;
  std::vector<Memory> buffers_;
  std::vector<int64_t> variables_;
  std::vector<Bits> registers_;  // A local is a register that changes.
  std::vector<Frame> frames_;
  std::vector<Activation> activations_;
  size_t stack_bytes_ = 0;
  int64_t* fault_;
  PlaitSignals* signals_;
  int until_poll_ = kPollInterval;
  bool stopped_ = false;
};

class PreparedProgram final : public PreparedKernel {
 public:
  PreparedProgram(const Program& program, std::span<const int64_t> sizes)
      : program_(program), variables_(sizes.begin(), sizes.end()) {
    PLAIT_CHECK(std::ssize(sizes) == program.kernel().size_count);
    variables_.resize(program.slot_count());
    const Sizes named = region_sizes(sizes);
    tasks_ = program.kernel().tasks.evaluate(named);
    for (const Buffer& buffer : program.kernel().buffers) {
      elements_.push_back(buffer.elements.evaluate(named));
      if (buffer.role == Buffer::Role::kInput || buffer.role == Buffer::Role::kOutput) continue;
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
    std::vector<Memory> buffers;
    for (size_t i = 0; i < elements_.size(); ++i) {
      std::byte* data = i < launch.buffer_count ? address_of(launch.buffers[i])
                                                : address_of(launch.workspace) +
                                                      scratch_offsets_[i - launch.buffer_count];
      if (kernel.buffers[i].role == Buffer::Role::kPrivate)
        std::fill_n(data, elements_[i] * kernel.buffers[i].dtype.bytes(), kPoison);
      buffers.push_back({data, elements_[i]});
    }
    Machine machine(program_, std::move(buffers), variables_, launch);
    const int64_t together = tasks_ - (kernel.last_task_waits ? 1 : 0);
    for (int64_t task = together - 1; task >= 0; --task) machine.run_task(task);
    if (together < tasks_) machine.run_task(together);
  }

 private:
  const Program& program_;
  std::vector<int64_t> variables_, elements_;
  int64_t tasks_ = 1;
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
  PLAIT_CHECK(kernel.span_end.is_static(), "spans are not interpreted");
  return std::make_unique<Program>(kernel);
}

}  // namespace plait::reference
