// What each instruction takes and gives. checker.cc has where it may stand.
#include "plait/graph/lang/rules.h"

#include <algorithm>
#include <array>
#include <span>
#include <utility>

#include "plait/core/error.h"
#include "plait/graph/lang/messages.h"
#include "plait/graph/text_lexer.h"

namespace plait::lang {
namespace {

using text::abbreviate;
using enum ScalarOp;

template <typename T>
const T& entry(const std::vector<T>& table, int position, std::string_view what) {
  if (position < 0 || std::cmp_greater_equal(position, table.size()))
    fail(ErrorKind::kValue, "there is no ", what, " ", position);
  return table[position];
}

bool is_defined_for(ScalarOp op, DType dtype) {
  if (op == kSelect || op == kMax || op == kMin || loops::is_comparison(op)) return true;
  if (op == kNot || op == kAnd || op == kOr || op == kXor) return !dtype.is_float();
  if (op == kShiftLeft || op == kShiftRight) return dtype.is_integer();
  if (needs_floats(op)) return dtype.is_float();
  return !dtype.is_bool();
}

class Inference {
 public:
  Inference(const Code& code, const Instruction& instruction)
      : code_(code), instruction_(instruction), operands_(instruction.operands) {}

  std::vector<DType> results(std::optional<DType> chosen) const {
    switch (instruction_.opcode) {
      case Opcode::kConstant:
        expect_count(0);
        return {stated(chosen)};
      case Opcode::kExtent:
        return {extent()};
      case Opcode::kScalar:
        return {instruction_.op <= kBitcast ? cast(stated(chosen)) : scalar()};
      case Opcode::kFloorDivide:
      case Opcode::kFloorModulo:
        expect_count(2);
        if (!operand(0).is_integer() || operand(0).is_packed()) refuse(operand(0));
        expect(1, operand(0));
        return {operand(0)};
      case Opcode::kRandom:
        expect_count(0);
        if (code_.seed < 0) fail(ErrorKind::kValue, "random needs a seed, and the kernel has none");
        return {DType::kUInt32};
      case Opcode::kDeclare:
        expect_count(0);
        if (array().kind != Array::Kind::kLocal)
          fail(ErrorKind::kValue, "only a local is declared, and ", array_name(), " is none");
        return {};
      case Opcode::kLoad:
        return {access(0)};
      case Opcode::kStore:
        access(1);
        return {};
      case Opcode::kAtomic:
        return {atomic()};
      case Opcode::kFor:
        return variables();
      case Opcode::kIf:
        expect_all(std::array{DType::kBool});
        return {};
      case Opcode::kLoop:
      case Opcode::kBreak:
      case Opcode::kContinue:
        expect_count(0);
        return {};
      case Opcode::kCall:
        return call();
      case Opcode::kReturn:  // It takes what its function gives.
        return {};
      case Opcode::kPrint:
        message(site({Site::Kind::kPrint, Site::Kind::kRange, Site::Kind::kRelease}));
        return {};
      case Opcode::kFail:
        message(site({Site::Kind::kAssert, Site::Kind::kExhaustion}));
        return {};
    }
    fail(ErrorKind::kValue, "there is no opcode ", static_cast<int>(instruction_.opcode));
  }

 private:
  std::string_view name() const {
    return instruction_.opcode == Opcode::kScalar ? loops::name_of(instruction_.op)
                                                  : name_of(instruction_.opcode);
  }
  DType operand(size_t i) const { return dtype_of(code_, operands_[i]); }
  std::string array_name() const { return abbreviate(array().name); }

  const Array& array() const {
    const Array& named = entry(code_.arrays, instruction_.array, "array");
    if (instruction_.array == code_.seed)
      fail(ErrorKind::kValue, "only random may use the seed, ", abbreviate(named.name));
    return named;
  }

  const Site& site(std::initializer_list<Site::Kind> kinds) const {
    const Site& named = entry(code_.sites, instruction_.site, "site");
    if (std::ranges::count(kinds, named.kind) == 0)
      fail(ErrorKind::kValue, name(), " has a site of another kind");
    return named;
  }

  DType stated(std::optional<DType> chosen) const {
    if (!chosen) fail(ErrorKind::kValue, name(), " needs one result, with a dtype");
    return *chosen;
  }

  [[noreturn]] void refuse(DType dtype) const {
    fail(ErrorKind::kType, name(), " is not defined for ", dtype.short_name());
  }

  void expect_count(size_t count) const {
    if (operands_.size() == count) return;
    fail(ErrorKind::kValue, name(), " takes ", count, count == 1 ? " operand" : " operands",
         ", got ", operands_.size());
  }

  void expect(size_t i, DType dtype) const {
    if (operand(i) == dtype) return;
    fail(ErrorKind::kType, "expected ", dtype.short_name(), " for operand ", i + 1, " of ", name(),
         ", got ", operand(i).short_name());
  }

  void expect_all(std::span<const DType> dtypes) const {
    expect_count(dtypes.size());
    for (size_t i = 0; i < dtypes.size(); ++i) expect(i, dtypes[i]);
  }

  DType extent() const {
    expect_count(0);
    if (instruction_.axis < 0 || instruction_.axis >= array().rank()) {
      fail(ErrorKind::kValue, array_name(), " has rank ", array().rank(), ", so no axis ",
           instruction_.axis);
    }
    return DType::kInt32;
  }

  DType cast(DType to) const {
    expect_count(1);
    const DType from = operand(0);
    if (instruction_.op == kBitcast &&
        (from.bits() != to.bits() || from.is_bool() || to.is_bool())) {
      fail(ErrorKind::kType, "bitcast needs two numeric dtypes of one width, got ",
           from.short_name(), " and ", to.short_name());
    }
    return to;
  }

  DType scalar() const {
    const ScalarOp op = instruction_.op;
    if (op > kMulAdd) fail(ErrorKind::kValue, "there is no operation ", static_cast<int>(op));
    expect_count(arity(op));
    const DType dtype = operand(op == kSelect ? 1 : 0);
    if (!is_defined_for(op, dtype)) refuse(dtype);
    if (dtype != dtype.arithmetic())
      fail(ErrorKind::kType, name(), " on ", dtype.short_name(), " needs a cast to ",
           dtype.arithmetic().short_name());
    for (size_t i = 0; i < operands_.size(); ++i)
      expect(i, op == kSelect && i == 0 ? DType::kBool : dtype);
    return loops::is_comparison(op) ? DType::kBool : dtype;
  }

  // `values` follow the indices.
  DType access(int values) const {
    const Array& named = array();
    const int64_t indices = std::ssize(operands_) - values;
    if (indices != named.rank()) {
      fail(ErrorKind::kValue, array_name(), " has rank ", named.rank(), ", but is given ", indices,
           indices == 1 ? " index" : " indices");
    }
    for (int axis = 0; axis < named.rank(); ++axis) {
      if (operand(axis).is_integer()) continue;
      fail(ErrorKind::kType, "expected an integer for an index of ", array_name(), ", got ",
           operand(axis).short_name());
    }
    for (size_t i = indices; i < operands_.size(); ++i) {
      if (operand(i) == named.dtype) continue;
      fail(ErrorKind::kType, array_name(), " holds ", named.dtype.short_name(), ", but is given ",
           operand(i).short_name());
    }
    if (instruction_.site != -1) site({Site::Kind::kAccess});
    return named.dtype;
  }

  DType exchange() const {
    const DType dtype = access(2);
    if (!dtype.is_integer() && !dtype.is_packed())
      fail(ErrorKind::kType, "an exchange is not defined for ", dtype.short_name());
    if (array().kind == Array::Kind::kLocal)
      fail(ErrorKind::kValue, "an exchange is not for a local, and ", array_name(), " is one");
    return dtype;
  }

  DType atomic() const {
    if (is_exchange(instruction_)) return exchange();
    const DType dtype = access(1);
    const ScalarOp op = instruction_.op;
    if (!is_combining(op))
      fail(ErrorKind::kValue, "an atomic is one of add, mul, max, min, and, or and xor, or equal");
    if (!is_defined_for(op, dtype)) {
      fail(ErrorKind::kType, "atomic ", loops::name_of(op), " is not defined for ",
           dtype.short_name());
    }
    return dtype;
  }

  std::vector<DType> variables() const {
    if (operands_.empty() || operands_.size() % 2 != 0 || std::ssize(operands_) / 2 > kMaxRank) {
      fail(ErrorKind::kValue, "for takes a begin and an end for each of 1 to ", kMaxRank,
           " axes, got ", operands_.size(), " bounds");
    }
    std::vector<DType> dtypes;
    for (size_t i = 0; i < operands_.size(); i += 2) {
      if (operand(i) != DType::kInt32 && operand(i) != DType::kInt64) {
        fail(ErrorKind::kType, "expected i32 or i64 for the bounds of a loop, got ",
             operand(i).short_name());
      }
      expect(i + 1, operand(i));
      dtypes.push_back(operand(i));
    }
    return dtypes;
  }

  std::vector<DType> call() const {
    const Function& function = entry(code_.functions, instruction_.function, "function");
    site({Site::Kind::kCall});
    expect_count(function.parameters.size());
    for (size_t i = 0; i < operands_.size(); ++i)
      expect(i, dtype_of(code_, function.parameters[i]));
    return function.results;
  }

  void message(const Site& said) const {
    expect_count(said.fields.size());
    if (said.kind == Site::Kind::kRelease)
      expect_all(std::array{DType::kInt64, DType::kInt64, DType::kInt64});
    for (size_t i = 0; i < operands_.size(); ++i) {
      const Site::Field& field = said.fields[i];
      expect(i, field.dtype);
      if (is_valid_format(field.format, field.dtype)) continue;
      fail(ErrorKind::kValue, "'", abbreviate(field.format), "' is no format for ",
           field.dtype.short_name());
    }
  }

  const Code& code_;
  const Instruction& instruction_;
  const std::vector<int>& operands_;
};

}  // namespace

std::string_view name_of(Opcode opcode) {
  static constexpr auto kNames = std::to_array<std::string_view>(
      {"constant", "extent", "", "floor_divide", "floor_modulo", "random", "declare", "load",
       "store", "atomic", "for", "loop", "if", "break", "continue", "call", "return", "print",
       "fail"});
  static_assert(kNames.size() == static_cast<size_t>(Opcode::kFail) + 1);
  return kNames.at(static_cast<size_t>(opcode));
}

std::string_view name_of(Array::Kind kind) {
  if (kind == Array::Kind::kOperand) return "operand";
  return kind == Array::Kind::kResult ? "result" : "local";
}

int64_t bytes_of(const Array& array) {
  if (array.extents.contains(0)) return 0;
  int64_t bytes = array.dtype.bytes();
  for (const int64_t extent : array.extents) bytes *= extent;
  return bytes;
}

DType dtype_of(const Code& code, int value) { return entry(code.values, value, "value"); }

std::vector<DType> infer(const Code& code, const Instruction& instruction,
                         std::optional<DType> chosen) {
  return Inference(code, instruction).results(chosen);
}

}  // namespace plait::lang
