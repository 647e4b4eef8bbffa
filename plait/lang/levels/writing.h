// Writes index arithmetic and control flow into some code, as C++ expressions.
#pragma once

#include <cstdint>
#include <functional>
#include <utility>
#include <vector>

#include "plait/lang/rewriting.h"

namespace plait::lang::levels {

class Pen;

// A value that is an integer or a `bool`. A number beside it takes its dtype.
struct Integer {
  DType dtype() const;
  Integer as(DType dtype) const;
  Integer like(int64_t number) const;
  Integer with(ScalarOp op, Integer other) const;
  Integer with(ScalarOp op, int64_t number) const { return with(op, like(number)); }

  Integer operator+(auto other) const { return with(ScalarOp::kAdd, other); }
  Integer operator-(auto other) const { return with(ScalarOp::kSub, other); }
  Integer operator*(auto other) const { return with(ScalarOp::kMul, other); }
  Integer operator&(Integer other) const { return with(ScalarOp::kAnd, other); }
  Integer operator|(Integer other) const { return with(ScalarOp::kOr, other); }
  Integer operator<(auto other) const { return with(ScalarOp::kLess, other); }
  Integer equals(auto other) const { return with(ScalarOp::kEqual, other); }
  Integer at_least(int64_t number) const { return like(number).with(ScalarOp::kLessEqual, *this); }
  Integer operator!() const;
  Integer operator-() const { return like(0) - *this; }
  // These round down.
  Integer operator/(int64_t divisor) const;
  Integer operator%(int64_t divisor) const;
  // Whether it is from 0 up to `extent`.
  Integer within(int64_t extent) const { return at_least(0) & (*this < extent); }
  Integer clamped(int64_t low, int64_t high) const;

  Pen* pen;
  int id;
};
using Integers = std::vector<Integer>;

std::vector<int> ids_of(const Integers& values);

// Its accesses are quiet: one that is out of range gives 0 or is dropped, and reports nothing.
class Pen {
 public:
  using Statements = std::function<void()>;

  explicit Pen(Code& code) : code_(code) {}

  Code& code() const { return code_; }
  Writer writer() const { return {code_, *block_}; }
  // Whether a loop that is written here may be parallel.
  bool is_in_parallel() const { return in_parallel_; }

  // Has `body` write to the end of `block`.
  void into(Block& block, bool in_parallel, const Statements& body);
  Block collect(const Statements& body);
  void emit(Instruction instruction) { block_->push_back(std::move(instruction)); }
  void append(Block block);

  Integer value(int id) { return {this, id}; }
  Integer constant(int64_t number, DType dtype = DType::kInt32);
  Integer truth(bool value) { return constant(value ? 1 : 0, DType::kBool); }
  Integer select(Integer condition, Integer a, Integer b);

  int variable(Integer first);
  Integer load(int array, const Integers& indices = {});
  void store(int array, const Integers& indices, Integer value);
  Integer exchange(int array, const Integers& indices, Integer expected, Integer value);
  // A plain load may miss what another turn has written, however long ago.
  Integer load_atomically(int array, const Integers& indices);

  void when(Integer condition, const Statements& body);
  void repeat(const Statements& body);
  void leave_if(Integer condition);
  struct Turns {
    Integer begin, end;
  };
  std::vector<Turns> turns_of(const Ints& extents);
  // With no axes, the body alone.
  void for_each(const std::vector<Turns>& axes, bool parallel,
                const std::function<void(const Integers&)>& body, bool in_words = false);
  // A print or a failure. `site` is a position in the code's.
  void say(Opcode opcode, int site, const Integers& values);
  int add_site(Site site);

 private:
  Code& code_;
  Block* block_ = nullptr;
  bool in_parallel_ = false;
};

}  // namespace plait::lang::levels
