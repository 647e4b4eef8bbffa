// Where an instruction may stand, what it may name there, and the limits. Each question takes
// constant time: a name knows its scope, and a scope knows whether it is still open.
#include <algorithm>
#include <span>
#include <utility>

#include "plait/core/error.h"
#include "plait/graph/lang/rules.h"
#include "plait/graph/text_lexer.h"

namespace plait::lang {
namespace {

using text::abbreviate;

void check_axes(const Array& array) {
  const auto refuse = [&](const auto&... parts) {
    fail(ErrorKind::kValue, "the ", name_of(array.kind), " ", abbreviate(array.name), parts...);
  };
  if (array.kind > Array::Kind::kLocal) refuse(" is of an unknown kind");
  if (array.extents.size() > kMaxRank)
    refuse(" has rank ", array.extents.size(), ", and the limit is ", kMaxRank);
  if (array.first_index.size() > array.extents.size()) refuse(" has more first indices than axes");
  if (array.is_pool && (array.extents.empty() || array.extents.front() != kAnyExtent))
    refuse(" is a pool, so must take any number of rows");
  for (const int64_t extent : array.extents) {
    if (extent == kAnyExtent && array.kind != Array::Kind::kOperand) refuse(" needs fixed extents");
    if (extent < kAnyExtent || extent > kMostExtent)
      refuse(" has the extent ", extent, ", which is not from 0 to ", kMostExtent);
  }
}

// An empty axis counts as 1, so that strides are within the limit too.
void spend(const Array& array, int64_t& spent, int64_t limit) {
  int64_t bytes = array.dtype.bytes();
  for (const int64_t extent : array.extents)
    bytes = std::min(bytes * std::max<int64_t>(extent, 1), limit + 1);
  if (spent + bytes > limit) {
    fail(ErrorKind::kValue, "a kernel's ", name_of(array.kind), "s may take ", format_bytes(limit),
         ", but with ", abbreviate(array.name), " they take more");
  }
  spent += bytes;
}

void check_count(size_t count, std::string_view what) {
  if (count > kMostOperands)
    fail(ErrorKind::kValue, "expected at most ", kMostOperands, " ", what, ", got ", count);
}

void expect_dtypes(const Code& code, const std::vector<int>& values,
                   const std::vector<DType>& dtypes, std::string_view what) {
  const auto dtype = [&](int value) { return dtype_of(code, value); };
  if (std::ranges::equal(values, dtypes, {}, dtype)) return;
  fail(ErrorKind::kType, "expected (",
       abbreviate(join(dtypes, ", ", [](DType one) { return one.short_name(); })), ") for ", what,
       ", got (",
       abbreviate(join(values, ", ", [&](int value) { return dtype(value).short_name(); })), ")");
}

int loops_in(const Instruction& header) {
  if (header.opcode == Opcode::kFor) return static_cast<int>(header.results.size());
  return header.opcode == Opcode::kLoop ? 1 : 0;
}

}  // namespace

Checker::Checker(const Code& code) : code_(code) { open({}); }

void Checker::add_array(const Array& array) {
  check_axes(array);
  if (array.kind == Array::Kind::kLocal) spend(array, local_bytes_, kMostLocalBytes);
  if (array.kind == Array::Kind::kResult) spend(array, result_bytes_, kMostResultBytes);
}

void Checker::add(const Instruction& instruction) {
  check(instruction);
  const Opcode opcode = instruction.opcode;
  if (opcode == Opcode::kDeclare) arrays_[instruction.array].scope = open_.back();
  if (has_body(opcode)) {
    Scope inner = present();
    ++inner.depth;
    inner.loop_depth += loops_in(instruction);
    if (opcode != Opcode::kIf) inner.loop = instruction.parallel ? Loop::kParallel : Loop::kSerial;
    if (instruction.parallel) inner.parallel_depth = inner.depth;
    open(inner);
  }
  for (const int result : instruction.results)
    values_[result] = {.scope = open_.back(), .constant = opcode == Opcode::kConstant};
}

void Checker::add_outside(int blocks, const Instruction& instruction) {
  const bool declares = instruction.opcode == Opcode::kDeclare;
  PLAIT_CHECK(declares || instruction.opcode == Opcode::kConstant);
  if (blocks < 0 || blocks > present().depth)
    fail(ErrorKind::kValue, "expected from 0 to ", present().depth, " open blocks, got ", blocks);
  add(instruction);
  Name& name = declares ? arrays_[instruction.array] : values_[instruction.results[0]];
  name.scope = open_[open_.size() - 1 - blocks];
}

void Checker::open_function(int function) {
  if (function >= kMostFunctions)
    fail(ErrorKind::kValue, "a kernel may have ", kMostFunctions, " functions, but has more");
  const Function& opened = code_.functions.at(function);
  check_count(opened.parameters.size(), "parameters");
  check_count(opened.results.size(), "results");
  check_undefined(opened.parameters);
  open({.outermost = static_cast<int>(scopes_.size()), .function = function});
  for (const int parameter : opened.parameters) values_[parameter].scope = open_.back();
}

void Checker::open_otherwise() {
  const Scope sibling = present();
  close();
  open(sibling);
}

void Checker::close() {
  PLAIT_CHECK(open_.size() > 1);
  scopes_[open_.back()].open = false;
  open_.pop_back();
}

bool Checker::is_visible(const Name& name) const {
  return name.scope >= 0 && scopes_[name.scope].open &&
         scopes_[name.scope].outermost == present().outermost;
}

void Checker::open(Scope scope) {
  open_.push_back(static_cast<int>(scopes_.size()));
  scopes_.push_back(scope);
}

void Checker::check(const Instruction& instruction) {
  const Opcode opcode = instruction.opcode;
  if (instructions_ == kMostInstructions)
    fail(ErrorKind::kValue, "a kernel may have ", kMostInstructions, " instructions, but has more");
  check_count(instruction.operands.size(), "operands");
  check_undefined(instruction.results);
  for (const int operand : instruction.operands) {
    dtype_of(code_, operand);
    if (!is_visible(values_[operand]))
      fail(ErrorKind::kValue, "a value is used outside the block that defines it");
  }

  std::optional<DType> chosen;
  if (instruction.results.size() == 1) chosen = code_.values[instruction.results[0]];
  const std::vector<DType> results = infer(code_, instruction, chosen);
  if (opcode != Opcode::kAtomic || is_exchange(instruction) || !instruction.results.empty())
    expect_dtypes(code_, instruction.results, results, "the results");
  check_placement(instruction);

  if (opcode == Opcode::kExtent || opcode == Opcode::kDeclare || is_access(opcode)) {
    arrays_.resize(code_.arrays.size());
    const Array& array = code_.arrays[instruction.array];
    const Name& name = arrays_[instruction.array];
    if (opcode == Opcode::kDeclare) {
      if (name.scope >= 0) fail(ErrorKind::kValue, abbreviate(array.name), " is declared twice");
    } else if (array.kind == Array::Kind::kLocal) {
      if (!is_visible(name)) {
        fail(ErrorKind::kValue, abbreviate(array.name),
             " is used outside the block that declares it");
      }
      if (const Scope& home = scopes_[name.scope];
          (opcode == Opcode::kStore || opcode == Opcode::kAtomic) && home.depth > 0 &&
          home.parallel_depth < present().parallel_depth) {
        fail(ErrorKind::kValue, "a parallel loop within another writes ", abbreviate(array.name),
             ", which the outer one declares");
      }
      if (is_access(opcode)) note_indexing(instruction);
    }
  }
  ++instructions_;
}

void Checker::check_placement(const Instruction& instruction) const {
  if (present().loop_depth + loops_in(instruction) > kMostLoopDepth)
    fail(ErrorKind::kValue, "loops may nest ", kMostLoopDepth,
         " deep, counting each axis, but these nest deeper");
  const Opcode opcode = instruction.opcode;
  const Scope& scope = present();
  const bool at_top = scope.function < 0 && scope.depth == 0;
  if (instruction.parallel && (opcode != Opcode::kFor || (!at_top && scope.parallel_depth == 0)))
    fail(ErrorKind::kValue, "only a for at the top level of the kernel may be parallel");
  if (opcode == Opcode::kRandom && scope.parallel_depth > 1)
    fail(ErrorKind::kValue, "a parallel loop within another cannot draw");
  if (opcode == Opcode::kCall && scope.parallel_depth > 1 && code_.seed >= 0)
    fail(ErrorKind::kValue, "in a kernel that draws, a parallel loop within another cannot call");
  if (instruction.in_words && !instruction.parallel)
    fail(ErrorKind::kValue, "only a parallel loop may ask for whole words");
  if (has_body(opcode) && scope.depth == kMostDepth)
    fail(ErrorKind::kValue, "blocks may nest ", kMostDepth, " deep, but these nest deeper");
  if ((opcode == Opcode::kBreak || opcode == Opcode::kContinue) && scope.loop == Loop::kNone)
    fail(ErrorKind::kValue, name_of(opcode), " stands outside any loop");
  if (opcode == Opcode::kBreak && scope.loop == Loop::kParallel)
    fail(ErrorKind::kValue, "break cannot leave a parallel loop");
  if (opcode != Opcode::kReturn) return;
  if (scope.function < 0) fail(ErrorKind::kValue, "return stands outside any function");
  expect_dtypes(code_, instruction.operands, code_.functions[scope.function].results, "return");
}

void Checker::check_undefined(const std::vector<int>& values) {
  values_.resize(code_.values.size());
  bool twice = false;
  for (const int value : values) {
    dtype_of(code_, value);
    twice = twice || values_[value].scope >= 0;
  }
  if (values.size() > 1) {
    std::vector<int> sorted = values;
    std::ranges::sort(sorted);
    twice = twice || std::ranges::adjacent_find(sorted) != sorted.end();
  }
  if (twice) fail(ErrorKind::kValue, "a value is defined twice");
}

void Checker::note_indexing(const Instruction& access) {
  const Array& local = code_.arrays[access.array];
  const auto indices = std::span(access.operands).first(local.rank());
  Name& name = arrays_[access.array];
  if (name.indexed || std::ranges::all_of(indices, [&](int i) { return values_[i].constant; }))
    return;
  int64_t& spent = scopes_[present().outermost].indexed_bytes;
  if (spent + bytes_of(local) > kMostIndexedLocalBytes) {
    fail(ErrorKind::kValue, "locals that are indexed at run time may take ",
         format_bytes(kMostIndexedLocalBytes), ", but with ", abbreviate(local.name),
         " they take more");
  }
  spent += bytes_of(local);
  name.indexed = true;
}

}  // namespace plait::lang
