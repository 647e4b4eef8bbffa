#include <cmath>
#include <limits>
#include <span>

#include "plait/graph/lang/rules.h"
#include "plait/graph/lang/syntax.h"
#include "plait/graph/lang/text.h"
#include "plait/graph/text_literals.h"

namespace plait::lang {
namespace {

uint64_t bits_of(const Scalar& value, DType dtype) {
  uint64_t bits = 0;
  value.store(dtype, &bits);
  return bits;
}

std::string spell_constant(const Scalar& constant, DType dtype) {
  const Scalar value = constant.cast(dtype);
  const uint64_t bits = bits_of(value, dtype);
  const bool odd_nan = value.is_float() && std::isnan(value.as<double>()) &&
                       bits != bits_of(std::numeric_limits<double>::quiet_NaN(), dtype);
  return odd_nan ? cat("bits ", bits) : value.to_string(dtype);
}

class Writer {
 public:
  Writer(std::string& out, const Code& code)
      : out_(out), code_(code), numbers_(code.values.size(), -1) {
    text::TagMaker arrays, functions;
    for (const Array& array : code.arrays) arrays_.push_back(arrays.make(array.name));
    for (const Function& function : code.functions)
      functions_.push_back(functions.make(function.name));
  }

  void write() {
    put(code_.strict ? " strict {\n" : " {\n");
    for (size_t i = 0; i < code_.arrays.size(); ++i) write_array(static_cast<int>(i));
    for (size_t i = 0; i < code_.functions.size(); ++i) write_function(i);
    write_lines(code_.body, 1);
    put("}\n");
  }

 private:
  template <typename... Parts>
  void put(const Parts&... parts) {
    ((out_ += parts), ...);
  }

  // Values are numbered as they appear, so the text does not show the gaps that passes leave.
  std::string label(int value) {
    if (numbers_[value] < 0) numbers_[value] = next_number_++;
    return '%' + std::to_string(numbers_[value]);
  }

  void put_values(std::span<const int> values, bool typed = false) {
    for (size_t i = 0; i < values.size(); ++i) {
      put(i > 0 ? ", " : "", label(values[i]));
      if (typed) put(": ", code_.values[values[i]].short_name());
    }
  }

  void put_operands(const Instruction& instruction) {
    put("(");
    put_values(instruction.operands);
    put(")");
  }

  void write_array(int position) {
    const Array& array = code_.arrays[position];
    const auto spell = [](int64_t extent) {
      return extent == kAnyExtent ? "_" : std::to_string(extent);
    };
    put("  ", position == code_.seed ? "seed" : name_of(array.kind), " ", arrays_[position], ": ",
        array.dtype.short_name(), "[", join(array.extents, ", ", spell), "]");
    if (!array.first_index.empty()) put(" first_index=[", join(array.first_index), "]");
    if (array.is_pool) put(" pool=true");
    put("\n");
  }

  void write_function(size_t position) {
    const Function& function = code_.functions[position];
    put("  function ", functions_[position], "(");
    put_values(function.parameters, true);
    put("): (", join(function.results, ", ", [](DType one) { return one.short_name(); }), ")");
    write_block(function.body, 1);
    put("\n");
  }

  void write_block(const Block& block, size_t depth) {
    put(" {\n");
    write_lines(block, depth + 1);
    out_.append(2 * depth, ' ') += '}';
  }

  void write_lines(const Block& block, size_t depth) {
    for (const Instruction& instruction : block) {
      out_.append(2 * depth, ' ');
      if (instruction.opcode != Opcode::kFor && !instruction.results.empty()) {
        put_values(instruction.results, true);
        put(" = ");
      }
      put(instruction.parallel ? "parallel " : "", instruction.in_words ? "in_words " : "",
          name_of(instruction.opcode));
      write_rest(instruction, depth);
      put("\n");
    }
  }

  void write_rest(const Instruction& instruction, size_t depth) {
    switch (instruction.opcode) {
      case Opcode::kConstant:
        return put(" ", spell_constant(instruction.constant, code_.values[instruction.results[0]]));
      case Opcode::kExtent:
        return put(" ", arrays_[instruction.array], " axis=", std::to_string(instruction.axis));
      case Opcode::kScalar:
        put(loops::name_of(instruction.op));
        [[fallthrough]];
      case Opcode::kFloorDivide:
      case Opcode::kFloorModulo:
      case Opcode::kRandom:
      case Opcode::kReturn:
        return put_operands(instruction);
      case Opcode::kDeclare:
        return put(" ", arrays_[instruction.array]);
      case Opcode::kAtomic:
        put(" ", loops::name_of(instruction.op));
        [[fallthrough]];
      case Opcode::kLoad:
      case Opcode::kStore:
        return write_access(instruction);
      case Opcode::kFor:
        for (size_t axis = 0; axis < instruction.results.size(); ++axis) {
          put(axis > 0 ? ", " : " ", label(instruction.results[axis]), " in range(");
          put_values(std::span(instruction.operands).subspan(2 * axis, 2));
          put(")");
        }
        [[fallthrough]];
      case Opcode::kLoop:
        return write_block(instruction.body, depth);
      case Opcode::kIf:
        put(" ", label(instruction.operands[0]));
        write_block(instruction.body, depth);
        if (instruction.otherwise.empty()) return;
        put(" else");
        return write_block(instruction.otherwise, depth);
      case Opcode::kBreak:
      case Opcode::kContinue:
        return;
      case Opcode::kCall:
        put(" ", functions_[instruction.function]);
        put_operands(instruction);
        return write_origin(instruction);
      case Opcode::kPrint:
      case Opcode::kFail:
        return write_message(instruction);
    }
  }

  void write_access(const Instruction& instruction) {
    const int rank = code_.arrays[instruction.array].rank();
    put(" ", arrays_[instruction.array], "[");
    put_values(std::span(instruction.operands).first(rank));
    put("]");
    for (const int value : std::span(instruction.operands).subspan(rank)) put(", ", label(value));
    if (rank > 0) instruction.site < 0 ? put(" quietly") : write_origin(instruction);
  }

  void write_message(const Instruction& instruction) {
    const Site& site = code_.sites[instruction.site];
    if (site.kind == Site::Kind::kRange) put(" range");
    if (site.kind == Site::Kind::kRelease) put(" release");
    if (site.kind == Site::Kind::kExhaustion) put(" memory");
    put("(", quote(site.text));
    for (size_t i = 0; i < site.fields.size(); ++i) {
      const Site::Field& field = site.fields[i];
      put(", ", label(instruction.operands[i]));
      if (!field.format.empty()) put(": ", quote(field.format));
      if (!field.after.empty()) put(", ", quote(field.after));
    }
    put(")");
    write_origin(instruction);
  }

  void write_origin(const Instruction& instruction) {
    put(" @ ", quote(code_.sites[instruction.site].origin));
  }

  std::string& out_;
  const Code& code_;
  std::vector<std::string> arrays_, functions_;
  std::vector<int> numbers_;
  int next_number_ = 0;
};

}  // namespace

void write_code(std::string& out, const Code& code) { Writer(out, code).write(); }

std::string to_text(const Code& code) {
  std::string out = "kernel @" + text::spell(code.name);
  write_code(out, code);
  return out;
}

}  // namespace plait::lang
