#include "plait/graph/loops/kernel.h"

#include <array>
#include <bit>
#include <cmath>
#include <ostream>
#include <sstream>

#include "plait/core/error.h"
#include "plait/core/strings.h"

namespace plait::loops {
namespace {

constexpr std::array kScalarOpNames = {
    "cast",        "bitcast", "neg",       "abs",  "not",        "floor",  "ceil",
    "trunc",       "round",   "sqrt",      "exp",  "expm1",      "log",    "log1p",
    "log2",        "log10",   "sin",       "cos",  "tan",        "asin",   "acos",
    "atan",        "sinh",    "cosh",      "tanh", "asinh",      "acosh",  "atanh",
    "erf",         "add",     "sub",       "mul",  "div",        "fmod",   "pow",
    "atan2",       "max",     "min",       "and",  "or",         "xor",    "shift_left",
    "shift_right", "equal",   "not_equal", "less", "less_equal", "select", "mul_add"};
static_assert(kScalarOpNames.size() == static_cast<size_t>(ScalarOp::kMulAdd) + 1);

constexpr std::array kOpcodeNames = {"constant",
                                     "index",
                                     "",
                                     "bind",
                                     "load",
                                     "store",
                                     "local",
                                     "read",
                                     "assign",
                                     "accumulate",
                                     "for",
                                     "if",
                                     "fault",
                                     "within",
                                     "atomic",
                                     "while",
                                     "call",
                                     "report",
                                     "splat",
                                     "lane_ids",
                                     "gather",
                                     "scatter",
                                     "reduce_lanes",
                                     "prefetch",
                                     "interleave",
                                     "every_nth",
                                     "barrier",
                                     "reduce_group",
                                     "reduce_subgroup",
                                     "lead",
                                     "return"};
static_assert(kOpcodeNames.size() == static_cast<size_t>(Opcode::kReturn) + 1);

constexpr std::array kRoleNames = {"input",   "output", "scratch", "shared",
                                   "private", "group",  "fault",   "mailbox"};
constexpr std::array kMatrixNames = {"", " left", " right", " sum"};
constexpr std::array kReportNames = {"always", "once", "fatal"};

// Registers are numbered as they appear, so that the text does not depend on how it was built.
class Printer {
 public:
  explicit Printer(const Kernel& kernel) : numbers_(kernel.register_count, -1) {
    out_ << "kernel(" << kernel.size_count << " sizes";
    for (size_t i = 0; i < kernel.buffers.size(); ++i) {
      const Buffer& buffer = kernel.buffers[i];
      out_ << ", " << kRoleNames[static_cast<size_t>(buffer.role)] << " b" << i << ": "
           << buffer.dtype.short_name() << '[' << buffer.elements << ']';
      if (buffer.view_of >= 0) out_ << " on b" << buffer.view_of;
    }
    out_ << ')';
    if (!kernel.task.is_static())
      out_ << " for task " << declaration(kernel.task) << " of " << kernel.tasks;
    if (const auto& group = kernel.workgroup) {
      out_ << ", in threads " << group->thread << " < " << group->threads;
      for (const Dim& other : {group->subgroup, group->subgroups, group->lane, group->tag}) {
        if (other != 0) out_ << ", " << other;
      }
    }
    if (!kernel.span_end.is_static()) out_ << " up to " << kernel.span_end;
    if (kernel.last_task_waits) out_ << ", the last after the others";
    if (kernel.measured >= 0) out_ << ", measuring into b" << kernel.measured;
    for (const Merge& merge : kernel.merges) {
      out_ << ", merging b" << merge.buffer << " by " << name_of(merge.op);
      if (merge.contended != 0) out_ << " unless " << merge.contended;
    }
    if (kernel.tiled) out_ << ", tiled";
    if (kernel.uneven) out_ << ", uneven";
    if (kernel.handwritten) out_ << ", handwritten";
    print(kernel.body, "");
    out_ << '\n';
    for (size_t i = 0; i < kernel.functions.size(); ++i) print(kernel.functions[i], i);
    for (const Method& method : kernel.methods) print(method);
  }

  std::string text() const { return out_.str(); }

 private:
  static std::string declaration(const Dim& variable) {
    return cat(variable, " < ", variable.atom()->left);
  }

  std::string name(Register value) {
    int& number = numbers_[value.id];
    if (number < 0) number = count_++;
    return "%" + std::to_string(number);
  }

  void declare(Register value) {
    out_ << name(value) << ": " << value.dtype.short_name();
    if (value.lanes > 1) out_ << 'x' << value.lanes;
    out_ << kMatrixNames[static_cast<size_t>(value.matrix)];
  }

  void print(const Method& method) {
    out_ << "method " << quote(method.name) << " if [" << join(method.conditions)
         << "] with temporaries [" << join(method.temporaries) << "]\n";
    for (const Dispatch& dispatch : method.dispatches) {
      out_ << "dispatch on [" << join(dispatch.buffers) << "] at [" << join(dispatch.sizes) << "] "
           << to_text(*dispatch.kernel);
    }
  }

  void print(const Function& function, size_t position) {
    out_ << "function f" << position << '(';
    for (const Register& parameter : function.parameters) {
      if (&parameter != function.parameters.data()) out_ << ", ";
      declare(parameter);
    }
    out_ << ')';
    print(function.body, "");
    if (!function.results.empty()) out_ << " gives";
    for (const Register& result : function.results) out_ << ' ' << name(result);
    out_ << '\n';
  }

  void print(const Block& block, const std::string& indent) {
    out_ << " {\n";
    for (const Instruction& instruction : block) {
      out_ << indent << "  ";
      print(instruction, indent + "  ");
      out_ << '\n';
    }
    out_ << indent << '}';
  }

  void print(const Instruction& instruction, const std::string& indent) {
    const Opcode opcode = instruction.opcode;
    if (instruction.result.defined()) {
      declare(instruction.result);
      out_ << " = ";
    }
    out_ << (instruction.in_words ? "in_words " : "") << (instruction.compact ? "compact " : "")
         << (instruction.exclusive ? "exclusive " : "") << (instruction.relaxed ? "relaxed " : "")
         << (instruction.parallel ? "parallel " : "") << (instruction.streaming ? "streaming " : "")
         << (instruction.around_lanes ? "around_lanes " : "")
         << kOpcodeNames[static_cast<size_t>(opcode)];
    if (opcode == Opcode::kAccumulate || opcode == Opcode::kReduceLanes ||
        opcode == Opcode::kReduceGroup || opcode == Opcode::kReduceSubgroup ||
        opcode == Opcode::kAtomic)
      out_ << ' ' << name_of(instruction.op);
    if (opcode == Opcode::kScalar) out_ << name_of(instruction.op);
    if (opcode == Opcode::kConstant) {
      const auto value = instruction.constant.as<double>();
      out_ << ' ' << instruction.constant;
      if (std::isnan(value)) out_ << '(' << std::bit_cast<uint64_t>(value) << ')';
    }
    if (opcode == Opcode::kIndex) out_ << ' ' << instruction.index;
    if (opcode == Opcode::kWithin) out_ << ' ' << instruction.index << " < " << instruction.end;
    if (opcode == Opcode::kEveryNth)
      out_ << " from " << instruction.begin << " step " << instruction.step;
    if (instruction.buffer >= 0) out_ << " b" << instruction.buffer;
    if (opcode == Opcode::kLoad || opcode == Opcode::kStore || opcode == Opcode::kAtomic ||
        opcode == Opcode::kPrefetch)
      out_ << '[' << instruction.index << ']';
    if (instruction.buffer >= 0 && instruction.step != 1) out_ << " by " << instruction.step;
    if (instruction.upper_half) out_ << " and [" << *instruction.upper_half << ']';
    if (opcode == Opcode::kBind || opcode == Opcode::kFor)
      out_ << ' ' << declaration(instruction.variable);
    if (opcode == Opcode::kFor) {
      out_ << " from " << instruction.begin << " to " << instruction.end;
      if (instruction.step != 1) out_ << " step " << instruction.step;
      if (instruction.typical) out_ << " about " << *instruction.typical;
      if (!instruction.operands.empty()) out_ << " while";
    }
    if (opcode == Opcode::kCall) out_ << " f" << instruction.function;
    if (opcode == Opcode::kReport)
      out_ << ' ' << kReportNames[static_cast<size_t>(instruction.report)];
    if (opcode == Opcode::kFault || opcode == Opcode::kCall || opcode == Opcode::kReport)
      out_ << " at " << instruction.site;
    for (const Register& operand : instruction.operands) out_ << ' ' << name(operand);
    if (instruction.mask.defined()) out_ << " where " << name(instruction.mask);
    if (has_body(opcode)) print(instruction.body, indent);
  }

  std::ostringstream out_;
  std::vector<int> numbers_;
  int count_ = 0;
};

}  // namespace

std::string_view name_of(ScalarOp op) { return kScalarOpNames[static_cast<size_t>(op)]; }

void walk(const Block& block, const std::function<void(const Instruction&)>& visit) {
  for (const Instruction& instruction : block) {
    visit(instruction);
    walk(instruction.body, visit);
  }
}

void walk(Block& block, const std::function<void(Instruction&)>& visit) {
  for (Instruction& instruction : block) {
    visit(instruction);
    walk(instruction.body, visit);
  }
}

void walk(const Kernel& kernel, const std::function<void(const Instruction&)>& visit) {
  walk(kernel.body, visit);
  for (const Function& function : kernel.functions) walk(function.body, visit);
}

void walk(Kernel& kernel, const std::function<void(Instruction&)>& visit) {
  walk(kernel.body, visit);
  for (Function& function : kernel.functions) walk(function.body, visit);
}

Scalar identity_of(ScalarOp op, DType dtype) {
  switch (op) {
    case ScalarOp::kAdd:
    case ScalarOp::kOr:
    case ScalarOp::kXor:
      return Scalar(0).cast(dtype);
    case ScalarOp::kMul:
      return Scalar(1).cast(dtype);
    case ScalarOp::kAnd:
      return Scalar(-1).cast(dtype);
    case ScalarOp::kMax:
      return Scalar::lowest(dtype);
    default:
      PLAIT_CHECK(op == ScalarOp::kMin, name_of(op));
      return Scalar::highest(dtype);
  }
}

std::string to_text(const Kernel& kernel) { return Printer(kernel).text(); }

}  // namespace plait::loops
