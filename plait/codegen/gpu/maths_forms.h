// The formulas that only GPUs need, at both widths of float. Each takes any operands.
#pragma once

#include <functional>
#include <vector>

#include "plait/codegen/math_forms.h"

namespace plait::codegen::gpu::maths {

using formula::Number;

// A polynomial of `terms` terms that is nearly the best for a power series from `low` to `high`.
Number economized(Number x, double low, double high, int terms,
                  const formula::Coefficient& coefficient);

// x 2^n, rounded once, for x near 1 and an integer n of its width that is within twice the range of
// exponents.
Number scaled(Number x, Number n);

// `usual`, or where `rare` is true what `instead` gives. That runs in a branch, and so must write
// to the emitter that it is handed.
std::vector<Number> unless(Number rare, const std::vector<Number>& usual,
                           const std::function<std::vector<Number>(loops::Emitter&)>& instead);

// maths_powers.cc
Number exp(Number x);
Number log2(Number x);
Number log10(Number x);
Number pow(Number x, Number y);
Number sinh(Number x);
Number cosh(Number x);
Number tanh(Number x);
Number asinh(Number x);
Number acosh(Number x);
Number atanh(Number x);

// maths_periods.cc
Number sin(Number x);
Number cos(Number x);
Number tan(Number x);
Number atan(Number x);
Number atan2(Number y, Number x);
Number fmod(Number x, Number y);

}  // namespace plait::codegen::gpu::maths
