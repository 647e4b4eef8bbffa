// The formulas that every kind of processor shares. Each is free of branches and tables, holds
// whether or not a multiply-add rounds twice, and uses no float wider than its operand. Unless
// noted, it takes `float32` or `float64`.
#pragma once

#include <functional>
#include <limits>
#include <optional>
#include <vector>

#include "plait/codegen/formula.h"

namespace plait::codegen::formula {

constexpr double kInfinity = std::numeric_limits<double>::infinity();
constexpr double kNan = std::numeric_limits<double>::quiet_NaN();

inline bool is_single(Number x) { return x.reg.dtype == DType::kFloat32; }
// Of two choices, that for the dtype of `x`.
template <typename T>
T by_width(Number x, T for_single, T for_double) {
  return is_single(x) ? for_single : for_double;
}
inline int mantissa_bits(Number x) { return by_width(x, 23, 52); }
inline int exponent_bias(Number x) { return by_width(x, 127, 1023); }
// Adding this rounds to an integer, which is then the low bits of the sum.
inline double rounder(Number x) { return by_width(x, 0x1.8p23, 0x1.8p52); }
// ln 2 in two parts. The first has few enough bits that its product with an exponent is exact.
double ln2_high(Number x);
double ln2_low(Number x);

// Coefficients go from the lowest degree up.
Number polynomial(Number x, const std::vector<double>& coefficients);
using Coefficient = std::function<double(int)>;
std::vector<double> first_terms(int terms, const Coefficient& coefficient);
inline Number series(Number x, int terms, const Coefficient& coefficient) {
  return polynomial(x, first_terms(terms, coefficient));
}
double inverse_factorial(int n);
// 1 for an even `k`, else -1.
inline double alternate(int k) { return k % 2 == 0 ? 1 : -1; }

// x = n ln 2 + rest, where n is an integer, and |rest| is at most (ln 2) / 2.
struct PowerOfTwo {
  PowerOfTwo(Number x, int bias);

  // e^rest - 1. If `rough`, to the precision of `float32` alone.
  Number excess(bool rough = false) const;

  Number rest;
  Number exponent;  // n + bias, where the bits of a float have it.
};

// x = 2^n m, where m lies between the square roots of 1/2 and 2.
struct Factors {
  // For x that is positive, normal and finite.
  static Factors of_normal(Number x);
  // It may be subnormal too.
  static Factors of(Number x);

  // ln m - (m - 1) + extra. `rough` is as above.
  Number log_tail(std::optional<Number> extra = {}, bool rough = false) const;
  // ln x + extra, where that is small.
  Number log(std::optional<Number> extra = {}, bool rough = false) const;

  Number n;  // An `int32`.
  Number m;
};

// `result` where `x` is positive and finite, and elsewhere the logarithm of `x`.
Number with_log_limits(Number x, Number result);

// Of `float32`.
Number exp(Number x);
// (e^x - 1) / 2, for x from the logarithm of the least normal number to that of the greatest.
Number half_expm1(Number x);
Number expm1(Number x);
Number log(Number x);
// ln(2^doublings (1 + x)), for an `int32`.
Number log1p(Number x, std::optional<Number> doublings = {});
Number erf(Number x);
// `atan2`, for operands whose sum is finite, and which are not both 0.
Number angle_of(Number y, Number x);
Number asin(Number x);
Number acos(Number x);

}  // namespace plait::codegen::formula
