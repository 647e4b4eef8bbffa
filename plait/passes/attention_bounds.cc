// Evaluates one element of a mask on intervals, and positions on symbols. However a model spells a
// triangle, it comes down to comparing positions or to reading a constant.
#include <algorithm>
#include <array>
#include <cmath>

#include "plait/graph/element.h"
#include "plait/graph/op.h"
#include "plait/passes/attention_match.h"

namespace plait::passes::attention {
namespace {

// Values that share operands would take exponential time.
constexpr int kMostVisits = 256;
// Sums of a few such integers and a length do not wrap in 32 bits.
constexpr double kSmallInteger = 1 << 20;

const Bounds kFalse{0, 0}, kTrue{1, 1}, kEither{0, 1};

Bounds unknown(DType dtype) { return dtype.is_bool() ? kEither : Bounds{}; }

bool holds_positions(DType dtype) { return dtype == DType::kInt32 || dtype == DType::kInt64; }

Bounds position(const Dim& integer) {
  if (!integer.is_static()) return {.integer = integer};
  const auto number = static_cast<double>(integer.value());
  return std::abs(number) <= kSmallInteger ? Bounds{number, number, integer} : Bounds{};
}

// Rounding keeps order, so it can be applied to the ends. Wrapping does not.
Bounds in_dtype(double low, double high, DType dtype) {
  if (!(low <= high)) return unknown(dtype);
  if (dtype.is_float())
    return {Scalar(low).cast(dtype).as<double>(), Scalar(high).cast(dtype).as<double>()};
  if (std::max(-low, high) > kSmallInteger) return unknown(dtype);
  const auto first = static_cast<int64_t>(low), last = static_cast<int64_t>(high);
  if (!Scalar(first).fits(dtype) || !Scalar(last).fits(dtype)) return unknown(dtype);
  if (first == last && holds_positions(dtype)) return position(first);
  return {static_cast<double>(first), static_cast<double>(last)};
}

Bounds negation(const Bounds& truth) { return {1 - truth.high, 1 - truth.low}; }
Bounds both(const Bounds& a, const Bounds& b) { return {a.low * b.low, a.high * b.high}; }

Bounds choice(const Bounds& condition, const Bounds& a, const Bounds& b) {
  if (condition.is(1)) return a;
  if (condition.is(0)) return b;
  return {std::min(a.low, b.low), std::max(a.high, b.high)};
}

Bounds cast(const Bounds& x, DType dtype) {
  if (x.integer && holds_positions(dtype)) return x;
  if (!x.is_known()) return unknown(dtype);
  if (!dtype.is_bool()) return in_dtype(x.low, x.high, dtype);
  return x.is(0) ? kFalse : x.low > 0 || x.high < 0 ? kTrue : kEither;
}

// Of a function that is at its extremes where its operands are.
template <typename Function>
Bounds at_corners(const Bounds& a, const Bounds& b, DType dtype, Function function) {
  if (!a.is_known() || !b.is_known()) return unknown(dtype);
  const std::array corners = {function(a.low, b.low), function(a.low, b.high),
                              function(a.high, b.low), function(a.high, b.high)};
  if (std::ranges::any_of(corners, [](double x) { return std::isnan(x); })) return unknown(dtype);
  return in_dtype(std::ranges::min(corners), std::ranges::max(corners), dtype.arithmetic());
}

Bounds sum(const Bounds& a, const Bounds& b, DType dtype) {
  if (a.integer && b.integer) return position(*a.integer + *b.integer);
  // As for the op itself, no bias brings back a key that is hidden.
  if (a.is(-kInfinity) || b.is(-kInfinity)) return {-kInfinity, -kInfinity};
  return at_corners(a, b, dtype, std::plus());
}

Bounds opposite(const Bounds& x) {
  return x.integer ? position(-*x.integer) : Bounds{-x.high, -x.low};
}

bool spans_zero(const Bounds& x) { return x.low <= 0 && x.high >= 0; }
bool is_finite(const Bounds& x) { return std::isfinite(x.low) && std::isfinite(x.high); }

Bounds arithmetic(const Node& node, const Bounds& a, const Bounds& b) {
  const DType dtype = node.output()->dtype();
  if (node.is("Add")) return sum(a, b, dtype);
  if (node.is("Sub")) return sum(a, opposite(b), dtype);
  if (node.is("Neg")) return sum({0, 0, 0}, opposite(a), dtype);
  if (node.is("Mul") && (is_finite(a) || !spans_zero(b)) && (is_finite(b) || !spans_zero(a)))
    return at_corners(a, b, dtype, std::multiplies());
  if (is_division(node) && dtype.is_float() && !spans_zero(b))
    return at_corners(a, b, dtype, std::divides());
  if (node.is("Maximum")) return at_corners(a, b, dtype, std::ranges::max);
  if (node.is("Minimum")) return at_corners(a, b, dtype, std::ranges::min);
  return unknown(dtype);
}

// Folding has made a constant of each range of a static length.
std::optional<Dim> as_range(const Value* value, const Index& index) {
  const Dim count = value->shape().numel();
  if (!holds_positions(value->dtype()) || std::ranges::count(value->shape(), count) != 1)
    return std::nullopt;
  const auto first = value->data.at(0).as<int64_t>();
  if (!position(first).is_known()) return std::nullopt;
  for (int64_t i = 1; i < count.value(); ++i) {
    if (value->data.at(i).as<int64_t>() != first + i) return std::nullopt;
  }
  return first + flatten_index(index, value->shape());
}

template <typename T>
void include_run(const T* first, const T* last, Bounds& bounds) {
  for (; first != last; ++first) {
    const auto number = static_cast<double>(*first);
    if (std::isnan(number)) bounds = {};
    if (number < bounds.low) bounds.low = number;
    if (number > bounds.high) bounds.high = number;
  }
}

// Widens `bounds` to hold the elements at the row-major positions from `begin` up to `end`.
void include(const Tensor& data, int64_t begin, int64_t end, Bounds& bounds) {
  if (data.dtype() == DType::kFloat32)
    return include_run(data.data<const float>() + begin, data.data<const float>() + end, bounds);
  if (data.dtype().is_bool())
    return include_run(data.data<const bool>() + begin, data.data<const bool>() + end, bounds);
  for (int64_t i = begin; i < end; ++i) {
    const auto number = data.at(i).as<double>();
    include_run(&number, &number + 1, bounds);
  }
}

// Of the elements on one side of a diagonal of the last two axes, or else of all.
Bounds scan(const Tensor& data, std::optional<int64_t> diagonal, Keys keys) {
  Bounds found{kInfinity, -kInfinity};
  const int64_t count = data.numel().value();
  if (diagonal) {
    const Ints matrix = matrix_of(data.shape()).sizes();
    for (int64_t start = 0, row = 0; start < count; start += matrix[1], ++row) {
      const int64_t cut =
          start + std::clamp<int64_t>(row % matrix[0] + *diagonal + 1, 0, matrix[1]);
      if (keys == Keys::kUpToQuery) include(data, start, cut, found);
      if (keys == Keys::kAfterQuery) include(data, cut, start + matrix[1], found);
    }
  } else {
    include(data, 0, count, found);
  }
  return in_dtype(found.low, found.high, data.dtype());
}

}  // namespace

Index Prover::index_of(const Value* mask) const {
  return broadcast_index(index_, mask->shape(), scores_);
}

Bounds Prover::bounds(const Value* value, const Index& index, Keys keys) {
  keys_ = keys;
  visits_left_ = kMostVisits;
  return visit(value, index);
}

Bounds Prover::visit(const Value* value, const Index& index) {
  if (--visits_left_ < 0 || value->shape().numel() == 0) return unknown(value->dtype());
  if (value->is_constant()) return of_constant(value, index);
  if (value->producer == nullptr) return unknown(value->dtype());
  const Node& node = *value->producer;
  if (node.op->view_map()) {
    const Value* source = node.inputs[0];
    return visit(source,
                 node.op->view_map()({index, source->shape(), value->shape(), node.attributes}));
  }
  if (node.is("Iota")) return position(index[0]);
  if (node.is("Size")) return position(node.attributes.get<Dim>("value"));
  if (node.is("Arange") && node.inputs.size() == 1)
    return cast(sum(visit(node.inputs[0], {}), position(index[0]), DType::kInt64), value->dtype());
  return node.op->is_elementwise() ? of_elementwise(node, index) : unknown(value->dtype());
}

Bounds Prover::of_constant(const Value* value, const Index& index) {
  if (const std::optional<double> number = number_of(value))
    return in_dtype(*number, *number, value->dtype());
  if (const std::optional<Dim> integer = as_range(value, index)) return position(*integer);
  std::optional<int64_t> diagonal;
  if (index.rank() >= 2) {
    const Index own = matrix_of(index), pair = matrix_of(index_);
    const Dim shift = (own[1] - own[0]) - (pair[1] - pair[0]);
    if (shift.is_static()) diagonal = shift.value();
  }
  const auto [entry, added] = scanned_.try_emplace({value->id, diagonal, keys_});
  if (added) entry->second = scan(value->data, diagonal, keys_);
  return entry->second;
}

Bounds Prover::of_elementwise(const Node& node, const Index& index) {
  const DType dtype = node.output()->dtype();
  std::vector<Bounds> in;
  for (const Value* input : node.inputs)
    in.push_back(visit(input, broadcast_index(index, input->shape(), node.output()->shape())));
  const Bounds &a = in.front(), &b = in.back();
  if (node.is("Cast")) return cast(a, dtype);
  if (node.is("Where")) return choice(in[0], in[1], in[2]);
  if (node.is("MaskedFill")) return choice(in[1], in[2], in[0]);
  if (!dtype.is_bool()) return arithmetic(node, a, b);

  if (node.is("Less") || node.is("LessEqual")) return compare(a, b, node.is("LessEqual"));
  if (node.is("Greater") || node.is("GreaterEqual")) return compare(b, a, node.is("GreaterEqual"));
  if (node.is("Equal") || node.is("NotEqual")) {
    const Bounds equal = both(compare(a, b, true), compare(b, a, true));
    return node.is("Equal") ? equal : negation(equal);
  }
  if (node.is("LogicalNot") || node.is("BitwiseNot")) return negation(a);
  if (node.is("LogicalAnd") || node.is("BitwiseAnd")) return both(a, b);
  if (node.is("LogicalOr") || node.is("BitwiseOr")) return negation(both(negation(a), negation(b)));
  return kEither;
}

Bounds Prover::compare(const Bounds& a, const Bounds& b, bool or_equal) const {
  if (a.integer && b.integer) {
    const Index pair = matrix_of(index_);
    const Dim gap("keys between");
    const Dim excess = *a.integer - *b.integer + (or_equal ? 0 : 1);
    const Dim here = keys_ == Keys::kUpToQuery ? excess.substitute(pair[0], pair[1] + gap)
                                               : excess.substitute(pair[1], pair[0] + 1 + gap);
    return provably_at_most(here, 0) ? kTrue : provably_at_most(1, here) ? kFalse : kEither;
  }
  if (!a.is_known() || !b.is_known()) return kEither;
  if (or_equal ? a.high <= b.low : a.high < b.low) return kTrue;
  return (or_equal ? a.low > b.high : a.low >= b.high) ? kFalse : kEither;
}

}  // namespace plait::passes::attention
