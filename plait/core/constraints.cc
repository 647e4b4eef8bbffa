#include "plait/core/constraints.h"

#include <algorithm>
#include <memory>
#include <numeric>

#include "plait/core/error.h"

namespace plait {
namespace {

// In entries of rows, each of which takes some nanoseconds.
constexpr int64_t kBudget = 4'000'000;
constexpr int64_t kEliminationBudget = 200'000;
// A coefficient beyond this is no size, and sums of lesser ones cannot overflow.
constexpr int64_t kLargestCoefficient = int64_t{1} << 60;

using Sum = std::vector<std::pair<size_t, int64_t>>;

Sum constant(int64_t value) { return {{0, value}}; }

Sum operator+(Sum a, const Sum& b) {
  a.insert(a.end(), b.begin(), b.end());
  return a;
}

Sum operator-(Sum a) {
  for (auto& [variable, coefficient] : a) coefficient = -coefficient;
  return a;
}

Sum operator-(Sum a, const Sum& b) { return std::move(a) + -b; }

int64_t checked(int64_t coefficient) {
  if (coefficient > kLargestCoefficient || coefficient < -kLargestCoefficient)
    fail(ErrorKind::kValue, "a coefficient is too large to reason about");
  return coefficient;
}

LinearRow row_of(const Sum& sum, size_t length) {
  LinearRow row(length);
  for (const auto& [variable, coefficient] : sum)
    row[variable] = checked(row[variable] + coefficient);
  return row;
}

bool is_index(const std::shared_ptr<const Atom>& atom) { return atom->kind == Atom::Kind::kIndex; }

}  // namespace

// A relation that is beyond the arithmetic is left out, which can only make the rest easier to
// meet.

void Constraints::require_equal(const Sided& a, const Sided& b) {
  try {
    Sum sum = difference(a, b);
    facts_.zero.push_back(std::move(sum));
  } catch (const Error&) {
    return;
  }
}

void Constraints::require_at_most(const Sided& a, const Sided& b, int64_t gap) {
  try {
    Sum sum = difference(b, a) - constant(checked(gap));
    facts_.nonnegative.push_back(std::move(sum));
  } catch (const Error&) {
    return;
  }
}

bool Constraints::may_hold() {
  try {
    int64_t budget = kBudget;
    const Facts facts = facts_;
    return search(facts, cases_, 0, budget);
  } catch (const Error&) {
    return true;
  }
}

Sum Constraints::difference(const Sided& a, const Sided& b) {
  Sum first = sum_of(a.value, a.side);
  return std::move(first) - sum_of(b.value, b.side);
}

Sum Constraints::sum_of(const Dim& value, int side) {
  Sum sum;
  for (const Term& term : value.terms()) {
    std::vector<size_t> factors;
    for (const auto& atom : term.factors)
      factors.push_back(variable_of(Dim::from_atom(atom), side));
    sum.emplace_back(product_of(std::move(factors)), checked(term.coefficient));
  }
  return sum;
}

size_t Constraints::variable_of(const Dim& dim, int side) {
  const bool varies = dim.any_atom(is_index);
  if (!varies) side = 0;
  for (auto [entry, end] = atoms_.equal_range(dim.hash()); entry != end; ++entry) {
    const auto& [known, variable] = entry->second;
    if (known.side == side && known.value == dim) return variable;
  }
  const Atom& atom = *dim.atom();
  const Sum left = sum_of(atom.left, side);
  const Sum right = sum_of(atom.right, side);
  // Only a factor's sign matters, and there are products only where sizes are named.
  const bool named = dim.any_atom([](const auto& in) { return in->kind == Atom::Kind::kSize; });
  const size_t variable = variables_.size();
  variables_.push_back(
      {{variable}, atom.is_symbol() || (named && provably_at_most(0, dim)), varies});
  atoms_.emplace(dim.hash(), std::pair(Sided{dim, side}, variable));

  const Sum self = {{variable, 1}};
  const Facts is_left = {.zero = {self - left}};
  switch (atom.kind) {
    case Atom::Kind::kSize:
      break;
    case Atom::Kind::kIndex:
      facts_.nonnegative.push_back(left - self - constant(1));
      break;
    case Atom::Kind::kDivide:
      define_quotient(variable, left, right, !provably_at_most(0, atom.right));
      break;
    case Atom::Kind::kMin:
    case Atom::Kind::kMax:
      for (const Sum* operand : {&left, &right}) {
        facts_.nonnegative.push_back(atom.kind == Atom::Kind::kMin ? *operand - self
                                                                   : self - *operand);
      }
      cases_.push_back({is_left, {.zero = {self - right}}});
      break;
    case Atom::Kind::kBroadcast:
      cases_.push_back({is_left, {.zero = {self - right, left - constant(1)}}});
      break;
  }
  return variable;
}

void Constraints::define_quotient(size_t quotient, const Sum& dividend, const Sum& divisor,
                                  bool signed_divisor) {
  Sum remainder = dividend;
  for (const auto& [variable, coefficient] : divisor) {
    std::vector<size_t> factors = variables_[variable].factors;
    factors.push_back(quotient);
    remainder.emplace_back(product_of(std::move(factors)), -coefficient);
  }
  if (divisor.size() == 1 && divisor[0].first == 0 && !signed_divisor) {
    facts_.nonnegative.push_back(remainder);
    facts_.nonnegative.push_back(divisor - remainder - constant(1));
    return;
  }
  // The remainder gets a variable, so that the definition is an equation, which can be split.
  const Sum rest = {{variables_.size(), 1}};
  variables_.push_back({{variables_.size()}, true, true});
  Cases cases = {{.zero = {remainder - rest}, .nonnegative = {divisor - rest - constant(1)}},
                 {.zero = {divisor, {{quotient, 1}}}}};
  if (signed_divisor) cases.push_back({.nonnegative = {-divisor - constant(1)}});
  cases_.push_back(std::move(cases));
}

size_t Constraints::product_of(std::vector<size_t> factors) {
  if (factors.size() <= 1) return factors.empty() ? 0 : factors.front();
  std::ranges::sort(factors);
  const auto [entry, added] = products_.emplace(factors, variables_.size());
  if (added) {
    Variable product = {factors, true, false};
    for (const size_t factor : factors) {
      product.nonnegative = product.nonnegative && variables_[factor].nonnegative;
      product.varies = product.varies || variables_[factor].varies;
    }
    variables_.push_back(std::move(product));
  }
  return entry->second;
}

// Splits on the size that is a factor of the most products, which is the innermost axis's extent.
Constraints::Cases Constraints::split_equation(const Sum& equation) {
  const LinearRow row = row_of(equation, variables_.size());
  std::map<size_t, int> counts;
  for (size_t variable = 1; variable < row.size(); ++variable) {
    if (row[variable] == 0 || variables_[variable].factors.size() < 2) continue;
    for (const size_t factor : variables_[variable].factors) {
      if (variables_[factor].nonnegative && !variables_[factor].varies)
        counts[factor] += variables_[variable].varies ? 2 : 1;
    }
  }
  if (counts.empty()) return {};
  const size_t size =
      std::ranges::max_element(counts, {}, [](const auto& entry) { return entry.second; })->first;
  Sum quotient, rest;
  for (size_t variable = 0; variable < row.size(); ++variable) {
    if (row[variable] == 0) continue;
    std::vector<size_t> factors = variables_[variable].factors;
    const auto found = std::ranges::find(factors, size);
    if (found == factors.end()) {
      rest.emplace_back(variable, row[variable]);
    } else {
      factors.erase(found);
      quotient.emplace_back(product_of(std::move(factors)), row[variable]);
    }
  }
  // The quotient may be a multiple of some number, and is then at least that far from 0.
  int64_t step = 0;
  for (const auto& [variable, coefficient] : quotient) step = std::gcd(step, coefficient);
  const Sum least = {{size, step}};
  return {{.zero = {quotient, rest}},
          {.nonnegative = {quotient - constant(1), -rest - least}},
          {.nonnegative = {-quotient - constant(1), rest - least}}};
}

Solvable Constraints::solve(const Facts& facts, int64_t& budget) const {
  const size_t length = variables_.size();
  budget -= static_cast<int64_t>(length * (length + facts.zero.size() + facts.nonnegative.size()));
  if (budget < 0) return Solvable::kUnknown;
  LinearSystem system;
  for (const Sum& sum : facts.zero) system.zero.push_back(row_of(sum, length));
  for (const Sum& sum : facts.nonnegative) system.nonnegative.push_back(row_of(sum, length));
  for (size_t variable = 1; variable < length; ++variable) {
    if (variables_[variable].nonnegative) system.nonnegative.emplace_back(length)[variable] = 1;
  }
  int64_t share = kEliminationBudget;
  const Solvable answer = solve_by_elimination(system, share);
  budget -= kEliminationBudget - share;
  return answer == Solvable::kUnknown ? solve_by_bisection(system, budget) : answer;
}

// `split` counts the equations that have been offered for splitting.
bool Constraints::search(const Facts& facts, std::vector<Cases> open, size_t split,
                         int64_t& budget) {
  if (solve(facts, budget) == Solvable::kNo) return false;
  if (budget < 0) return true;
  Cases cases;
  while (cases.empty() && split < facts.zero.size()) cases = split_equation(facts.zero[split++]);
  if (cases.empty()) {
    if (open.empty()) return true;
    cases = std::move(open.back());
    open.pop_back();
  }
  return std::ranges::any_of(cases, [&](const Facts& added) {
    Facts all = facts;
    all.zero.insert(all.zero.end(), added.zero.begin(), added.zero.end());
    all.nonnegative.insert(all.nonnegative.end(), added.nonnegative.begin(),
                           added.nonnegative.end());
    return search(all, open, split, budget);
  });
}

}  // namespace plait
