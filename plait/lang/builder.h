// Writes a loop kernel in C++. The C++ runs once, and what it does to these handles is the kernel.
//
//   lang::Builder b("saxpy");
//   const lang::Expr a = b.scalar("a", DType::kFloat32);
//   const lang::Grid x = b.array("x", DType::kFloat32, 1), y = b.array("y", DType::kFloat32, 1);
//   b.parallel_for(x.extent(0), [&](lang::Expr i) { y[i] = a * x[i] + y[i]; });
//   b.finish()(2.0, xs, ys);
//
// docs/cpp.md has the rules of promotion.
#pragma once

#include <concepts>
#include <functional>
#include <memory>
#include <optional>
#include <source_location>
#include <string>
#include <type_traits>
#include <utility>
#include <variant>
#include <vector>

#include "plait/graph/lang/code.h"
#include "plait/graph/tensor.h"
#include "plait/lang/levels/levels.h"
#include "plait/lang/levels/stand_ins.h"

namespace plait::lang {

// NOLINTBEGIN(google-explicit-constructor): numbers and elements are to stand for values.

// A number, or a scalar that the kernel computes. It lasts until the end of its block.
class Expr {
 public:
  template <typename T>
    requires std::is_arithmetic_v<T>
  Expr(T number) : number_(number) {}

  // A number has `bool`, `float32`, or the first of `int32`, `int64` and `uint64` that holds it.
  DType dtype() const;

 private:
  friend class Operations;

  Expr(std::shared_ptr<CodeBuilder> builder, int value)
      : builder_(std::move(builder)), value_(value) {}

  std::shared_ptr<CodeBuilder> builder_;  // Null for a number.
  int value_ = -1;
  Scalar number_;
};

// A variable, or an element of an array. It is read each time that it is used as an `Expr`, so
// `Expr old = x[i]` reads at once and `auto element = x[i]` does not. A packed element
// is read as a 32-bit integer or a float.
class Place {
 public:
  Place(const Place&) = default;
  ~Place() = default;

  operator Expr() const;

  // These write, and cast to the element's dtype. A `const` handle can, as with `std::span`.
  // NOLINTBEGIN(misc-unconventional-assign-operator)
  void operator=(const Expr& value) const;
  void operator=(const Place& other) const { *this = Expr(other); }
  // NOLINTEND(misc-unconventional-assign-operator)
  // All the rest are atomic.
  void operator+=(const Expr& value) const { atomic(ScalarOp::kAdd, value); }
  void operator-=(const Expr& value) const;
  void operator*=(const Expr& value) const { atomic(ScalarOp::kMul, value); }
  void operator&=(const Expr& value) const { atomic(ScalarOp::kAnd, value); }
  void operator|=(const Expr& value) const { atomic(ScalarOp::kOr, value); }
  void operator^=(const Expr& value) const { atomic(ScalarOp::kXor, value); }
  // Those, `kMax` or `kMin`. Gives the old element.
  Expr atomic(ScalarOp op, const Expr& value) const;
  // Replaces an integer or a packed element of an argument with `change` of it, in one step, and
  // gives the old one. `change` may run several times.
  Expr update(const std::function<Expr(Expr)>& change) const;

  // The bits of this unsigned integer from `first` up, as an element of the packed `dtype`. Writes
  // to other bits of the word, by other turns, are not lost.
  Place bits(int first, DType dtype) const;

 private:
  friend class Grid;

  struct Member {
    int first;
    DType dtype;
  };

  DType dtype() const;
  // Between the array's element, as it is stored, and what this place shows of it.
  Expr shown(int element) const;
  Expr member_bits(const Expr& value) const;
  Expr other_bits() const;

  Place(std::shared_ptr<CodeBuilder> builder, int array, std::vector<int> indices,
        std::string origin);

  std::shared_ptr<CodeBuilder> builder_;
  int array_;
  std::vector<int> indices_;
  std::string origin_;
  std::optional<Member> member_;
};

// A `T`, and the line that gave it, for messages.
template <typename T>
struct Located {
  template <std::convertible_to<T> From>
  Located(const From& from, std::source_location where = std::source_location::current())
      : value(static_cast<T>(from)), location(where) {}

  T value;
  std::source_location location;
};

// An array of the kernel: an argument, a result or a local.
class Grid {
 public:
  Expr extent(int axis) const;

  Place operator[](const Located<Expr>& index) const { return at({index.value}, index.location); }
  template <std::convertible_to<Expr>... Rest>
  Place operator()(const Located<Expr>& first, const Rest&... rest) const {
    return at({first.value, Expr(rest)...}, first.location);
  }
  Place at(const std::vector<Expr>& indices,
           std::source_location location = std::source_location::current()) const;

 private:
  friend class Builder;

  Grid(std::shared_ptr<CodeBuilder> builder, int array)
      : builder_(std::move(builder)), array_(array) {}

  std::shared_ptr<CodeBuilder> builder_;
  int array_;
};

// The integers from `begin` up to `end`, which is left out.
struct Turns {
  template <std::convertible_to<Expr> End>
  Turns(const End& count) : begin(0), end(count) {}
  Turns(Expr first, Expr limit) : begin(std::move(first)), end(std::move(limit)) {}

  Expr begin, end;
};

// Part of a message: some text, or a value. `{x, ".2f"}` gives it a format, as printf's.
struct Phrase {
  Phrase(const char* words) : text(words) {}
  Phrase(std::string words) : text(std::move(words)) {}
  template <std::convertible_to<Expr> T>
  Phrase(const T& shown, std::string format = "") : text(std::move(format)), value(shown) {}

  std::string text;
  std::optional<Expr> value;
};

// NOLINTEND(google-explicit-constructor)

// A finished kernel. A call is recorded if a graph is open, and otherwise runs at once.
class Kernel {
 public:
  // A number stands for a scalar that is only read.
  using Argument = std::variant<Tensor, Scalar>;

  explicit Kernel(const CodePtr& code) : Kernel(levels::StandIns().lower(code)) {}
  explicit Kernel(levels::Lowered lowered) : lowered_(std::move(lowered)) {}

  const CodePtr& code() const { return lowered_.code; }
  // Those of its sparse fields, which it passes itself, as the code's last operands.
  const std::vector<levels::StorePtr>& stores() const { return lowered_.stores; }

  // Takes the scalars and arrays in the order of their declaration, and gives the results. One that
  // draws takes its seed last: a `uint64` tensor of rank 0, which each run advances.
  template <typename... Arguments>
  std::vector<Tensor> operator()(const Arguments&... arguments) const {
    return run({Argument(arguments)...});
  }
  std::vector<Tensor> run(std::vector<Argument> arguments) const;

 private:
  levels::Lowered lowered_;
};

class Builder {
 public:
  using Statements = std::function<void()>;

  // If `strict`, an index out of range throws. Otherwise it reads 0, writes nothing, and warns.
  explicit Builder(std::string name, bool strict = false);

  // Arguments.
  Expr scalar(std::string name, DType dtype);
  Grid array(std::string name, DType dtype, int rank);
  // These start as zeros, but for a variable.
  Place result(std::string name, DType dtype);
  Grid result(std::string name, DType dtype, Ints extents);
  Grid local(std::string name, DType dtype, Ints extents);
  Place variable(const Expr& first);

  // A sparse field is no argument. A write activates its cell, and an inactive cell reads 0.
  Grid field(const Field& field);

  Expr constant(const Scalar& value, DType dtype);
  // Uniform over an integer dtype, or over [0, 1).
  Expr random(DType dtype);

  // For the top level only. The turns may run in any order or at once.
  void parallel_for(const Turns& i, const std::function<void(Expr)>& body);
  void parallel_for(const Turns& i, const Turns& j, const std::function<void(Expr, Expr)>& body);
  void parallel_for(const std::vector<Turns>& axes,
                    const std::function<void(const std::vector<Expr>&)>& body);
  // The same, but compiling throws `ErrorKind::kCompilation` unless it runs on whole words of bits.
  void parallel_for_in_words(const std::vector<Turns>& axes,
                             const std::function<void(const std::vector<Expr>&)>& body);
  void serial_for(const Turns& i, const std::function<void(Expr)>& body);
  void while_loop(const std::function<Expr()>& condition, const Statements& body);
  void break_loop();
  void continue_loop();
  void if_then(const Expr& condition, const Statements& body,
               const Statements& otherwise = nullptr);

  // A parallel loop over the cells that are active as it starts. `in_words` is as above.
  void for_active(const Level& level, const std::function<void(const std::vector<Expr>&)>& body,
                  bool in_words = false);
  // Each takes a cell of that level. To activate it activates those above, and to deactivate it
  // clears all beneath.
  Expr is_active(const Level& level, const std::vector<Expr>& cell);
  void activate(const Level& level, const std::vector<Expr>& cell);
  void deactivate(const Level& level, const std::vector<Expr>& cell);
  // For a dynamic level, these and `deactivate` take a cell of the level above: a list. `append`
  // makes it one longer, and gives the last index of the new cell, for the caller to write.
  Expr length(const Level& level, const std::vector<Expr>& list);
  Expr append(const Level& level, const std::vector<Expr>& list);

  // Prints a line.
  void print(const std::vector<Phrase>& message);
  // Unless `condition` holds, the run ends and throws `ErrorKind::kAssertion`.
  void check(const Located<Expr>& condition, const std::vector<Phrase>& message);

  Kernel finish();

 private:
  std::vector<Expr> begin_for(const std::vector<Turns>& axes, bool parallel, bool in_words = false);
  std::vector<int> values_of(const std::vector<Expr>& indices) const;

  std::shared_ptr<CodeBuilder> builder_;
  levels::StandIns stand_ins_;
};

// Any operation but a cast, after promotion. At least one operand is no number.
Expr apply(ScalarOp op, const std::vector<Expr>& operands);
Expr cast(const Expr& x, DType dtype);
Expr bitcast(const Expr& x, DType dtype);

// `/` gives a float, as it does for tensors. `%` and `floor_divide` round down.
Expr operator/(const Expr& a, const Expr& b);
Expr operator%(const Expr& a, const Expr& b);
Expr floor_divide(const Expr& a, const Expr& b);
inline Expr operator!(const Expr& x) { return apply(ScalarOp::kNot, {cast(x, DType::kBool)}); }
inline Expr operator>(const Expr& a, const Expr& b) { return apply(ScalarOp::kLess, {b, a}); }
inline Expr operator>=(const Expr& a, const Expr& b) { return apply(ScalarOp::kLessEqual, {b, a}); }
inline Expr select(const Expr& condition, const Expr& a, const Expr& b) {
  return apply(ScalarOp::kSelect, {condition, a, b});
}

// There is no `&&` or `||`, which could not skip their second operand: use `&` and `|`.
#define PLAIT_BINARY(name, op) \
  inline Expr name(const Expr& a, const Expr& b) { return apply(ScalarOp::op, {a, b}); }
PLAIT_BINARY(operator+, kAdd)
PLAIT_BINARY(operator-, kSub)
PLAIT_BINARY(operator*, kMul)
PLAIT_BINARY(operator&, kAnd)
PLAIT_BINARY(operator|, kOr)
PLAIT_BINARY(operator^, kXor)
PLAIT_BINARY(operator<<, kShiftLeft)
PLAIT_BINARY(operator>>, kShiftRight)
PLAIT_BINARY(operator==, kEqual)
PLAIT_BINARY(operator!=, kNotEqual)
PLAIT_BINARY(operator<, kLess)
PLAIT_BINARY(operator<=, kLessEqual)
PLAIT_BINARY(max, kMax)
PLAIT_BINARY(min, kMin)
PLAIT_BINARY(pow, kPow)
PLAIT_BINARY(atan2, kAtan2)
#undef PLAIT_BINARY

#define PLAIT_UNARY(name, op) \
  inline Expr name(const Expr& x) { return apply(ScalarOp::op, {x}); }
PLAIT_UNARY(operator-, kNeg)
PLAIT_UNARY(operator~, kNot)
PLAIT_UNARY(abs, kAbs)
PLAIT_UNARY(floor, kFloor)
PLAIT_UNARY(ceil, kCeil)
PLAIT_UNARY(round, kRound)
PLAIT_UNARY(sqrt, kSqrt)
PLAIT_UNARY(exp, kExp)
PLAIT_UNARY(log, kLog)
PLAIT_UNARY(sin, kSin)
PLAIT_UNARY(cos, kCos)
PLAIT_UNARY(tan, kTan)
PLAIT_UNARY(asin, kAsin)
PLAIT_UNARY(acos, kAcos)
PLAIT_UNARY(atan, kAtan)
PLAIT_UNARY(tanh, kTanh)
PLAIT_UNARY(erf, kErf)
#undef PLAIT_UNARY

}  // namespace plait::lang
