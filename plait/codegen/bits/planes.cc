#include "plait/codegen/bits/planes.h"

#include <algorithm>
#include <utility>

namespace plait::codegen::bits {
namespace {

using enum ScalarOp;

Wide magnitude(Range range) { return std::max(-range.low, range.high); }

// Of a result that is beyond every dtype.
constexpr Range kVast = {-(Wide{1} << 100), Wide{1} << 100};

Range product(Range a, Range b) {
  if (a.width() + b.width() > 100) return kVast;
  const auto [low, high] =
      std::minmax({a.low * b.low, a.low * b.high, a.high * b.low, a.high * b.high});
  return {low, high};
}

Range bitwise(ScalarOp op, Range a, Range b) {
  if (op == kAnd && (a.low >= 0 || b.low >= 0))
    return {0, a.low < 0 ? b.high : b.low < 0 ? a.high : std::min(a.high, b.high)};
  const Range all = hull(a, b);
  const Wide power = Wide{1} << (all.width() - (all.low < 0 ? 1 : 0));
  return {all.low < 0 ? -power : 0, power - 1};
}

}  // namespace

Range Range::of(DType dtype) {
  if (dtype.is_bool()) return {0, 1};
  const Wide count = Wide{1} << dtype.bits();
  return dtype.is_signed() ? Range{-count / 2, count / 2 - 1} : Range{0, count - 1};
}

int Range::width() const {
  int count = 0;
  for (Wide rest = std::max(high, -low - 1); rest > 0; rest >>= 1) ++count;
  return count + (low < 0 ? 1 : 0);
}

Range hull(Range a, Range b) { return {std::min(a.low, b.low), std::max(a.high, b.high)}; }

Range range_of(ScalarOp op, DType dtype, std::span<const Range> operands) {
  if (dtype.is_bool()) return {0, 1};
  const Range a = operands.front(), b = operands.back();
  const bool plain_count = b.lies_within({0, dtype.bits() - 1});
  switch (op) {
    case kCast:
    case kBitcast:
      return a;
    case kNeg:
      return {-a.high, -a.low};
    case kAbs:
      return {std::max({a.low, -a.high, Wide{0}}), magnitude(a)};
    case kNot:
      return {-a.high - 1, -a.low - 1};
    case kAdd:
      return {a.low + b.low, a.high + b.high};
    case kSub:
      return {a.low - b.high, a.high - b.low};
    case kMul:
      return product(a, b);
    case kDiv:
      if (b.low > 0)
        return hull({a.low / b.low, a.high / b.low}, {a.low / b.high, a.high / b.high});
      return {a.low >= 0 && b.low >= 0 ? 0 : -magnitude(a), magnitude(a)};
    case kFmod: {
      const Wide most = std::max(magnitude(b) - 1, Wide{0});
      return {std::clamp(a.low, -most, Wide{0}), std::clamp(a.high, Wide{0}, most)};
    }
    case kMax:
      return {std::max(a.low, b.low), std::max(a.high, b.high)};
    case kMin:
      return {std::min(a.low, b.low), std::min(a.high, b.high)};
    case kAnd:
    case kOr:
    case kXor:
      return bitwise(op, a, b);
    case kShiftLeft:
      return plain_count ? product(a, {Wide{1} << b.low, Wide{1} << b.high}) : kVast;
    case kShiftRight:
      if (!plain_count) return hull(a, {});
      return hull({a.low >> b.low, a.high >> b.low}, {a.low >> b.high, a.high >> b.high});
    case kSelect:
      return hull(operands[1], b);
    default:
      return kVast;
  }
}

Range range_of(const Dim& dim) {
  const auto combined = [](ScalarOp op, Range a, Range b) {
    const Range result = range_of(op, DType::kInt64, std::array{a, b});
    return Range{std::max(result.low, -kFarthest), std::min(result.high, kFarthest)};
  };
  Range sum;
  for (const Term& term : dim.terms()) {
    Range product = {term.coefficient, term.coefficient};
    for (const auto& atom : term.factors) {
      Range factor = {0, Wide{1} << 60};
      if (atom->kind == Atom::Kind::kIndex) {
        factor.high = std::clamp(range_of(atom->left).high - 1, Wide{0}, kFarthest);
      } else if (atom->kind == Atom::Kind::kDivide) {
        factor = combined(kDiv, range_of(atom->left), range_of(atom->right));
        factor.low -= range_of(atom->left).low < 0 || range_of(atom->right).low < 0 ? 1 : 0;
      } else if (atom->kind == Atom::Kind::kMin || atom->kind == Atom::Kind::kMax) {
        factor = combined(atom->kind == Atom::Kind::kMin ? kMin : kMax, range_of(atom->left),
                          range_of(atom->right));
      }
      product = combined(kMul, product, factor);
    }
    sum = combined(kAdd, sum, product);
  }
  return sum;
}

Sum Sum::of(const Planes& planes, bool is_signed) {
  Sum sum;
  for (size_t k = 0; k < planes.size(); ++k) {
    const uint64_t weight = uint64_t{1} << k;
    sum.add(planes[k], is_signed && k + 1 == planes.size() ? -weight : weight);
  }
  return sum;
}

void Sum::add(Gate gate, uint64_t weight) {
  if (gate.is_complement()) {
    constant += weight;
    return add(~gate, -weight);
  }
  if (gate != kNone && (weights[gate] += weight) == 0) weights.erase(gate);
}

void Sum::add(const Sum& other, uint64_t factor) {
  for (const auto& [gate, weight] : other.weights) add(gate, weight * factor);
  constant += other.constant * factor;
}

Sum Sum::reduced(int bits) const {
  const auto nearest = [spare = 64 - bits](uint64_t number) {
    return static_cast<uint64_t>(static_cast<int64_t>(number << spare) >> spare);
  };
  Sum sum = {.constant = nearest(constant)};
  for (const auto& [gate, weight] : weights) sum.add(gate, nearest(weight));
  return sum;
}

Range Sum::range() const {
  Range range = {static_cast<int64_t>(constant), static_cast<int64_t>(constant)};
  for (const auto& [gate, weight] : weights)
    (static_cast<int64_t>(weight) < 0 ? range.low : range.high) += static_cast<int64_t>(weight);
  return range;
}

// Each column of bits is reduced by full adders, oldest bits first, which keeps the tree shallow.
Planes planes_of(Gates& gates, const Sum& sum, int count) {
  std::vector<Planes> columns(count + 1);
  const auto enter = [&](Gate gate, uint64_t weight) {
    for (int k = 0; k < count; ++k) {
      if ((weight >> k & 1) != 0) columns[k].push_back(gate);
    }
  };
  uint64_t constant = sum.constant;
  for (const auto& [gate, weight] : sum.weights) {
    const bool negative = static_cast<int64_t>(weight) < 0;
    if (negative) constant += weight;
    enter(negative ? ~gate : gate, negative ? -weight : weight);
  }
  enter(kAll, constant);
  Planes planes;
  for (int k = 0; k < count; ++k) {
    Planes& column = columns[k];
    for (size_t next = 0; next + 1 < column.size(); next += 3) {
      if (next + 2 == column.size()) column.push_back(kNone);
      const Gate a = column[next], b = column[next + 1], c = column[next + 2];
      const Gate odd = gates.differ(a, b);
      column.push_back(gates.differ(odd, c));
      const Gate carry = c == kNone  ? gates.both(a, b)
                         : c == kAll ? gates.either(a, b)
                                     : gates.choose(odd, c, a);
      if (carry != kNone) columns[k + 1].push_back(carry);
    }
    planes.push_back(column.empty() ? kNone : column.back());
  }
  return planes;
}

Gate are_equal(Gates& gates, const Planes& a, const Planes& b) {
  Gate same = kAll;
  for (size_t k = a.size(); k-- > 0;) same = gates.both(same, ~gates.differ(a[k], b[k]));
  return same;
}

Gate is_less(Gates& gates, const Planes& a, const Planes& b, bool is_signed) {
  Gate less = kNone;
  for (size_t k = 0; k < a.size(); ++k) {
    const bool sign = is_signed && k + 1 == a.size();
    const Gate small = sign ? a[k] : ~a[k], large = sign ? ~b[k] : b[k];
    const Gate fixed = std::min(small, large), other = std::max(small, large);
    less = fixed == kNone  ? gates.both(other, less)
           : fixed == kAll ? gates.either(other, less)
                           : gates.choose(gates.differ(small, large), less, large);
  }
  return less;
}

// Long division.
Quotient divide(Gates& gates, const Planes& dividend, const Planes& divisor) {
  const auto width = static_cast<int>(divisor.size());
  Planes widened = divisor;
  widened.push_back(kNone);
  Quotient result{Planes(dividend.size()), Planes(width)};
  for (size_t k = dividend.size(); k-- > 0;) {
    Planes& rest = result.remainder;
    rest.insert(rest.begin(), dividend[k]);
    const Gate fits = result.quotient[k] = ~is_less(gates, rest, widened, false);
    rest.pop_back();
    Sum difference = Sum::of(rest, false);
    difference.add(Sum::of(divisor, false), -uint64_t{1});
    const Planes less = planes_of(gates, difference, width);
    for (int i = 0; i < width; ++i) rest[i] = gates.choose(fits, less[i], rest[i]);
  }
  return result;
}

}  // namespace plait::codegen::bits
