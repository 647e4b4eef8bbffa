// What each register of a loop's body holds, across the 32 turns of a word.
#pragma once

#include <deque>
#include <optional>
#include <vector>

#include "plait/codegen/bits/planes.h"

namespace plait::codegen::bits {

struct Value;
using Operands = std::vector<const Value*>;

struct Value {
  enum class Kind : uint8_t {
    kUniform,  // The same in all lanes: `held`.
    kIndex,    // `op` of `operands`, which the loop's counter decides. With none, that counter.
    kChoice,   // `condition ? operands[0] : operands[1]`, down to uniform values, as in a table.
    kSliced,   // `sum`, or if it `wraps`, that in the dtype's bits.
    kCount,    // The integer `operands[0]`, as a float. It can only be added to a total.
  };
  // How an index runs along the loop.
  enum class Course : uint8_t {
    kStraight,  // It is `slope` times the counter plus a constant, but for wrapping in its dtype.
    kBroken,    // It is such lines for long stretches, as a clamp or a remainder is.
    kMasked,    // Likewise, if the masks and shifts in it are those of an address.
    kRough,
  };

  bool is_uniform() const { return kind == Kind::kUniform; }

  Kind kind = Kind::kUniform;
  DType dtype;
  Range range{};  // Unless it is a float.
  Register held{};
  std::optional<Dim> form{};  // Of a 64-bit integer, if algebra has it. As a `uint64` it wraps.
  Operands operands{};
  Gate condition{};
  Sum sum{};

  ScalarOp op = ScalarOp::kAdd;
  int buffer = -1;  // If set, the index is this buffer's element `operands[0]`, and has no `op`.
  bool looks_up = false;  // It is or holds such an element.
  Course course = Course::kStraight;
  int64_t slope = 0;   // In most turns.
  bool wraps = false;  // It may, at this step or, if it is straight, an earlier one.
  bool early = true;   // The nest's outermost block knows all that it depends on.
  int size = 1;        // The steps of an index, or the entries of a choice.

  mutable std::optional<Planes> planes{};
};

class Values {
 public:
  Values(Turns& turns, Gates& gates);

  const Value* counter() const { return counter_; }
  const Value* uniform(Register held, std::optional<Range> range = std::nullopt) {
    return add_uniform(held, range);
  }
  const Value* constant(Wide number, DType dtype);
  // Of a `Dim` that is the same in all lanes.
  const Value* uniform(const Dim& dim);
  // The last plane is a sign if `is_signed`.
  const Value* of_planes(Planes planes, bool is_signed, DType dtype);
  // An element that stays the same for long stretches, as a block's slot does. Null if it does not.
  const Value* element(int buffer, const Value* position);

  const Value* apply(ScalarOp op, const Operands& operands, DType dtype);
  // For any operation but a cast.
  const Value* apply(ScalarOp op, const Operands& operands);
  const Value* cast(const Value* value, DType dtype);
  const Value* choose(Gate condition, const Value* a, const Value* b);
  // An entry of a table: it stays a choice if it can.
  const Value* choose_entry(Gate condition, const Value* a, const Value* b);

  // The lowest `count` planes of an integer or a `bool`.
  Planes planes(const Value* value, int count);
  Gate truth(const Value* value) { return planes(value, 1).front(); }
  Sum sum_of(const Value* value);
  // The value in one lane, which is a `uint32`.
  Number in_lane(const Value* value, Number lane);

  // The planes of an index may lie in a block that has now ended.
  void leave_block();

  // The lanes' values, of those in `mask`, combined by `op`.
  Number total(ScalarOp op, const Value* term, Gate mask);

 private:
  Value* add(Value value) { return &values_.emplace_back(std::move(value)); }
  Value* add_uniform(Register held, std::optional<Range> range);
  std::optional<bool> assume(ScalarOp op, const Value* a, const Value* b);
  // `range` is that of the sum, which need only be right in the dtype's bits if it `wraps`.
  const Value* of_sum(Sum sum, Range range, DType dtype, bool wraps = false);
  // One that is right in the dtype's bits. It sets `wraps` unless it is the value itself.
  Sum ring_sum(const Value* value, bool& wraps);
  const Value* of_planes(Planes planes, Range range, DType dtype);
  const Value* of_gate(Gate gate) { return of_planes({gate}, false, DType::kBool); }
  const Value* distribute(ScalarOp op, const Operands& operands, DType dtype);
  const Planes& own_planes(const Value* value);
  const Value* table_of(const Value* element);
  Planes planes_of_index(const Value* value);

  // Arithmetic as logic: see circuits.cc.
  const Value* slice(ScalarOp op, const Operands& operands, DType dtype);
  const Value* logic(ScalarOp op, const Value* a, const Value* b);
  Gate compare(ScalarOp op, const Value* a, const Value* b);
  const Value* multiply(const Value* a, const Value* b);
  const Value* quotient(ScalarOp op, const Value* a, const Value* b);
  const Value* shift(ScalarOp op, const Value* value, const Value* count);
  const Value* power(const Value* base, const Value* exponent);

  Turns& turns_;
  Nest& out_;
  Gates& gates_;
  std::deque<Value> values_;
  const Value* counter_;
};

// Throws unless it is a `bool` or an integer.
void require_integer(DType dtype);

}  // namespace plait::codegen::bits
