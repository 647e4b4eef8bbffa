// Writes a legal kernel's instructions, one to one.
#include <algorithm>
#include <map>
#include <utility>

#include "plait/codegen/gpu/dialect.h"
#include "plait/codegen/gpu/index_writer.h"
#include "plait/codegen/gpu/rewriting.h"
#include "plait/codegen/loop_facts.h"
#include "plait/core/error.h"
#include "plait/graph/region.h"

namespace plait::codegen::gpu {
namespace {

using loops::Instruction;
using loops::Matrix;
using loops::Opcode;
using loops::Register;
using loops::ScalarOp;
using Integer = IndexWriter::Integer;

class Writer {
 public:
  Writer(const loops::Kernel& kernel, const ShaderOptions& options, Dialect& dialect,
         Shader& shader)
      : kernel_(kernel),
        dialect_(dialect),
        loads_when_idle_(options.loads_when_idle),
        returns_(any_within(kernel.body,
                            [](const Instruction& one) {
                              return one.opcode == Opcode::kReturn &&
                                     one.report == loops::Report::kFatal;
                            })),
        may_be_idle_(returns_),
        indices_(kernel, options.sizes, dialect, shader, lines_),
        texts_(kernel.register_count),
        dims_(kernel.register_count) {}

  std::string run() {
    using Given = Dialect::Given;
    const loops::Workgroup& group = kernel_.workgroup.value();
    const bool wide = indices_.is_wide(kernel_.task);
    indices_.define(kernel_.task,
                    indices_.name(cat(indices_.as({Dialect::word(Shader::kFirstGroup), true}, wide),
                                      " + ", indices_.as({dialect_.given(Given::kGroup)}, wide)),
                                  wide));
    for (const auto& [variable, which] :
         {std::pair(group.thread, Given::kThread), std::pair(group.subgroup, Given::kSubgroup),
          std::pair(group.subgroups, Given::kSubgroups), std::pair(group.lane, Given::kLane)}) {
      if (!variable.is_static()) indices_.define(variable, {dialect_.given(which)});
    }
    indices_.define(group.tag, {Dialect::word(Shader::kTag), true});
    for (const Instruction& instruction : kernel_.body) write(instruction);
    return lines_.text();
  }

 private:
  std::string text(Register value) {
    const std::optional<Dim>& dim = dims_[value.id];
    return dim ? indices_.as(indices_.exact(*dim), true) : texts_[value.id];
  }
  std::vector<std::string> texts(const std::vector<Register>& values) {
    std::vector<std::string> all;
    all.reserve(values.size());
    for (const Register& value : values) all.push_back(text(value));
    return all;
  }

  // With no expression, the variable starts undefined.
  const std::string& declare(Register result, const std::string& expression = "") {
    std::string name = lines_.new_name('v');
    lines_.add(cat(dialect_.declaration(result), ' ', name, expression.empty() ? "" : " = ",
                   expression, ';'));
    return texts_[result.id] = std::move(name);
  }

  void write_body(const std::string& head, const Instruction& owner, const Integer& variable = {},
                  std::string_view tail = "") {
    const bool outer =
        std::exchange(may_be_idle_, returns_ || owner.opcode == Opcode::kWhile || !has_loop(owner));
    lines_.open(head);
    indices_.enter();
    indices_.define(owner.variable, variable);
    for (const Instruction& instruction : owner.body) write(instruction);
    indices_.leave();
    lines_.close(tail);
    may_be_idle_ = outer;
  }

  void write(const Instruction& instruction) {
    const Register result = instruction.result;
    const std::vector<Register>& operands = instruction.operands;
    if (result.defined()) dims_[result.id].reset();
    switch (instruction.opcode) {
      case Opcode::kConstant:
        return write_constant(result, instruction.constant);
      case Opcode::kIndex:
        dims_[result.id] = instruction.index;
        return;
      case Opcode::kLead:
        return void(declare(result, indices_.as({dialect_.lead(instruction.buffer)}, true)));
      case Opcode::kScalar:
        return write_scalar(instruction);
      case Opcode::kBind:
        return write_bind(instruction.variable, operands[0]);
      case Opcode::kWithin:
        return write_within(instruction);
      case Opcode::kLoad:
      case Opcode::kStore:
      case Opcode::kAtomic:
        return write_access(instruction);
      case Opcode::kLocal:
      case Opcode::kRead:
        return void(declare(result, text(operands[0])));
      case Opcode::kAssign:
        return lines_.add(cat(text(operands[0]), " = ", text(operands[1]), ';'));
      case Opcode::kFor:
        return write_for(instruction);
      case Opcode::kIf:
        return write_body(cat("if (", text(operands[0]), ')'), instruction);
      case Opcode::kWhile:
        return write_body(cat("while (", text(operands[0]), ')'), instruction);
      case Opcode::kInterleave:
        return void(declare(result, dialect_.vector(result.dtype, texts(operands))));
      case Opcode::kEveryNth:
        texts_[result.id] =
            Dialect::lane(text(operands[0]), static_cast<int>(instruction.begin.value()));
        return;
      case Opcode::kBarrier:
        return lines_.add(dialect_.barrier(instruction.relaxed));
      case Opcode::kReduceSubgroup:
        return void(declare(
            result, dialect_.reduce_subgroup(instruction.op, result.dtype, text(operands[0]))));
      default:
        PLAIT_CHECK(instruction.opcode == Opcode::kReturn, "an instruction is not legal");
        lines_.add("return;");
    }
  }

  void write_constant(Register result, const Scalar& value) {
    const DType dtype = result.dtype;
    if (result.matrix != Matrix::kNone)
      return void(
          declare(result, dialect_.matrix_of(result, dialect_.literal(value, DType::kFloat32))));
    uint16_t bits = 0;
    if (is_half(dtype)) value.store(dtype, &bits);
    texts_[result.id] =
        dialect_.literal(is_half(dtype) ? Scalar(bits) : value.cast(dtype), held_as(dtype));
  }

  void write_bind(const Dim& variable, Register value) {
    const bool wide = indices_.is_wide(variable);
    const std::optional<Dim>& dim = dims_[value.id];
    indices_.define(variable, dim ? indices_.write(*dim, wide && indices_.is_wide(*dim))
                                  : indices_.name(indices_.as({text(value), true}, wide), wide));
  }

  void write_within(const Instruction& test) {
    const Ranges& ranges = indices_.ranges();
    if (ranges.of(test.index).high < ranges.of(test.end).low)
      return void(declare(test.result, cat(indices_.exact(test.index).text, " >= 0")));
    const bool wide = indices_.is_wide(test.index) || indices_.is_wide(test.end);
    const std::string index = indices_.write(test.index, wide).text;
    const std::string end = indices_.write(max(test.end, 0), wide).text;
    const DType dtype = wide ? DType::kInt64 : DType::kInt32;
    declare(test.result, cat(dialect_.convert(index, dtype, dtype.code()), " < ",
                             dialect_.convert(end, dtype, dtype.code())));
  }

  void write_for(const Instruction& loop) {
    const bool wide =
        indices_.is_wide(loop.begin) || indices_.is_wide(loop.end) ||
        indices_.ranges().of(loop.end).high + static_cast<double>(loop.step) > INT32_MAX;
    const std::string begin = indices_.write(loop.begin, wide).text;
    const std::string end = indices_.write(loop.end, wide).text;
    const std::string counter = lines_.new_name('i');
    const std::string flag = loop.operands.empty() ? "" : text(loop.operands[0]) + " && ";
    const std::string start = cat(indices_.type(wide), ' ', counter, " = ", begin, ';');
    const std::string test = cat(flag, counter, " < ", end);
    const std::string step = cat(counter, " += ", indices_.write(loop.step, wide).text);
    if (!loads_when_idle_)
      return write_body(cat("for (", start, ' ', test, "; ", step, ')'), loop, {counter, wide});
    lines_.add(start);
    write_body(cat("if (", test, ") do"), loop, {counter, wide},
               cat(" while ((", step, ", ", test, "));"));
  }

  // The nearest to `place` that lies within its buffer.
  std::string confine(const Place& place) {
    const loops::Buffer& view = kernel_.buffers[place.buffer];
    const loops::Buffer& whole = kernel_.buffers[whole_of(kernel_, place.buffer)];
    // Narrow elements may start within a word, and so end in one more.
    const int lead = whole.dtype.bytes() < view.dtype.bytes() ? 4 - whole.dtype.bytes() : 0;
    const Dim last = max(whole.elements * whole.dtype.bytes() + lead - 1, 0) /
                     (view.dtype.bytes() * place.lanes);
    const bool wide = place.wide || indices_.is_wide(last);
    const DType dtype = wide ? DType::kInt64 : DType::kInt32;
    const auto as_unsigned = [&](const Integer& value) {
      return dialect_.convert(indices_.as(value, wide), dtype, dtype.code());
    };
    const std::string least = cat(dialect_.function(ScalarOp::kMin, dtype.code()), '(',
                                  as_unsigned({place.index, place.wide}), ", ",
                                  as_unsigned(indices_.write(last, wide)), ')');
    return indices_.as(indices_.name(dialect_.convert(least, dtype.code(), dtype), wide),
                       place.wide);
  }

  void write_access(const Instruction& access) {
    const Register value = is_write(access) ? access.operands[0] : access.result;
    // An element that is touched lies in its buffer. Half the range is left for where that starts.
    const Range elements = indices_.ranges().of(kernel_.buffers[access.buffer].elements);
    const Dim index = access.index / value.lanes;
    const bool wide = !elements.fits(31) && !indices_.ranges().of(index).fits(31);
    Place place{access.buffer, indices_.write(index, wide).text, wide, value.lanes};
    if (loads_when_idle_ && may_be_idle_ && access.opcode == Opcode::kLoad &&
        is_given(kernel_.buffers[access.buffer]))
      place.index = confine(place);
    if (value.matrix != Matrix::kNone) {
      const std::string matrix = is_write(access) ? text(value) : declare(value);
      lines_.add(dialect_.move_matrix(value, is_write(access), matrix, place, access.step));
    } else if (access.opcode == Opcode::kLoad) {
      declare(value, dialect_.load(place));
    } else if (access.opcode == Opcode::kStore) {
      // Unless it is relaxed, a store to the mailbox hands those before it to the host.
      if (kernel_.buffers[access.buffer].role == loops::Buffer::Role::kMailbox && !access.relaxed)
        lines_.add(dialect_.fence(Dialect::Scope::kHost));
      lines_.add(dialect_.store(place, text(value)));
    } else {
      const std::string result = access.result.defined() ? declare(access.result) : "";
      const bool orders = is_exchange(access) && !access.relaxed;
      if (orders) lines_.add(dialect_.fence(Dialect::Scope::kDevice));
      lines_.add(dialect_.atomic(result, access.op, place, texts(access.operands)));
      if (orders) lines_.add(dialect_.fence(Dialect::Scope::kDevice));
    }
  }

  // A cast, or a bitcast of under 32 bits, which is the same to a register.
  std::string convert(Register value, DType to) {
    const std::optional<Dim>& dim = dims_[value.id];
    const bool is_narrow = dim && ((to.is_integer() && to.bytes() <= 4) || !indices_.is_wide(*dim));
    std::string source = is_narrow ? indices_.write(*dim, false).text : text(value);
    const DType from = is_narrow ? DType::kInt32 : held_as(value.dtype);
    if (to.is_bool() && from != to) return cat(source, " != ", dialect_.literal(0, from));
    if (from != held_as(to)) source = dialect_.convert(source, from, held_as(to));
    if (to.is_bool() || to.bytes() >= 4 || from.is_bool()) return source;
    if (!to.is_signed())
      return cat(source, " & ", dialect_.literal(to.code_mask(), DType::kUInt32));
    const int spare = 32 - to.bits();
    const std::string raised =
        cat(dialect_.convert(source, DType::kInt32, DType::kUInt32), " << ", spare);
    return cat(dialect_.convert(raised, DType::kUInt32, DType::kInt32), " >> ", spare);
  }

  void write_cast(ScalarOp op, Register value, Register result) {
    if (value.dtype == result.dtype) {
      texts_[result.id] = texts_[value.id];
      dims_[result.id] = dims_[value.id];
    } else if (op == ScalarOp::kBitcast && result.dtype.bytes() >= 4) {
      declare(result, dialect_.reinterpret(text(value), value.dtype, result.dtype));
    } else if (op == ScalarOp::kCast && (value.dtype == DType::kFloat16 || is_half(result.dtype))) {
      declare(result, dialect_.convert(text(value), value.dtype, result.dtype));
    } else {
      declare(result, convert(value, result.dtype));
    }
  }

  void write_scalar(const Instruction& instruction) {
    const ScalarOp op = instruction.op;
    const Register result = instruction.result, first = instruction.operands[0];
    if (op <= ScalarOp::kBitcast) return write_cast(op, first, result);
    const std::vector<std::string> operands = texts(instruction.operands);
    std::string expression;
    if (result.matrix != Matrix::kNone) {
      expression = dialect_.multiply_matrices(first.dtype, operands);
    } else if (op == ScalarOp::kSelect) {
      expression = cat(operands[0], " ? ", operands[1], " : ", operands[2]);
    } else if (const char* sign = operator_for(op, first.dtype.is_bool())) {
      expression = operands.size() == 1 ? sign + operands[0] : join(operands, sign);
    } else {
      expression = cat(dialect_.function(op, first.dtype), '(', join(operands), ')');
    }
    declare(result, expression);
  }

  const loops::Kernel& kernel_;
  Dialect& dialect_;
  bool loads_when_idle_;
  bool returns_;      // On a failure, after which an index may be anything.
  bool may_be_idle_;  // Whether such a driver may come to the present block with no thread.
  SourceLines lines_;
  IndexWriter indices_;
  std::vector<std::string> texts_;  // By register: a name, or what binds as tightly.
  // Or else the index that it holds, which is written where it is used, in the width wanted there.
  std::vector<std::optional<Dim>> dims_;
};

}  // namespace

const char* operator_for(ScalarOp op, bool of_bools) {
  // clang-format off
  switch (op) {
    case ScalarOp::kNeg: return "-";
    case ScalarOp::kNot: return of_bools ? "!" : "~";
    case ScalarOp::kAdd: return " + ";
    case ScalarOp::kSub: return " - ";
    case ScalarOp::kMul: return " * ";
    case ScalarOp::kDiv: return " / ";
    case ScalarOp::kAnd: return of_bools ? " && " : " & ";
    case ScalarOp::kOr: return of_bools ? " || " : " | ";
    case ScalarOp::kXor: return of_bools ? " != " : " ^ ";
    case ScalarOp::kShiftLeft: return " << ";
    case ScalarOp::kShiftRight: return " >> ";
    case ScalarOp::kEqual: return " == ";
    case ScalarOp::kNotEqual: return " != ";
    case ScalarOp::kLess: return " < ";
    case ScalarOp::kLessEqual: return " <= ";
    default: return nullptr;
  }
  // clang-format on
}

std::vector<Binding> bindings_of(const loops::Kernel& legal) {
  using Role = loops::Buffer::Role;
  std::map<int, bool> written;  // By buffer.
  loops::walk(legal, [&](const Instruction& access) {
    if (access.buffer >= 0) written[whole_of(legal, access.buffer)] |= is_write(access);
  });
  std::vector<Dim> symbols;
  symbols.reserve(legal.size_count);
  for (int i = 0; i < legal.size_count; ++i) symbols.push_back(size_symbol(i));
  std::vector<Binding> bindings;
  for (const auto& [position, is_written] : written) {
    const loops::Buffer& buffer = legal.buffers[position];
    if (buffer.role == Role::kPrivate || buffer.role == Role::kGroup) continue;
    const Binding::Kind kind = buffer.role == Role::kFault     ? Binding::Kind::kFault
                               : buffer.role == Role::kMailbox ? Binding::Kind::kMailbox
                                                               : Binding::Kind::kBuffer;
    bindings.push_back(
        {kind, position, {buffer.elements * buffer.dtype.bytes(), symbols}, is_written});
  }
  return bindings;
}

std::string write_statements(const loops::Kernel& legal, const ShaderOptions& options,
                             Dialect& dialect, Shader& shader) {
  return Writer(legal, options, dialect, shader).run();
}

}  // namespace plait::codegen::gpu
