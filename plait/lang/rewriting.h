// What the passes over a kernel's code share. Nothing here checks types or scopes.
#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <string>
#include <unordered_map>
#include <utility>
#include <vector>

#include "plait/graph/lang/code.h"

namespace plait::lang {

inline bool is_loop(const Instruction& instruction) {
  return instruction.opcode == Opcode::kFor || instruction.opcode == Opcode::kLoop;
}
inline bool is_access(const Instruction& instruction) { return is_access(instruction.opcode); }
inline bool is_jump(const Instruction& instruction) {
  return instruction.opcode == Opcode::kBreak || instruction.opcode == Opcode::kContinue ||
         instruction.opcode == Opcode::kReturn;
}
inline bool is_local(const Code& code, int array) {
  return code.arrays[array].kind == Array::Kind::kLocal;
}
// A local of rank 0.
inline bool is_variable(const Code& code, int array) {
  return is_local(code, array) && code.arrays[array].rank() == 0;
}

// Whether the order of its two operands, of `dtype`, makes no difference.
bool commutes(ScalarOp op, DType dtype);

// How many instructions it holds, nested ones too.
int64_t size_of(const Block& block);
// How deeply its blocks nest, where each axis of a loop counts.
int depth_of(const Block& block);
// Of the locals that it declares.
int64_t local_bytes_of(const Code& code, const Block& block);
// Whether a loop's body holds a `jump`, a break or a continue, that belongs to that loop.
bool has_own(const Block& body, Opcode jump);
// Visits the code's body, and that of each function.
void for_each_body(Code& code, const std::function<void(Block&)>& visit);

// The integer constants of some code, as it stood.
class Constants {
 public:
  explicit Constants(const Code& code);

  // One that is too large for an `int64` gives the largest.
  std::optional<int64_t> of(int value) const;
  // The row-major position of the element of an access, if its indices are constants in range.
  std::optional<int64_t> position_of(const Instruction& access) const;
  // Whether the indices of an access to a local are constants, and not in range.
  bool misses(const Instruction& access) const;

 private:
  const Code& code_;
  std::vector<std::optional<int64_t>> values_;
};

// Appends instructions to a block, and their values and locals to the code.
class Writer {
 public:
  Writer(Code& code, Block& block) : code_(code), block_(block) {}

  Code& code() const { return code_; }
  int new_value(DType dtype);
  void emit(Instruction instruction) { block_.push_back(std::move(instruction)); }
  // Emits it with one new result.
  int define(Instruction instruction, DType dtype);

  int constant(const Scalar& value, DType dtype);
  // Any operation but a cast.
  int apply(ScalarOp op, std::vector<int> operands);
  int cast(int value, DType dtype);
  // Defines `result`, which exists already, as `value`.
  void rename(int value, int result);

  // These are for variables.
  int declare(DType dtype, std::string name);
  int load(int variable);
  void store(int variable, int value);

  void when(int condition, Block body);
  // Appends a copy of `block` that has values and locals of its own. `renamed` replaces values
  // that it uses, and learns those that it defines.
  void copy(const Block& block, std::unordered_map<int, int>& renamed);

 private:
  Code& code_;
  Block& block_;
};

// Adds a variable that is yet to be declared.
int add_variable(Code& code, DType dtype, std::string name);

// Rebuilds `block`, inner blocks first. `replace` either writes what stands for an instruction and
// gives true, or gives false to keep it.
void rewrite(Code& code, Block& block, const std::function<bool(Instruction&, Writer&)>& replace);

}  // namespace plait::lang
