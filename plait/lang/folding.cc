#include "plait/lang/folding.h"

#include <algorithm>
#include <cmath>
#include <iterator>
#include <utility>

#include "plait/lang/rewriting.h"

namespace plait::lang {
namespace {

using enum ScalarOp;
using loops::Bits;

// Whether a cast from one to the other changes no value.
bool holds(DType to, DType from) {
  if (to.is_packed()) return false;
  if (from.is_bool()) return true;
  if (from.is_packed() && from.is_float()) return to == from.arithmetic() || to == DType::kFloat64;
  if (from.is_float()) return to.is_float() && to.bits() > from.bits();
  return to.is_integer() && to.bits() > from.bits() && (to.is_signed() || from.is_unsigned());
}

}  // namespace

size_t Folder::Hash::operator()(const Expression& expression) const {
  constexpr size_t kMultiplier = 0x9e3779b97f4a7c15;
  size_t hash = expression.bits ^ (static_cast<size_t>(expression.op) << 56);
  for (const int operand : expression.operands)
    hash = (hash + operand) * kMultiplier + (hash >> 32);
  return hash;
}

Folder::Folder(std::vector<DType>& dtypes)
    : dtypes_(dtypes), first_(static_cast<int>(dtypes.size())) {
  open();
}

void Folder::open() {
  open_.push_back({static_cast<int>(is_open_.size()), {}});
  is_open_.push_back(true);
}

Block Folder::close() {
  is_open_[present()] = false;
  Block block = std::move(instructions());
  open_.pop_back();
  return block;
}

Block Folder::finish() {
  Block body = close();
  body.insert(body.begin(), std::make_move_iterator(constants_.begin()),
              std::make_move_iterator(constants_.end()));
  return body;
}

int Folder::add_value(const Expression& expression) {
  expressions_.push_back(expression);
  dtypes_.push_back(expression.dtype);
  return static_cast<int>(dtypes_.size()) - 1;
}

int Folder::number(const Expression& expression) {
  const auto [entry, is_new] = known_.try_emplace(expression);
  if (!is_new && is_open(entry->second.block)) return entry->second.value;
  const int value = add_value(expression);
  Instruction instruction = {.opcode = expression.opcode, .results = {value}, .op = expression.op};
  const std::array<int, 3>& operands = expression.operands;
  if (expression.opcode == Opcode::kConstant) {
    instruction.constant = Scalar::load(expression.dtype, &expression.bits);
    constants_.push_back(std::move(instruction));
    entry->second = {value, 0};
    return value;
  }
  if (expression.opcode == Opcode::kExtent) {
    instruction.array = operands[0];
    instruction.axis = operands[1];
  } else {
    instruction.operands.assign(operands.begin(), std::ranges::find(operands, -1));
  }
  instructions().push_back(std::move(instruction));
  entry->second = {value, present()};
  return value;
}

std::optional<int64_t> Folder::integer_of(int value) const {
  const Expression& expression = expression_of(value);
  if (expression.opcode != Opcode::kConstant || expression.dtype.is_float()) return std::nullopt;
  if (expression.dtype.is_signed()) return loops::to_signed(expression.dtype, expression.bits);
  return std::in_range<int64_t>(expression.bits) ? std::optional<int64_t>(expression.bits)
                                                 : std::nullopt;
}

int Folder::from_bits(Bits bits, DType dtype) {
  return number({.opcode = Opcode::kConstant, .dtype = dtype, .bits = bits});
}

int Folder::constant(const Scalar& value, DType dtype) {
  return from_bits(loops::bits_of(value, dtype), dtype);
}

int Folder::extent(int array, int axis) {
  return number({.opcode = Opcode::kExtent, .dtype = DType::kInt32, .operands = {array, axis, -1}});
}

std::optional<std::array<int, 3>> Folder::match(int value, ScalarOp op) const {
  const Expression& expression = expression_of(value);
  if (expression.opcode != Opcode::kScalar || expression.op != op) return std::nullopt;
  return expression.operands;
}

bool Folder::is(int value, const Scalar& number) const {
  return is_constant(value) && expression_of(value).bits == loops::bits_of(number, dtype_of(value));
}

int Folder::truth_in(int value) const {
  const auto cast = match(value, kCast);
  return cast && dtype_of(value).is_integer() && dtype_of((*cast)[0]).is_bool() ? (*cast)[0] : -1;
}

int Folder::scalar(ScalarOp op, DType dtype, int a, int b, int c) {
  // A constant goes second.
  if (b >= 0 && commutes(op, dtype_of(a)) &&
      std::pair(is_constant(a), a) > std::pair(is_constant(b), b)) {
    std::swap(a, b);
  }
  int folded = evaluate(op, dtype, {a, b, c});
  if (folded >= 0) return folded;
  if (b < 0) {
    folded = fold_unary(op, dtype, a);
  } else if (op == kSelect) {
    folded = fold_select(dtype, a, b, c);
  } else if (loops::is_comparison(op)) {
    folded = fold_comparison(op, a, b);
  } else if (dtype.is_float()) {
    folded = fold_floats(op, dtype, a, b);
  } else {
    folded = is_bitwise(op) ? fold_logic(op, dtype, a, b) : fold_integers(op, dtype, a, b);
  }
  return folded >= 0 ? folded : number({Opcode::kScalar, op, dtype, {a, b, c}});
}

int Folder::select(int condition, int a, int b) {
  const DType dtype = dtype_of(a);
  if (a == b) return a;
  if (dtype == dtype.arithmetic()) return scalar(kSelect, dtype, condition, a, b);
  if (const DType wide = dtype.arithmetic(); dtype.is_packed()) {
    const int first = scalar(kCast, wide, a);
    return scalar(kCast, dtype, select(condition, first, scalar(kCast, wide, b)));
  }
  const int first = scalar(kBitcast, DType::kUInt16, a);
  return scalar(kBitcast, dtype, select(condition, first, scalar(kBitcast, DType::kUInt16, b)));
}

int Folder::floored(Opcode opcode, int a, int b) {
  const DType dtype = dtype_of(a);
  const bool divides = opcode == Opcode::kFloorDivide;
  if (dtype.is_unsigned()) return scalar(divides ? kDiv : kFmod, dtype, a, b);
  const std::optional<int64_t> dividend = integer_of(a);
  const std::optional<int64_t> divisor = integer_of(b);
  if (divisor == 0 || dividend == 0) return constant(0, dtype);
  if (divisor == 1) return divides ? a : constant(0, dtype);
  if (divisor == -1) return divides ? scalar(kNeg, dtype, a) : constant(0, dtype);
  if (!dividend || !divisor) return number({opcode, kAdd, dtype, {a, b, -1}});
  const int64_t remainder = *dividend % *divisor;
  const bool rounds = remainder != 0 && (remainder < 0) != (*divisor < 0);
  return constant(
      divides ? *dividend / *divisor - (rounds ? 1 : 0) : remainder + (rounds ? *divisor : 0),
      dtype);
}

int Folder::evaluate(ScalarOp op, DType dtype, const std::array<int, 3>& operands) {
  std::array<Bits, 3> bits = {};
  DType last;
  for (size_t i = 0; i < operands.size() && operands[i] >= 0; ++i) {
    if (!is_constant(operands[i])) return -1;
    bits[i] = expression_of(operands[i]).bits;
    last = dtype_of(operands[i]);
  }
  const Bits result = loops::apply(op, last, dtype, bits[0], bits[1], bits[2]);
  // A `Scalar` cannot hold every NaN.
  if (loops::bits_of(Scalar::load(dtype, &result), dtype) != result) return -1;
  return from_bits(result, dtype);
}

int Folder::fold_unary(ScalarOp op, DType dtype, int a) {
  const DType from = dtype_of(a);
  if ((op == kCast || op == kBitcast) && dtype == from) return a;
  if (op == kBitcast && dtype.is_integer() && from.is_integer()) return scalar(kCast, dtype, a);
  if (op == kCast && dtype.is_bool() && from.is_integer()) {
    const DType wide = from.arithmetic();
    return scalar(kNotEqual, dtype, scalar(kCast, wide, a), constant(0, wide));
  }
  const auto inner = match(a, op);
  if (!inner) return -1;
  const int source = (*inner)[0];
  if (op == kNeg || op == kNot) return source;
  if (op == kAbs || (op >= kFloor && op <= kRound)) return a;
  const bool skips = op == kBitcast || (op == kCast && holds(from, dtype_of(source)));
  return skips ? scalar(op, dtype, source) : -1;
}

bool Folder::overflows(ScalarOp op, int a, int b) const {
  if (dtype_of(a) != DType::kInt32) return false;
  const int64_t first = *integer_of(a);
  const int64_t second = *integer_of(b);
  return !std::in_range<int32_t>(op == kAdd   ? first + second
                                 : op == kSub ? first - second
                                              : first * second);
}

int Folder::fold_integers(ScalarOp op, DType dtype, int a, int b) {
  if (op == kMin || op == kMax) return a == b ? a : -1;
  if (op == kSub) {
    if (a == b) return constant(0, dtype);
    if (is_constant(b) && !overflows(kSub, constant(0, dtype), b)) {
      return scalar(kAdd, dtype, a, scalar(kNeg, dtype, b));
    }
    const auto sum = match(a, kAdd);
    if (sum && ((*sum)[0] == b || (*sum)[1] == b)) return (*sum)[(*sum)[0] == b ? 1 : 0];
  }
  if (!is_constant(b)) return -1;
  if (is(b, 0) && (op == kAdd || op == kShiftLeft || op == kShiftRight)) return a;
  if (is(b, 0) && (op == kMul || op == kDiv || op == kFmod)) return b;
  if (is(b, 1) && (op == kMul || op == kDiv || op == kPow)) return a;
  if (is(b, 2) && op == kPow) return scalar(kMul, dtype, a, a);
  const auto inner = op == kAdd || op == kMul ? match(a, op) : std::nullopt;
  if (!inner || !is_constant((*inner)[1]) || overflows(op, (*inner)[1], b)) return -1;
  return scalar(op, dtype, (*inner)[0], scalar(op, dtype, (*inner)[1], b));
}

int Folder::fold_logic(ScalarOp op, DType dtype, int a, int b) {
  if (a == b) return op == kXor ? constant(0, dtype) : a;
  if (is(b, 0)) return op == kAnd ? b : a;
  if (is(b, -1)) return op == kAnd ? a : op == kOr ? b : scalar(kNot, dtype, a);
  const int first = truth_in(a);
  if (first < 0) return -1;
  const int second = is(b, 1) ? constant(true, DType::kBool) : truth_in(b);
  return second < 0 ? -1 : scalar(kCast, dtype, scalar(op, DType::kBool, first, second));
}

int Folder::fold_floats(ScalarOp op, DType dtype, int a, int b) {
  if (const auto negated = match(b, kNeg); negated && (op == kAdd || op == kSub)) {
    return scalar(op == kAdd ? kSub : kAdd, dtype, a, (*negated)[0]);
  }
  if (const auto negated = match(a, kNeg); negated && op == kAdd) {
    return scalar(kSub, dtype, b, (*negated)[0]);
  }
  if (!is_constant(b)) return -1;
  if (is(b, 1.0) && (op == kMul || op == kDiv || op == kPow)) return a;
  if ((op == kAdd && is(b, -0.0)) || (op == kSub && is(b, 0.0))) return a;
  if (op == kPow && is(b, 2.0)) return scalar(kMul, dtype, a, a);
  if (op != kDiv) return -1;
  // Only a power of two has an exact reciprocal.
  constexpr int kMostExponent = 120;
  const double divisor = loops::to_double(dtype, expression_of(b).bits);
  int exponent = 0;
  if (std::abs(std::frexp(divisor, &exponent)) != 0.5 || std::abs(exponent) > kMostExponent)
    return -1;
  return scalar(kMul, dtype, a, constant(1 / divisor, dtype));
}

int Folder::fold_comparison(ScalarOp op, int a, int b) {
  if (dtype_of(a).is_float()) return -1;
  if (a == b) return constant(op == kEqual || op == kLessEqual, DType::kBool);
  if (op != kEqual && op != kNotEqual) return -1;
  const int truth = dtype_of(a).is_bool() ? a : truth_in(a);
  if (truth < 0 || !(is(b, 0) || is(b, 1))) return -1;
  return is(b, 0) == (op == kNotEqual) ? truth : scalar(kNot, DType::kBool, truth);
}

int Folder::fold_select(DType dtype, int condition, int a, int b) {
  if (is_constant(condition)) return is(condition, false) ? b : a;
  if (a == b) return a;
  if (const auto opposite = match(condition, kNot)) return select((*opposite)[0], b, a);
  if (const auto inner = match(a, kSelect); inner && (*inner)[0] == condition) a = (*inner)[1];
  if (const auto inner = match(b, kSelect); inner && (*inner)[0] == condition) b = (*inner)[2];
  if (a == b) return a;
  if (dtype.is_bool()) {
    if (is(a, true) || a == condition) return scalar(kOr, dtype, condition, b);
    if (is(b, false) || b == condition) return scalar(kAnd, dtype, condition, a);
    if (is(a, false)) return scalar(kAnd, dtype, scalar(kNot, dtype, condition), b);
    if (is(b, true)) return scalar(kOr, dtype, scalar(kNot, dtype, condition), a);
  } else if (dtype.is_integer()) {
    // A choice between truths is a truth, and one between the two sides of a comparison a bound.
    const auto truth = [&](int value) {
      return is(value, 0) || is(value, 1) ? scalar(kCast, DType::kBool, value) : truth_in(value);
    };
    if (const int first = truth(a), second = truth(b); first >= 0 && second >= 0) {
      return scalar(kCast, dtype, select(condition, first, second));
    }
    auto sides = match(condition, kLess);
    if (!sides) sides = match(condition, kLessEqual);
    if (sides && (*sides)[0] == a && (*sides)[1] == b) return scalar(kMin, dtype, a, b);
    if (sides && (*sides)[0] == b && (*sides)[1] == a) return scalar(kMax, dtype, a, b);
  }
  return number({Opcode::kScalar, kSelect, dtype, {condition, a, b}});
}

}  // namespace plait::lang
