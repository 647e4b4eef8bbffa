#include "plait/codegen/gpu/ranges.h"

#include <algorithm>
#include <bit>
#include <cmath>

#include "plait/core/error.h"
#include "plait/graph/region.h"

namespace plait::codegen::gpu {
namespace {

// Far beyond any integer, and far enough below the largest float that a product is finite.
constexpr double kVast = 0x1p200;

Range product(Range a, Range b) {
  const auto [low, high] =
      std::minmax({a.low * b.low, a.low * b.high, a.high * b.low, a.high * b.high});
  return {std::max(low, -kVast), std::min(high, kVast)};
}

}  // namespace

bool Range::fits(int bits) const {
  const double limit = std::ldexp(1, bits - 1);
  return low > -limit && high < limit;
}

Ranges::Ranges(std::span<const int64_t> sizes) {
  for (size_t i = 0; i < sizes.size(); ++i) {
    const double most = std::ldexp(1, std::bit_width(static_cast<uint64_t>(sizes[i]))) - 1;
    sizes_[size_symbol(i).atom()->name] = {sizes[i] < 0 ? -most : 0, most};
  }
}

Range Ranges::of(const Dim& dim) const {
  Range sum;
  for (const Term& term : dim.terms()) {
    const auto coefficient = static_cast<double>(term.coefficient);
    Range range{coefficient, coefficient};
    for (const auto& factor : term.factors) range = product(range, of(*factor));
    sum = {sum.low + range.low, sum.high + range.high};
  }
  return sum;
}

Range Ranges::of(const Atom& atom) const {
  if (atom.kind == Atom::Kind::kSize) return sizes_.at(atom.name);
  const Range left = of(atom.left), right = of(atom.right);
  switch (atom.kind) {
    case Atom::Kind::kIndex:
      return {0, std::max(left.high - 1, 0.0)};
    case Atom::Kind::kDivide:
      if (right.low < 0) {
        const double most = std::max(-left.low, left.high);
        return {-most, most};
      }
      return {std::floor(std::min(left.low, 0.0) / std::max(right.low, 1.0)),
              std::floor(std::max(left.high, 0.0) / std::max(right.low, 1.0))};
    case Atom::Kind::kMin:
      return {std::min(left.low, right.low), std::min(left.high, right.high)};
    case Atom::Kind::kMax:
      return {std::max(left.low, right.low), std::max(left.high, right.high)};
    default:
      return {std::min(left.low, right.low), std::max(left.high, right.high)};
  }
}

bool Ranges::is_nonnegative(const Dim& dim) const {
  return of(dim).low >= 0 || provably_at_most(0, dim);
}

}  // namespace plait::codegen::gpu
