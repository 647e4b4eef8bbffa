// Proves inequalities by eliminating one atom at a time. With the polynomial written as
// `slope * atom + rest`, the sign of the slope says which of the atom's bounds is the worst case.
#include <algorithm>

#include "plait/core/dim.h"
#include "plait/core/dim_internal.h"
#include "plait/core/error.h"

namespace plait {
namespace {

// The atom to eliminate first: one that may hold others goes before those that it may hold.
AtomPtr outermost_atom(const std::vector<Term>& terms) {
  const auto depth = [](const Atom& atom) { return atom.is_symbol() ? 0 : atom.weight; };
  AtomPtr best;
  for (const Term& term : terms) {
    for (const AtomPtr& atom : term.factors) {
      if (atom->kind == Atom::Kind::kSize) continue;
      const auto priority = [&](const AtomPtr& candidate) {
        const bool indexed = Dim::from_atom(candidate).any_atom(
            [](const AtomPtr& inner) { return inner->kind == Atom::Kind::kIndex; });
        return std::pair(indexed, depth(*candidate));
      };
      if (best == nullptr || priority(atom) > priority(best)) best = atom;
    }
  }
  return best;
}

class Prover {
 public:
  bool nonnegative(const Dim& value) {
    if (value.is_static()) return value.value() >= 0;
    if (--steps_ < 0) return false;
    const std::vector<Term> terms = value.terms();
    const AtomPtr atom = outermost_atom(terms);
    if (atom == nullptr) {
      return std::ranges::all_of(terms, [](const Term& term) { return term.coefficient > 0; });
    }
    const auto [slope, rest] = divide_terms(value, Dim::from_atom(atom));
    const auto holds_at = [&](const Dim& bound) { return nonnegative(slope * bound + rest); };
    const Dim& left = atom->left;
    const Dim& right = atom->right;
    switch (atom->kind) {
      case Atom::Kind::kIndex:
        if (nonnegative(slope)) return holds_at(0);
        return nonnegative(-slope) ? holds_at(left - 1) : holds_at(0) && holds_at(left - 1);
      case Atom::Kind::kDivide:
        return right.is_static() ? static_quotient(slope, rest, left, right)
                                 : symbolic_quotient(slope, rest, left, right);
      default: {
        // The atom equals one of its operands. Each of them also bounds a min from above, and a
        // max from below.
        const bool either = (atom->kind == Atom::Kind::kMin && nonnegative(-slope)) ||
                            (atom->kind == Atom::Kind::kMax && nonnegative(slope));
        return either ? holds_at(left) || holds_at(right) : holds_at(left) && holds_at(right);
      }
    }
  }

 private:
  // For d > 0, d * (x / d) lies in [x - d + 1, x], and p >= 0 exactly when d * p + d - 1 >= 0.
  bool static_quotient(const Dim& slope, const Dim& rest, const Dim& x, const Dim& d) {
    const auto holds_at = [&](const Dim& multiple) {
      return nonnegative(slope * multiple + d * rest + (d - 1));
    };
    if (nonnegative(slope)) return (nonnegative(x) && nonnegative(rest)) || holds_at(x - d + 1);
    return nonnegative(-slope) && holds_at(x);
  }

  bool symbolic_quotient(const Dim& slope, const Dim& rest, const Dim& x, const Dim& d) {
    if (!nonnegative(x) || !nonnegative(d)) return false;
    if (nonnegative(slope)) return nonnegative(rest);
    if (!nonnegative(-slope)) return false;
    if (slope == -1 && nonnegative(d * (rest + 1) - 1 - x)) return true;
    const auto [multiple, remainder] = divide_terms(slope, d);
    if (remainder == 0 && nonnegative(-multiple) && nonnegative(multiple * x + rest)) return true;
    return nonnegative(slope * x + rest);
  }

  int steps_ = 200;  // Case splits could otherwise take exponential time.
};

}  // namespace

bool provably_at_most(const Dim& a, const Dim& b) {
  if (a.is_static() && b.is_static()) return a.value() <= b.value();
  try {
    return a == b || Prover().nonnegative(b - a);
  } catch (const Error&) {
    return false;  // The proof's own arithmetic overflowed.
  }
}

}  // namespace plait
