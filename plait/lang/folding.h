// Writes code in which no value is computed twice, and none that algebra can tell.
//
// Every rule gives the same bits for all operands, so `x * 0.0` and `x + 0.0` stay.
#pragma once

#include <array>
#include <cstddef>
#include <optional>
#include <unordered_map>
#include <vector>

#include "plait/graph/lang/code.h"
#include "plait/graph/loops/arithmetic.h"

namespace plait::lang {

// It serves one function, or the body.
class Folder {
 public:
  // What an instruction that has no effect computes.
  struct Expression {
    friend bool operator==(const Expression&, const Expression&) = default;

    Opcode opcode = Opcode::kLoad;  // That of any value about which nothing is known.
    ScalarOp op = ScalarOp::kAdd;
    DType dtype;
    std::array<int, 3> operands = {-1, -1, -1};  // An extent has its array and axis here.
    loops::Bits bits = 0;
  };

  // It appends the dtype of each new value to `dtypes`.
  explicit Folder(std::vector<DType>& dtypes);

  // Blocks are numbered, and no number comes twice.
  int present() const { return open_.back().number; }
  bool is_open(int block) const { return is_open_[block]; }
  Block& instructions() { return open_.back().instructions; }
  void open();
  Block close();
  // Closes the outermost block, which starts with all the constants.
  Block finish();

  // One that the caller defines.
  int new_value(DType dtype) { return add_value({.dtype = dtype}); }
  const Expression& expression_of(int value) const { return expressions_[value - first_]; }
  DType dtype_of(int value) const { return dtypes_[value]; }
  bool is_constant(int value) const { return expression_of(value).opcode == Opcode::kConstant; }
  // Of an integer or `bool` constant that an `int64` can hold.
  std::optional<int64_t> integer_of(int value) const;

  int constant(const Scalar& value, DType dtype);
  int extent(int array, int axis);
  // `dtype` is the result's.
  int scalar(ScalarOp op, DType dtype, int a, int b = -1, int c = -1);
  int select(int condition, int a, int b);
  // `Opcode::kFloorDivide` or `Opcode::kFloorModulo`.
  int floored(Opcode opcode, int a, int b);

 private:
  struct Hash {
    size_t operator()(const Expression& expression) const;
  };
  struct Open {
    int number;
    Block instructions;
  };
  struct Known {
    int value, block;
  };

  int add_value(const Expression& expression);
  int number(const Expression& expression);
  int from_bits(loops::Bits bits, DType dtype);
  // Its operands, if `value` is the result of `op`.
  std::optional<std::array<int, 3>> match(int value, ScalarOp op) const;
  // Whether it is a constant with the very bits that `number` has in its dtype.
  bool is(int value, const Scalar& number) const;
  // The `bool` of which it is a cast to an integer, or -1.
  int truth_in(int value) const;

  // Whether +, - or * wraps on two `int32` constants. An index that wraps may count as out of
  // range, so no rule may make one do so.
  bool overflows(ScalarOp op, int a, int b) const;

  // Each gives a simpler value, or -1.
  int evaluate(ScalarOp op, DType dtype, const std::array<int, 3>& operands);
  int fold_unary(ScalarOp op, DType dtype, int a);
  int fold_integers(ScalarOp op, DType dtype, int a, int b);
  int fold_logic(ScalarOp op, DType dtype, int a, int b);
  int fold_floats(ScalarOp op, DType dtype, int a, int b);
  int fold_comparison(ScalarOp op, int a, int b);
  int fold_select(DType dtype, int condition, int a, int b);

  std::vector<DType>& dtypes_;
  const int first_;  // Its first value.
  std::vector<Expression> expressions_;
  std::unordered_map<Expression, Known, Hash> known_;
  Block constants_;
  std::vector<Open> open_;
  std::vector<bool> is_open_;
};

}  // namespace plait::lang
