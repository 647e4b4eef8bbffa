// The circular functions and `fmod`: what is left of a number once whole periods are taken away.
#include <array>
#include <bit>
#include <cmath>
#include <cstdint>
#include <numbers>
#include <utility>

#include "plait/codegen/gpu/maths_forms.h"
#include "plait/codegen/gpu/maths_pairs.h"

namespace plait::codegen::gpu::maths {
namespace {

using formula::alternate;
using formula::Factors;
using formula::inverse_factorial;
using formula::kInfinity;
using formula::kNan;
using loops::ScalarOp;

// 2/pi, from this many bits before the binary point.
constexpr int kWholeBits = 64;
constexpr std::array<uint32_t, 39> kTwoOverPi = {
    0,          0,          0xA2F9836E, 0x4E441529, 0xFC2757D1, 0xF534DDC0, 0xDB629599, 0x3C439041,
    0xFE5163AB, 0xDEBBC561, 0xB7246E3A, 0x424DD2E0, 0x06492EEA, 0x09D1921C, 0xFE1DEB1C, 0xB129A73E,
    0xE88235F5, 0x2EBB4484, 0xE99C7026, 0xB45F7E41, 0x3991D639, 0x835339F4, 0x9C845F8B, 0xBDF9283B,
    0x1FF897FF, 0xDE05980F, 0xEF2F118B, 0x5A0A6D1F, 0x6D367ECF, 0x27CB09B7, 0x4F463F66, 0x9E5FEA2D,
    0x7527BAC7, 0xEBE5F17B, 0x3D0739F7, 0x8A5292EA, 0x6BFB5FB1, 0x1F8D5D08, 0x56033046};

// A long integer as `uint32` words, the most significant first.
using Words = std::vector<Number>;

// `count` words of the table, from its bit `start`, which is at most `most`. They are chosen by
// halving, since an array with a variable index would cost the common path memory.
Words window(Number start, int most, size_t count) {
  const auto last = static_cast<size_t>(most / 32);
  Words words;
  for (size_t k = 0; k <= last + count; ++k) words.push_back(start.like(kTwoOverPi[k]));
  for (size_t step = std::bit_floor(last); step > 0; step /= 2) {
    const Number stay = equal(start & (32 * step), 0);
    for (size_t k = 0; k < count + step && k + step < words.size(); ++k)
      words[k] = select(stay, words[k], words[k + step]);
  }
  const Number left = start & 31, right = start.like(32) - left;
  for (size_t k = 0; k < count; ++k) {
    words[k] = apply(ScalarOp::kShiftLeft, words[k], left) |
               apply(ScalarOp::kShiftRight, words[k + 1], right);
  }
  words.resize(count);
  return words;
}

// The product wraps at the length of `a`.
Words wrapped_product(const Words& a, const Words& b) {
  const auto wide = [](Number word) { return word.cast(DType::kUInt64); };
  Words result(a.size(), a.front().like(0));
  for (size_t place = 0; place < b.size(); ++place) {
    const Number factor = wide(b[b.size() - 1 - place]);
    Number carry = factor.like(0);
    for (size_t k = a.size(); k-- > place;) {
      const Number sum = wide(a[k]) * factor + wide(result[k - place]) + carry;
      result[k - place] = sum.cast(DType::kUInt32);
      carry = sum >> 32;
    }
  }
  return result;
}

// An angle, as a number of quarter turns and a rest of at most about pi/4.
struct Angle {
  Number quarters;  // An integer of the float's width, of which only the last two bits count.
  Pair rest;
};

// Payne and Hanek's way: of 2/pi, only the bits that leave a fraction of a turn are multiplied.
Angle reduce_large(Number x) {
  const int shift = mantissa_bits(x), width = x.reg.dtype.bits();
  const auto word = [](Number value) { return value.cast(DType::kUInt32); };
  const Number bits = x.bits(),
               mantissa = (bits & ((int64_t{1} << shift) - 1)) | (int64_t{1} << shift);
  const int offset = kWholeBits - 2 - exponent_bias(x) - shift;
  const Words turns = wrapped_product(
      window(word((bits >> shift) + offset), 2 * exponent_bias(x) + 1 + offset, by_width(x, 3, 6)),
      is_single(x) ? Words{word(mantissa)} : Words{word(mantissa >> 32), word(mantissa)});

  // Two bits count quarters. If the next is set, the rest is measured back from the next quarter.
  const Number backward = word((turns[0] << 2).bitcast(DType::kInt32) >> 31);
  Pair fraction{x.like(0), x.like(0)};
  // Four pieces, each exact as a float, outlast the longest run of zeros that any float leaves.
  const int piece_bits = width / 2;
  for (int begin = 0; begin < 4 * piece_bits; begin += piece_bits) {
    const int length = begin == 0 ? piece_bits - 2 : piece_bits;
    const Number piece = ((turns[begin / 32] ^ backward) >> (32 - piece_bits - begin % 32)) &
                         ((int64_t{1} << length) - 1);
    const Pair sum = ordered_sum(fraction.high,
                                 piece.cast(x.reg.dtype) * std::ldexp(1.0, 2 - begin - piece_bits));
    fraction = {sum.high, fraction.low + sum.low};
  }
  const Pair half_pi = is_single(x) ? Pair{x.like(0x1.922p0), x.like(-0x1.2aeef4p-18)}
                                    : Pair{x.like(0x1.921fb5p0), x.like(0x1.110b4611a6263p-26)};
  const auto [high, low] = product(shortened(fraction), half_pi);
  const Pair rest = ordered_sum(high, low);
  const Number sign =
      select(x < kInfinity, select(equal(backward, 0), x.like(1), x.like(-1)), x.like(kNan));
  return {((turns[0] >> 30) - backward).cast(bits.reg.dtype), {rest.high * sign, rest.low * sign}};
}

// For x that is not negative.
Angle reduce(Number x) {
  // Parts of pi/2. Below `most`, three have exact products with n, and two exact differences.
  const double most = by_width(x, 6400.0, 0x1p20);
  const auto parts = by_width<std::array<double, 4>>(
      x, {0x1.922p0, -0x1.2cp-18, 0x1.11p-26, 0x1.68c234p-39},
      {0x1.921fb544p0, 0x1.0b462p-34, -0x1.cb3b399ep-55, 0x1.1701b839a252p-88});
  const Number rounded = mul_add(x, 2 * std::numbers::inv_pi, rounder(x)), n = rounded - rounder(x);
  const Pair rest = ordered_sum(mul_add(n, -parts[1], mul_add(n, -parts[0], x)), n * -parts[2]);
  const std::vector<Number> results =
      unless(x.like(most) < x, {rounded.bits(), rest.high, mul_add(n, -parts[3], rest.low)},
             [&](loops::Emitter& inner) -> std::vector<Number> {
               const Angle angle = reduce_large({&inner, x.reg});
               return {angle.quarters, angle.rest.high, angle.rest.low};
             });
  return {results[0], {results[1], results[2]}};
}

// The point of the unit circle at the angle |x|.
class Circle {
 public:
  explicit Circle(Number x) {
    const auto [quarters, rest] = reduce(abs(x));
    const Number square = rest.high * rest.high;
    const auto from_degree = [&](int first, int terms) {
      return economized(square, 0, 0.62, terms,
                        [&](int k) { return -alternate(k) * inverse_factorial(2 * k + first); });
    };
    quarters_ = quarters;
    sine_ = rest.high + mul_add(rest.high * square, from_degree(3, by_width(x, 3, 6)), rest.low);
    cosine_ = mul_add(square, from_degree(2, by_width(x, 4, 7)), -rest.high * rest.low) + 1;
  }

  // The sine of the angle, after `more` quarter turns.
  Number sine_after(int more) const {
    const DType dtype = sine_.reg.dtype;
    const Number turns = quarters_ + more;
    return flip_sign(select(equal(turns & 1, 0), sine_, cosine_),
                     (turns << (dtype.bits() - 2)).bitcast(dtype));
  }

 private:
  Number quarters_{}, sine_{}, cosine_{};  // The last two are those of the rest.
};

}  // namespace

Number sin(Number x) { return flip_sign(Circle(x).sine_after(0), x); }

Number cos(Number x) { return Circle(x).sine_after(1); }

Number tan(Number x) {
  const Circle circle(x);
  const Number sine = circle.sine_after(0);
  return flip_sign(sine / circle.sine_after(1), x);
}

Number atan(Number x) { return angle_of(at_least(at_most(x, 0x1p60), -0x1p60), x.like(1)); }

Number atan2(Number y, Number x) {
  // Both are scaled so that their sum and its reciprocal are normal. Beside an infinity, which
  // becomes 1, a finite number is 0.
  const Number size = abs(x) + abs(y), one = x.like(1);
  const auto is_infinite = [](Number value) { return equal(abs(value), kInfinity); };
  Number factor =
      select(size < 0x1p-64, x.like(0x1p64), select(size < 0x1p64, one, x.like(0x1p-8)));
  factor = select(is_infinite(x) | is_infinite(y), x.like(0), factor);
  const auto side = [&](Number value, Number is_unit) {
    return select(is_unit, flip_sign(one, value), value * factor);
  };
  const Number up = side(y, is_infinite(y));
  return angle_of(up, side(x, is_infinite(x) | equal(size, 0)));
}

// Long division of the mantissas. A digit of the quotient may be off by one, which only leaves a
// remainder of the other sign, and is so short that every step is exact.
Number fmod(Number x, Number y) {
  loops::Emitter& out = *x.out;
  const DType dtype = x.reg.dtype, integer = x.bits().reg.dtype;
  const Number a = abs(x), b = abs(y);
  const Factors dividend = Factors::of(a), divisor = Factors::of(b);
  const Pair parts = shortened(divisor.m);
  const loops::Register rest = out.local(dividend.m.reg);
  const loops::Register gap = out.local(apply(ScalarOp::kMax, dividend.n - divisor.n, 0).reg);
  // Gives whether more digits remain.
  const auto take_digit = [&](loops::Emitter& step) {
    const Number left{&step, step.read(gap)};
    const Number length = apply(ScalarOp::kMin, left, short_bits(x) - 4);
    const Number scale =
        ((length + exponent_bias(x)).cast(integer) << mantissa_bits(x)).bitcast(dtype);
    const Number shifted = scale * Number{&step, step.read(rest)};
    const Number digit = -apply(ScalarOp::kRound, shifted / divisor.m);
    step.assign(rest, mul_add(digit, parts.low, mul_add(digit, parts.high, shifted)).reg);
    step.assign(gap, (left - length).reg);
    return (length < left).reg;
  };
  const loops::Register running = out.local(take_digit(out));
  loops::BlockEmitter inner(out.kernel());
  loops::Block body = inner.collect([&] { inner.assign(running, take_digit(inner)); });
  out.emit({.opcode = loops::Opcode::kWhile, .operands = {running}, .body = std::move(body)});

  const Number last{&out, out.read(rest)};
  const Number remainder =
      scaled(abs(select(last < 0, last + divisor.m, last)), divisor.n.cast(integer));
  const Number result =
      select((a < kInfinity) & (b.like(0) < b), flip_sign(remainder, x), x.like(kNan));
  return select(a < b, x, result);
}

}  // namespace plait::codegen::gpu::maths
