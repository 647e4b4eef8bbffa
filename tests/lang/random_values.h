// The half of the kernels' generator that makes values, and reads the memory that it may.
#pragma once

#include <optional>
#include <vector>

#include "plait/lang/code_builder.h"
#include "tests/lang/random_kernels.h"

namespace plait::lang::fuzz {

// What the present turn may do with an array.
enum class Role : uint8_t {
  kNothing,
  kAnything,
  kRead,
  kOwn,      // Anything, where the leading indices are its own.
  kCombine,  // Atomics of one operation, whose results it ignores.
  kMark,     // Stores of one value.
};

struct Memory {
  int array = -1;
  DType dtype;
  Ints shape{};
  int group = -1;     // Equal for arrays that may overlap.
  bool sums = false;  // Its floats are added to, so they may be large.
  Role role = Role::kAnything;
  ScalarOp op = ScalarOp::kAdd;
  std::vector<int> own{};
};

// What is in scope.
struct Context {
  std::vector<Memory> memories{};
  std::vector<int> values{}, counters{};  // The latter are the loops' variables.
  std::vector<int> functions{};
  int64_t repeats = 1;       // How often this code may run.
  bool elementwise = false;  // A turn uses only its own index.
  bool careful = false;      // Indices stay in range.
};

class RandomValues {
 public:
  RandomValues(Dice& dice, CodeBuilder& out, Context& context)
      : dice_(dice), out_(out), context_(context) {}

  // A float is a whole number no greater than `kSmall`.
  int value(DType dtype, int depth = 2);
  // An `int32` from 0 to `mask`.
  int masked(int mask);
  std::vector<int> indices(const Memory& memory);
  // The components of a vector, or the points of a stencil.
  std::vector<std::vector<int>> neighbourhood(const Memory& memory);
  // The remainder of a float, which makes it small again.
  int wrap(int real, int period = kSmall);
  int converted(int value, DType dtype);
  std::vector<int> call(int function);

  // Some memory with one of these roles, or null.
  const Memory* memory_for(const std::vector<Role>& roles);
  DType dtype_of(int value) const { return out_.code().values[value]; }
  int literal(const Scalar& number, int like) { return out_.constant(number, dtype_of(like)); }
  int with(ScalarOp op, int value, const Scalar& number) {
    return out_.apply(op, {value, literal(number, value)});
  }

 private:
  int leaf(DType dtype);
  int read(const Memory& memory, const std::vector<int>& index, DType dtype);
  int index(const Memory& memory, int axis);
  int within(int index, int extent);
  int is_inside();
  int truth(int depth);
  int integer(DType dtype, int depth);
  int real(DType dtype, int depth);
  int quotient(DType dtype, int depth);

  Dice& dice_;
  CodeBuilder& out_;
  Context& context_;
};

}  // namespace plait::lang::fuzz
