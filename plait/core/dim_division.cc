// Floor division, and the other operations that make an atom only when they cannot simplify.
#include <algorithm>
#include <iterator>
#include <numeric>
#include <utility>

#include "plait/core/dim.h"
#include "plait/core/dim_internal.h"

namespace plait {
namespace {

// `term` / `divisor`, if that is exact.
std::optional<Term> divide_term(const Term& term, const Term& divisor) {
  if (divisor.coefficient != -1 && term.coefficient % divisor.coefficient != 0) return std::nullopt;
  const auto before = [](const AtomPtr& a, const AtomPtr& b) { return compare_atoms(*a, *b) < 0; };
  if (!std::ranges::includes(term.factors, divisor.factors, before)) return std::nullopt;
  Term quotient{floor_divide(term.coefficient, divisor.coefficient), {}};
  std::ranges::set_difference(term.factors, divisor.factors, std::back_inserter(quotient.factors),
                              before);
  return quotient;
}

// Each term of the dividend can be taken alone.
Division divide_by_term(const Dim& dividend, const Term& divisor) {
  std::vector<Term> quotient;
  std::vector<Term> remainder = dividend.terms();
  for (Term& term : remainder) {
    if (std::optional<Term> part = divide_term(term, divisor)) {
      quotient.push_back(*std::move(part));
      term.coefficient = 0;
    } else if (term.factors.empty() && divisor.factors.empty()) {
      quotient.push_back({floor_divide(term.coefficient, divisor.coefficient), {}});
      term.coefficient = Dim(term.coefficient) % divisor.coefficient;
    }
  }
  if (quotient.empty()) return {0, dividend};
  return {Dim::from_terms(std::move(quotient)), Dim::from_terms(std::move(remainder))};
}

bool provably_below(const Dim& value, const Dim& limit) {
  return provably_at_most(0, value) && provably_at_most(value, limit - 1);
}

// `a / b` for a static b > 1, when no term of `a` divides exactly.
Dim divide_remainder(const Dim& a, int64_t b) {
  for (const Term& term : a.terms()) {
    // (x / c + y) / b is (x + c * y) / (c * b).
    const Dim part = Dim::from_terms({term});
    const Atom* inner = part.atom();
    if (inner != nullptr && inner->kind == Atom::Kind::kDivide && inner->right.is_static()) {
      return (inner->left + inner->right * (a - part)) / (inner->right * b);
    }
    // (g * x + y) / (g * c) is x / c if 0 <= y < g.
    const int64_t common = std::gcd(term.coefficient, b);
    if (common == 1 || term.factors.empty()) continue;
    const auto [quotient, remainder] = divide_terms(a, common);
    if (provably_below(remainder, common)) return quotient / (b / common);
  }
  return make_atom(Atom::Kind::kDivide, "", a, b);
}

// Whether `b` is 1 whenever `a` is.
bool one_implies_one(const Dim& a, const Dim& b) {
  return a.atom() != nullptr && b.substitute(a, 1) == 1;
}

// Whether `b` is among the extents that were broadcast to give `a`.
bool absorbs(const Dim& a, const Dim& b) {
  const Atom* atom = a.atom();
  return a == b || (atom != nullptr && atom->kind == Atom::Kind::kBroadcast &&
                    (absorbs(atom->left, b) || absorbs(atom->right, b)));
}

Dim make_symmetric(Atom::Kind kind, const Dim& a, const Dim& b) {
  return Dim::compare(a, b) < 0 ? make_atom(kind, "", a, b) : make_atom(kind, "", b, a);
}

}  // namespace

int64_t floor_divide(int64_t a, int64_t b) {
  if (b == 0) return 0;
  if (b == -1) return (-Dim(a)).value();
  return a / b - (a % b != 0 && (a < 0) != (b < 0) ? 1 : 0);
}

Division divide_terms(const Dim& dividend, const Dim& divisor) {
  constexpr int kMaxSteps = 64;
  const std::vector<Term> terms = divisor.terms();
  const Term& leading = terms.front();
  if (terms.size() == 1) return divide_by_term(dividend, leading);
  Division result{0, dividend};
  for (int step = 0; step < kMaxSteps; ++step) {
    std::optional<Term> next;
    for (const Term& term : result.remainder.terms()) {
      next = divide_term(term, leading);
      if (next) break;
    }
    if (!next) break;
    const Dim part = Dim::from_terms({*next});
    result.quotient += part;
    result.remainder -= part * divisor;
  }
  return result;
}

// Where the divisor is symbolic, a factor that cancels is taken not to be zero: 6*n / n is 6.
Dim operator/(const Dim& a, const Dim& b) {
  if (a.is_static() && b.is_static()) return floor_divide(a.value(), b.value());
  if (a == 0 || b == 0) return 0;
  if (b == 1) return a;
  if (b.is_static() && b.value() < 0) return -a / -b;
  const auto [quotient, remainder] = divide_terms(a, b);
  if (remainder == 0 || provably_below(remainder, b)) return quotient;
  if (b.is_static()) return quotient + divide_remainder(remainder, b.value());
  if (b.terms().size() > 1) return make_atom(Atom::Kind::kDivide, "", a, b);
  return quotient + make_atom(Atom::Kind::kDivide, "", remainder, b);
}

Dim operator%(const Dim& a, const Dim& b) { return a - b * (a / b); }

Dim ceil_div(const Dim& a, const Dim& b) { return (a + (b - 1)) / b; }

Dim min(const Dim& a, const Dim& b) {
  if (provably_at_most(a, b)) return a;
  return provably_at_most(b, a) ? b : make_symmetric(Atom::Kind::kMin, a, b);
}

Dim max(const Dim& a, const Dim& b) {
  if (provably_at_most(a, b)) return b;
  return provably_at_most(b, a) ? a : make_symmetric(Atom::Kind::kMax, a, b);
}

Dim broadcast(const Dim& a, const Dim& b) {
  if (a == 1 || b == 1) return a == 1 ? b : a;
  if (a.is_static() || b.is_static()) return a.is_static() ? a : b;
  if (absorbs(a, b) || provably_at_most(2, a) || one_implies_one(a, b)) return a;
  if (absorbs(b, a) || provably_at_most(2, b) || one_implies_one(b, a)) return b;
  return make_symmetric(Atom::Kind::kBroadcast, a, b);
}

}  // namespace plait
