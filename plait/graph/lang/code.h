// A kernel as its author wrote it: what `plait.lang` and `lang::Builder` make, and what files hold.
//
// Code names elements, never addresses. Every index is checked against its own axis, so any code
// that `verify` accepts is safe on any data, and a compiler is free to prove the checks away.
//
// There are two kinds of name. A *value* is a scalar that is set once, and is visible to the rest
// of its block. An *array* is all that changes: an operand, a result or a local, of any rank. So a
// variable is a local of rank 0, a 3x3 matrix is one of rank 2, and a sum into either from a
// parallel loop is an atomic like any other.
#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "plait/core/scalar.h"
#include "plait/core/shape.h"
#include "plait/graph/loops/scalar_op.h"

namespace plait::lang {

using loops::ScalarOp;

inline constexpr int64_t kAnyExtent = -1;
// An extent is an `int32`.
inline constexpr int64_t kMostExtent = INT32_MAX;

struct Array {
  enum class Kind : uint8_t {
    kOperand,  // The caller's tensor. A scalar argument is one of rank 0.
    kResult,   // Starts as zeros.
    kLocal,    // Exists from its one `kDeclare` to the end of that block.
  };

  int rank() const { return static_cast<int>(extents.size()); }

  Kind kind = Kind::kOperand;
  std::string name{};  // For messages: any text.
  DType dtype;
  Ints extents{};  // Only an operand's may be `kAnyExtent`.
  // What the author calls element 0 of each leading axis. Messages add it, and nothing else does.
  Ints first_index{};
  // The author vouches for every index. No file or text can say this.
  bool unchecked = false;
  // An operand whose first extent is `kAnyExtent`, and whose last rows are spare: with fewer of
  // them the code does the same, or fails with a `kExhaustion`. See graph/pools.h.
  bool is_pool = false;
};

// Where an instruction was written, and what it has to say.
struct Site {
  enum class Kind : uint8_t {
    kAccess,
    kPrint,
    kAssert,
    kCall,
    kExhaustion,  // Of a `kFail` that is for want of memory.
    kRange,       // Of a `kPrint` that words an index out of range, and counts as one.
    // Of a `kPrint` that prints nothing. Its three `int64` values hint that its top-level statement
    // leaves zeros from the first row up to the second, in reserved arrays of so many rows as the
    // third says. The host may then take back their pages.
    kRelease,
  };
  // A value in a message, and the text after it. `format` is empty, or as in printf but without the
  // `%` or a length: ".3f", "08x".
  struct Field {
    DType dtype;
    std::string format{}, after{};
  };

  Kind kind = Kind::kAccess;
  std::string origin{};  // "heat.py:14"
  std::string text{};    // Before the first field. A print's line end is part of its text.
  std::vector<Field> fields{};
};

enum class Opcode : uint8_t {
  kConstant,  // result = constant
  kExtent,    // result = the `int32` extent of `array` along `axis`
  kScalar,    // result = op(operands), under the rules of `ScalarOp`
  // On two integers of one dtype, as in Python. A divisor of 0 gives 0.
  kFloorDivide,
  kFloorModulo,
  kRandom,  // result = the next `uint32` of the turn: see `Code::seed`

  // An access has an index for each axis, of any integer dtype. If one is out of range, a read
  // gives 0, a write is dropped, and `site` is reported, unless it is -1.
  kDeclare,  // The local `array` starts, as zeros.
  kLoad,     // result = array[operands]
  kStore,    // array[all operands but the last] = the last
  // The same element = op(itself, the last operand) in one step: add, mul, max, min, and, or, xor.
  // It has the old element as its result, or has no result. With equal, it is an *exchange*: the
  // element, an integer or a packed one of no local, becomes the last operand if it has the bits of
  // the one before that.
  // An exchange has a result, and orders the accesses round it.
  kAtomic,

  // For each of its results, the first outermost, the operands hold a begin and an end of that
  // result's dtype, `int32` or `int64`. It is one loop: `kBreak` leaves all its axes.
  kFor,
  kLoop,  // Runs `body` until it breaks.
  kIf,    // if (operands[0], a `bool`) body else otherwise
  kBreak,
  kContinue,

  kCall,    // results = functions[function](operands). It may recurse until the stack ends.
  kReturn,  // Leaves a function, with its results as operands.

  kPrint,  // Writes `site`, with an operand for each of its fields.
  kFail,   // Ends the run with `site` as the message, likewise.
};

// Its one result follows from its operands and the arrays' extents.
constexpr bool is_arithmetic(Opcode opcode) { return opcode <= Opcode::kFloorModulo; }
constexpr bool is_access(Opcode opcode) {
  return opcode == Opcode::kLoad || opcode == Opcode::kStore || opcode == Opcode::kAtomic;
}
constexpr bool has_body(Opcode opcode) {
  return opcode == Opcode::kFor || opcode == Opcode::kLoop || opcode == Opcode::kIf;
}

struct Instruction;
using Block = std::vector<Instruction>;

struct Instruction {
  Opcode opcode = Opcode::kConstant;
  std::vector<int> results{}, operands{};  // Values.
  ScalarOp op = ScalarOp::kAdd;
  Scalar constant{};
  int array = -1;  // On the way down to loops, also the flag that ends one: see lang/jumps.h.
  int axis = 0;
  int function = -1;
  int site = -1;  // Of an access, a call, a print or a failure.
  // Of a `kFor` that stands in `Code::body` itself: its turns may run in any order or at once. No
  // `kBreak` leaves it. They share the locals from outside it, as they do the operands. A loop
  // within such a one may be parallel too, if it writes no local from between the two.
  bool parallel = false;
  bool in_words = false;  // Of such a loop: it is an error unless it becomes logic on whole words.
  Block body{}, otherwise{};
};

inline bool is_exchange(const Instruction& instruction) {
  return instruction.opcode == Opcode::kAtomic && instruction.op == ScalarOp::kEqual;
}

// It sees the code's operands and results, but no value or local of its caller. If it ends without
// a `kReturn`, its results are zeros.
struct Function {
  std::string name;
  std::vector<int> parameters{};  // Values.
  std::vector<DType> results{};
  Block body{};
};

struct Code {
  // The positions in `arrays` of those of one kind, in order.
  std::vector<int> arrays_of(Array::Kind kind) const;

  std::string name;  // Any text.
  // A node has an operand for each `kOperand`, and a result for each `kResult`, in this order.
  std::vector<Array> arrays{};
  std::vector<DType> values{};
  std::vector<Site> sites{};
  std::vector<Function> functions{};
  Block body{};
  // An index out of range ends the run. Otherwise the first draws a warning.
  bool strict = false;
  // If the code draws, the operand, a `uint64` of rank 0, that seeds it. A run adds 1 to it, and
  // no instruction names it. Draws depend on no thread count: see graph/lang/draws.h.
  int seed = -1;
};

// Says that `given` will not do for an operand: `"step" takes f32[?, 3] for "x", but was given
// ...`.
std::string describe_misfit(const Code& code, const Array& operand, std::string_view given);

// Code that `verify` has accepted, and that no longer changes.
using CodePtr = std::shared_ptr<const Code>;

// Calls `visit` for every instruction, nested ones too, in order. It does not follow calls.
void walk(const Block& block, const std::function<void(const Instruction&)>& visit);
void walk(Block& block, const std::function<void(Instruction&)>& visit);

// What some code does, with the functions that it may call. An atomic both reads and writes.
struct Uses {
  std::vector<bool> reads, writes;  // By array.
  bool speaks = false;              // It may print or fail.
};
Uses uses_of(const Code& code, const Block& block);
// Of the whole body. It counts the seed as read and written.
Uses uses_of(const Code& code);

// Throws `Error`, naming the kernel and the site, unless the code obeys this header: every name is
// in scope, every type and rank fits, and nesting and locals are within the limits.
void verify(const Code& code);
// Verifies it first.
CodePtr seal(Code code);

}  // namespace plait::lang
