// Seeded graphs of many ops, in which fusion and vectorising meet what no one thought to write.
//
// Operands are small whole numbers, so most floats are computed exactly in any order. Each value
// carries bounds on its magnitude and its error, and only exact values are compared or truncated.
#include <algorithm>
#include <cmath>
#include <limits>

#include "plait/plait.h"
#include "tests/conformance/case.h"

namespace plait::conformance {
namespace {

constexpr int kGraphs = 2400;
constexpr int kRarity = 8;
constexpr double kMostElements = 40'000;
constexpr double kSmall = 8;  // What an operand of arithmetic is clipped to.
constexpr double kUnbounded = std::numeric_limits<double>::infinity();

struct Entry {
  const Shape& shape() const { return tensor.shape(); }
  DType dtype() const { return tensor.dtype(); }
  int rank() const { return tensor.rank(); }
  // The same numbers, rearranged.
  Entry moved(Tensor other) const { return {std::move(other), magnitude, error}; }

  Tensor tensor;
  double magnitude;
  double error = 0;  // If 0, every element is a whole number or infinite.
};

class Generator {
 public:
  explicit Generator(Builder& builder) : b_(builder), random_(builder.random()) {
    const std::array<int64_t, kRuns> n = {random_.between(2, 40), 0, 1, random_.between(2, 70)};
    add_dimension(n);
    add_dimension({random_.between(2, 20), random_.between(0, 3), random_.between(1, 35), 1});
    // It broadcasts with the first.
    add_dimension({1, 0, 1, n[3]});
  }

  void build() {
    using Move = Entry (Generator::*)(const Entry&);
    const std::vector<Move> moves = {&Generator::view,    &Generator::view,     &Generator::view,
                                     &Generator::combine, &Generator::combine,  &Generator::combine,
                                     &Generator::map,     &Generator::convert,  &Generator::select,
                                     &Generator::reduce,  &Generator::reduce,   &Generator::gather,
                                     &Generator::pad,     &Generator::concat,   &Generator::matmul,
                                     &Generator::write,   &Generator::normalise};
    Shape shape;
    for (int64_t rank = random_.between(1, 3); shape.rank() < rank || !fits(shape);) {
      if (shape.rank() == rank) shape.clear();
      shape.push_back(extent());
    }
    pool_.push_back(fresh(shape, any_dtype()));
    for (int64_t count = random_.between(3, 12); std::ssize(pool_) <= count;) {
      const Entry x = random_.one_in(4) ? random_.pick(pool_) : pool_.back();
      const Entry result = (this->*random_.pick(moves))(x);
      if (fits(result.shape()) && result.rank() <= 5) pool_.push_back(result);
    }
    for (const Entry& entry : pool_) {
      if (&entry != &pool_.back() && !random_.one_in(8)) continue;
      // The device and the reference may each be this far from the truth.
      b_.check(entry.tensor, {0, 2 * entry.error / epsilon(entry.dtype()), false});
    }
  }

 private:
  void add_dimension(const std::array<int64_t, kRuns>& sizes) {
    named_.push_back(b_.dimension(sizes));
    for (int run = 0; run < kRuns; ++run) sizes_[run][named_.back().to_string()] = sizes[run];
  }
  double most(const Dim& dim) const {
    int64_t result = 0;
    for (const Sizes& sizes : sizes_) result = std::max(result, dim.evaluate(sizes));
    return static_cast<double>(result);
  }
  bool never_empty(const Dim& dim) const {
    return std::ranges::all_of(sizes_, [&](const Sizes& s) { return dim.evaluate(s) > 0; });
  }
  bool fits(const Shape& shape) const { return most(shape.numel()) <= kMostElements; }
  int64_t axis_of(const Entry& x) { return random_.between(0, x.rank() - 1); }

  Dim extent() {
    if (random_.one_in(3)) return named_[random_.between(0, 1)];
    return random_.pick<int64_t>({1, 2, 2, 3, 3, 4, 5, 6, 8, 16, 17, 33});
  }
  DType any_dtype() {
    if (random_.one_in(2)) return DType::kFloat32;
    return DType::all()[random_.between(1, std::ssize(DType::all()) - 1)];
  }

  // An input's dimensions must be plain, so others are cut from a longer one.
  Tensor source(const Shape& shape, DType dtype, const Samples& samples, bool may_be_constant) {
    if (shape.is_static())
      return b_.operand(may_be_constant && random_.one_in(3), shape, dtype, samples);
    const auto plain = [](const Dim& d) {
      return d.is_static() || (d.atom() && d.atom()->is_symbol());
    };
    if (std::ranges::all_of(shape, plain)) return b_.input(shape, dtype, samples);
    Shape starts = Shape::filled(shape.size(), 0), larger;
    for (const Dim& dim : shape)
      larger.push_back(plain(dim) ? dim : Dim(static_cast<int64_t>(most(dim))));
    return record(
        op_named("Slice"), {b_.input(larger, dtype, samples)},
        {{"starts", starts}, {"sizes", shape}, {"steps", Ints::filled(shape.size(), 1)}})[0];
  }
  Entry fresh(const Shape& shape, DType dtype) {
    return {source(shape, dtype, whole(dtype.is_unsigned() ? 0 : -3, 3), true), 3};
  }

  // The bounds of a result whose true value is at most `magnitude`, after `roundings` roundings.
  static Entry rounded(const Tensor& tensor, double magnitude, double error, double roundings = 1) {
    if (!tensor.dtype().is_float()) return {tensor, kUnbounded};
    const double unit = epsilon(tensor.dtype());
    if (error > 0 || magnitude * unit > 1) error += roundings * unit * (magnitude + error);
    return {tensor, magnitude, error};
  }
  // Integers wrap in the same way everywhere, so they may be of any size.
  static Entry small(const Entry& x) {
    if (!x.dtype().is_float() || x.magnitude <= kSmall) return x;
    return {ops::clip(x.tensor, -kSmall, kSmall), kSmall, x.error};
  }

  // Something of the dtype of `x` that broadcasts to its shape.
  Entry partner(const Entry& x) {
    std::vector<Entry> matches;
    for (const Entry& entry : pool_) {
      const int lead = x.rank() - entry.rank();
      bool fits = lead >= 0 && entry.dtype() == x.dtype();
      for (int i = 0; fits && i < entry.rank(); ++i) {
        fits = entry.shape()[i] == 1 || entry.shape()[i] == x.shape()[lead + i];
      }
      if (fits) matches.push_back(entry);
    }
    if (!matches.empty() && !random_.one_in(3)) {
      const Entry match = random_.pick(matches);
      if (match.rank() == 0 || !random_.one_in(3)) return match;
      return match.moved(ops::flip_(match.tensor, axis_of(match)));
    }
    Shape shape = x.shape().slice(random_.one_in(2) ? 0 : random_.between(0, x.rank()), x.rank());
    for (Dim& dim : shape) {
      if (random_.one_in(4)) dim = 1;
    }
    return fresh(shape, x.dtype());
  }

  // An alias of `x` that shows no element twice.
  Tensor alias(const Tensor& x) {
    if (x.rank() == 0) return ops::unsqueeze_(x, 0);
    const int64_t axis = random_.between(0, x.rank() - 1);
    const Shape& shape = x.shape();
    switch (random_.between(0, 4)) {
      case 0: {
        Ints order = Ints::range(0, x.rank());
        for (int64_t i = 1; i < x.rank(); ++i) std::swap(order[i], order[random_.between(0, i)]);
        return ops::transpose_(x, order);
      }
      case 1: {
        const int64_t end = std::min<int64_t>(axis + random_.between(2, 3), x.rank());
        const Shape merged = {shape.slice(axis, end).numel()};
        return ops::reshape_(
            x, shape.slice(0, axis).append(merged).append(shape.slice(end, x.rank())));
      }
      case 2: {
        int64_t factor = random_.between(2, 4);
        while (shape[axis] % factor != 0) --factor;
        Shape parts = {factor, shape[axis] / factor};
        if (random_.one_in(2)) std::swap(parts[0], parts[1]);
        return ops::reshape_(
            x, shape.slice(0, axis).append(parts).append(shape.slice(axis + 1, x.rank())));
      }
      case 3:
        return ops::slice_(x, {}, {}, random_.pick<int64_t>({-2, -1, -1, 2, 3}), axis);
      default: {
        const int64_t start = random_.pick<int64_t>({-20, -3, 0, 0, 1, 1});
        const int64_t stop = random_.pick<int64_t>({-1, 3, 18, 1000});
        return ops::slice_(x, start, stop, random_.between(1, 2), axis);
      }
    }
  }

  // A copy, so that no entry of the pool changes when another is written.
  Entry view(const Entry& x) {
    if (!random_.one_in(6)) return x.moved(ops::clone(alias(x.tensor)));
    const int64_t axis = random_.between(0, x.rank());
    const Tensor raised = ops::unsqueeze(x.tensor, axis);
    return x.moved(ops::broadcast_to(raised, raised.shape().with(axis, extent())));
  }

  Entry combine(const Entry& given) {
    Entry x = small(given);
    Entry y = small(partner(x));
    if (x.rank() > 0 && x.shape().back() == named_[0] && random_.one_in(3)) {
      y = fresh({named_[2]}, x.dtype());
    }
    if (random_.one_in(2)) std::swap(x, y);
    const double sum = x.magnitude + y.magnitude;
    const double errors = x.error + y.error;
    switch (random_.between(0, x.dtype().is_float() ? 4 : 7)) {
      case 0:
        return rounded(x.tensor + y.tensor, sum, errors);
      case 1:
        return rounded(x.tensor - y.tensor, sum, errors);
      case 2:
        return rounded(x.tensor * y.tensor, x.magnitude * y.magnitude, errors * (sum + errors));
      case 3:
        return {ops::maximum(x.tensor, y.tensor), sum, errors};
      case 4:
        return {ops::minimum(x.tensor, y.tensor), sum, errors};
      case 5:
        return {x.tensor ^ y.tensor, kUnbounded};
      case 6:
        return {ops::floor_divide(x.tensor, y.tensor), kUnbounded};
      default:
        return {ops::shift_left(x.tensor, y.tensor), kUnbounded};
    }
  }

  Entry map(const Entry& given) {
    if (!given.dtype().is_float() || random_.one_in(2)) {
      using Map = Tensor (*)(const Operand&);
      const Tensor result = random_.pick<Map>({ops::neg, ops::abs, ops::relu})(given.tensor);
      return given.dtype().is_float() ? given.moved(result) : Entry{result, kUnbounded};
    }
    // None of these has a slope above 2.
    const Entry x = small(given);
    const Tensor result = (random_.one_in(2)   ? ops::tanh
                           : random_.one_in(2) ? ops::erf
                                               : ops::sigmoid)(x.tensor);
    return {result, 1, 2 * x.error + 4 * epsilon(x.dtype())};
  }

  Entry convert(const Entry& given) {
    const DType to = any_dtype();
    if (!given.dtype().is_float()) {
      if (!to.is_float()) return {ops::cast(given.tensor, to), kUnbounded};
      return {ops::cast(given.tensor % 7, to), 6};
    }
    const Entry x = small(given);
    if (to.is_float()) return rounded(ops::cast(x.tensor, to), x.magnitude, x.error);
    return x.error > 0 ? x : Entry{ops::cast(x.tensor, to), kUnbounded};
  }

  Entry select(const Entry& x) {
    const Entry y = partner(x);
    const Entry test = x.error > 0 ? fresh(x.shape(), x.dtype()) : x;
    const Tensor condition =
        y.error > 0 || random_.one_in(2) ? test.tensor > 1 : test.tensor < y.tensor;
    return {ops::where(condition, y.tensor, x.tensor), std::max(x.magnitude, y.magnitude),
            std::max(x.error, y.error)};
  }

  // Often its result is broadcast back, as in a norm.
  Entry reduce(const Entry& given) {
    if (given.rank() == 0) return view(given);
    const Entry x = small(given);
    Ints axes = axis_of(x);
    if (const int64_t other = axis_of(x); other > axes[0]) axes.push_back(other);
    const bool keep = random_.one_in(2);
    const double count = most(x.shape().select(axes).numel());
    Entry result;
    if (random_.one_in(2) && (count < 2000 || x.dtype() != DType::kFloat16)) {
      const double roundings = 1 + accumulated(x.dtype(), count).absolute;
      result = rounded(ops::cast(ops::sum(x.tensor, axes, keep), x.dtype()), x.magnitude * count,
                       x.error * count, roundings);
    } else if (axes.size() == 1 && x.error == 0 && never_empty(x.shape()[axes[0]]) &&
               random_.one_in(3)) {
      return {ops::argmax(x.tensor, axes[0], keep), kUnbounded};
    } else {
      result = {(random_.one_in(2) ? ops::max : ops::min)(x.tensor, axes, keep), kUnbounded,
                x.error};
    }
    if (!keep || random_.one_in(3)) return result;
    const Entry total = small(result);
    return rounded(x.tensor - total.tensor, x.magnitude + total.magnitude, x.error + total.error);
  }

  Entry normalise(const Entry& given) {
    if (given.rank() == 0 || !given.dtype().is_float() || given.error > 0.01) return map(given);
    const Entry x = small(given);
    const int64_t axis = axis_of(x);
    const double roundings = 8 + accumulated(x.dtype(), 32 + most(x.shape()[axis])).absolute;
    return {ops::softmax(x.tensor, axis), 1, 3 * x.error + roundings * epsilon(x.dtype())};
  }

  Entry gather(const Entry& x) {
    if (x.rank() == 0) return view(x);
    const int64_t axis = axis_of(x);
    const Dim& length = x.shape()[axis];
    // An axis that may be empty gets as many indices as it has elements.
    const Dim count = never_empty(length) ? extent() : length;
    const bool along = random_.one_in(2);
    const Shape shape = along ? x.shape().with(axis, count) : Shape{count};
    if (!fits(shape)) return x;
    const DType dtype = random_.pick<DType>({DType::kInt64, DType::kInt32, DType::kUInt8});
    Tensor indices = source(shape, dtype, indices_into(length), length.is_static());
    if (dtype.is_signed() && random_.one_in(3)) indices = -1 - indices;
    return x.moved(along ? ops::take_along_axis(x.tensor, indices, axis)
                         : ops::index_select(x.tensor, indices, axis));
  }

  Entry pad(const Entry& x) {
    Shape before, after;
    for (int i = 0; i < x.rank(); ++i) {
      before.push_back(random_.pick<int64_t>({0, 0, 0, 1, 3}));
      after.push_back(random_.pick<int64_t>({0, 0, 0, 1, 2}));
    }
    return {ops::pad(x.tensor, before, after, random_.between(0, 2)), x.magnitude + 2, x.error};
  }

  Entry concat(const Entry& x) {
    if (x.rank() == 0) return view(x);
    const int64_t axis = axis_of(x);
    const Shape other = x.shape().with(axis, extent());
    if (!fits(other)) return x;
    std::vector<Tensor> parts = {x.tensor, fresh(other, x.dtype()).tensor};
    if (random_.one_in(2)) parts.push_back(ops::slice(x.tensor, {}, {}, -2, axis));
    std::swap(parts[0], parts[random_.between(0, 1)]);
    return {ops::concat(parts, axis), x.magnitude + 3, x.error};
  }

  Entry matmul(const Entry& given) {
    if (given.rank() < 2 || most(given.shape().back()) > 100) return reduce(given);
    const Entry x = small(given);
    Ints swapped = Ints::range(0, x.rank());
    std::swap(swapped[x.rank() - 1], swapped[x.rank() - 2]);
    const Entry w = random_.one_in(3) ? x.moved(ops::transpose(x.tensor, swapped))
                                      : fresh({x.shape().back(), extent()}, x.dtype());
    const double depth = most(x.shape().back());
    const double errors = x.error + w.error;
    return rounded(ops::matmul(x.tensor, w.tensor), depth * x.magnitude * w.magnitude,
                   depth * errors * (x.magnitude + w.magnitude + errors),
                   1 + accumulated(x.dtype(), depth).absolute);
  }

  // The source may be a view of the target itself.
  Entry write(const Entry& given) {
    const Entry x = small(given);
    const Tensor whole = ops::clone(x.tensor);
    Entry part = x.moved(alias(whole));
    if (random_.one_in(2)) part.tensor = alias(part.tensor);
    const Entry y = random_.one_in(3) ? part.moved(ops::flip_(part.tensor)) : small(partner(part));
    if (random_.one_in(3)) pool_.push_back(part.moved(ops::clone(part.tensor)));
    (random_.one_in(2) ? ops::add_ : ops::copy_)(part.tensor, y.tensor);
    return rounded(whole, x.magnitude + y.magnitude, x.error + y.error);
  }

  Builder& b_;
  Random& random_;
  std::vector<Dim> named_;
  std::array<Sizes, kRuns> sizes_;
  std::vector<Entry> pool_;
};

}  // namespace

Cases random_graphs() {
  Cases cases;
  for (int i = 0; i < kGraphs; ++i) {
    cases.push_back({cat("random graph ", i), [](Builder& b) { Generator(b).build(); }, kRarity});
  }
  return cases;
}

}  // namespace plait::conformance
