// Elimination follows the omega test: equations go by changes of variable that keep the integers,
// and inequalities by pairing each lower bound of a variable with each upper one.
#include "plait/core/linear_system.h"

#include <algorithm>
#include <cstdlib>
#include <numeric>
#include <optional>
#include <span>
#include <utility>

#include "plait/core/dim_internal.h"

namespace plait {
namespace {

using Wide = __int128;

// Numbers stay within this, so that negating one or adding two cannot overflow.
constexpr int64_t kLargest = int64_t{1} << 61;

struct GaveUp {};

int64_t narrow(Wide value) {
  if (value > kLargest || value < -kLargest) throw GaveUp();
  return static_cast<int64_t>(value);
}

void spend(int64_t& budget, size_t work) {
  budget -= static_cast<int64_t>(work);
  if (budget < 0) throw GaveUp();
}

void check_magnitudes(const LinearSystem& system) {
  for (const auto* rows : {&system.zero, &system.nonnegative}) {
    for (const LinearRow& row : *rows) std::ranges::for_each(row, narrow);
  }
}

LinearRow combine(int64_t a, const LinearRow& x, int64_t b, const LinearRow& y) {
  LinearRow result(x.size());
  for (size_t k = 0; k < x.size(); ++k) result[k] = narrow(Wide{a} * x[k] + Wide{b} * y[k]);
  return result;
}

LinearRow negated(const LinearRow& row) { return combine(-1, row, 0, row); }

std::span<const int64_t> coefficients(const LinearRow& row) { return std::span(row).subspan(1); }

int64_t common_factor(const LinearRow& row) {
  int64_t factor = 0;
  for (const int64_t coefficient : coefficients(row)) {
    if (coefficient != 0 && (factor = std::gcd(factor, coefficient)) == 1) break;
  }
  return factor;
}

void divide(LinearRow& row, int64_t factor) {
  if (factor == 1) return;
  for (int64_t& entry : row) entry = floor_divide(entry, factor);
}

class Elimination {
 public:
  explicit Elimination(int64_t& budget) : budget_(budget) {}

  bool solvable(LinearSystem system) {
    while (true) {
      while (!system.zero.empty()) {
        if (!eliminate_equation(system)) return false;
      }
      if (!tighten(system)) return false;
      if (!system.zero.empty()) continue;
      if (system.nonnegative.empty()) return true;
      const Choice choice = choose_variable(system.nonnegative);
      if (!choice.exact) return solvable_without(system, choice.variable);
      system = shadow(system, choice.variable, /*dark=*/false);
    }
  }

 private:
  struct Choice {
    size_t variable = 0;
    bool exact = false;  // An integer lies between every two bounds that do not cross.
    double cost = 0;
  };

  // Euclid's algorithm on the last equation's coefficients, until one is 1 and it can be solved.
  bool eliminate_equation(LinearSystem& system) {
    LinearRow equation = std::move(system.zero.back());
    system.zero.pop_back();
    const int64_t factor = common_factor(equation);
    if (factor == 0) return equation[0] == 0;
    if (equation[0] % factor != 0) return false;
    divide(equation, factor);
    while (true) {
      size_t pivot = 0;
      for (size_t k = 1; k < equation.size(); ++k) {
        if (equation[k] != 0 && (pivot == 0 || std::abs(equation[k]) < std::abs(equation[pivot])))
          pivot = k;
      }
      const bool solved = std::abs(equation[pivot]) == 1;
      LinearRow step = equation;
      for (int64_t& entry : step) entry /= equation[pivot];
      step[pivot] = solved ? 1 : 0;
      const auto substitute = [&](LinearRow& row) {
        if (row[pivot] == 0) return;
        spend(budget_, row.size());
        row = combine(1, row, -row[pivot], step);
      };
      std::ranges::for_each(system.zero, substitute);
      std::ranges::for_each(system.nonnegative, substitute);
      if (solved) return true;
      substitute(equation);
    }
  }

  // Rounds each inequality, keeps the tightest of those that are parallel, and makes an equation of
  // two that meet.
  bool tighten(LinearSystem& system) {
    std::vector<LinearRow> rows;
    for (LinearRow& row : system.nonnegative) {
      spend(budget_, row.size());
      const int64_t factor = common_factor(row);
      if (factor == 0 && row[0] < 0) return false;
      if (factor == 0) continue;
      divide(row, factor);
      rows.push_back(std::move(row));
    }
    const auto before = [](const LinearRow& a, const LinearRow& b) {
      return std::ranges::lexicographical_compare(coefficients(a), coefficients(b));
    };
    std::ranges::sort(rows, before);
    std::vector<LinearRow>& kept = system.nonnegative;
    kept.clear();
    for (LinearRow& row : rows) {
      if (kept.empty() || before(kept.back(), row)) {
        kept.push_back(std::move(row));
      } else {
        kept.back()[0] = std::min(kept.back()[0], row[0]);
      }
    }
    for (const LinearRow& row : kept) {
      const LinearRow opposite = negated(row);
      if (!before(row, opposite)) break;
      const auto found = std::ranges::lower_bound(kept, opposite, before);
      if (found == kept.end() || before(opposite, *found)) continue;
      const int64_t slack = row[0] + (*found)[0];
      if (slack < 0) return false;
      if (slack == 0) system.zero.push_back(row);
    }
    return true;
  }

  static Choice choose_variable(const std::vector<LinearRow>& rows) {
    Choice best;
    for (size_t k = 1; k < rows.front().size(); ++k) {
      double lower = 0, upper = 0;
      int64_t steepest_lower = 0, steepest_upper = 0;
      for (const LinearRow& row : rows) {
        if (row[k] == 0) continue;
        ++(row[k] > 0 ? lower : upper);
        steepest_lower = std::max(steepest_lower, row[k]);
        steepest_upper = std::max(steepest_upper, -row[k]);
      }
      if (lower + upper == 0) continue;
      const int64_t steepness = std::min(steepest_lower, steepest_upper);
      const bool exact = steepness <= 1;
      const double cost = lower * upper * (exact ? 1 : static_cast<double>(steepness));
      if (best.variable == 0 || std::pair(!exact, cost) < std::pair(!best.exact, best.cost))
        best = {k, exact, cost};
    }
    return best;
  }

  // What the other variables must meet for the bounds on `variable` not to cross, or in the dark
  // shadow, to lie so far apart that an integer is sure to be between them.
  LinearSystem shadow(const LinearSystem& system, size_t variable, bool dark) {
    LinearSystem result;
    for (const LinearRow& lower : system.nonnegative) {
      const int64_t a = lower[variable];
      if (a == 0) result.nonnegative.push_back(lower);
      if (a <= 0) continue;
      for (const LinearRow& upper : system.nonnegative) {
        const int64_t b = -upper[variable];
        if (b <= 0) continue;
        spend(budget_, lower.size());
        LinearRow& row = result.nonnegative.emplace_back(combine(b, lower, a, upper));
        if (dark) row[0] = narrow(row[0] - Wide{a - 1} * (b - 1));
      }
    }
    return result;
  }

  // A solution outside the dark shadow lies close to one of the bounds on either side.
  bool solvable_without(const LinearSystem& system, size_t variable) {
    if (!solvable(shadow(system, variable, /*dark=*/false))) return false;
    if (solvable(shadow(system, variable, /*dark=*/true))) return true;
    int64_t steepest_lower = 0, steepest_upper = 0;
    for (const LinearRow& row : system.nonnegative) {
      steepest_lower = std::max(steepest_lower, row[variable]);
      steepest_upper = std::max(steepest_upper, -row[variable]);
    }
    const int64_t side = steepest_lower <= steepest_upper ? 1 : -1;
    const int64_t opposite = std::max(steepest_lower, steepest_upper);
    for (const LinearRow& bound : system.nonnegative) {
      const int64_t a = side * bound[variable];
      if (a <= 1) continue;
      const int64_t farthest = narrow((Wide{a} * opposite - a - opposite) / opposite);
      for (int64_t distance = 0; distance <= farthest; ++distance) {
        spend(budget_, system.nonnegative.size() * bound.size());
        LinearSystem pinned = system;
        pinned.zero.emplace_back(bound)[0] -= distance;
        if (solvable(std::move(pinned))) return true;
      }
    }
    return false;
  }

  int64_t& budget_;
};

class Bisection {
 public:
  Bisection(const LinearSystem& system, int64_t& budget) : budget_(budget) {
    for (const LinearRow& row : system.nonnegative) add(row);
    for (const LinearRow& row : system.zero) {
      add(row);
      add(negated(row));
    }
  }

  bool solvable() {
    std::vector<Ranges> pending = {Ranges(uses_.size())};
    while (!pending.empty()) {
      Ranges ranges = std::move(pending.back());
      pending.pop_back();
      if (!narrow_all(ranges)) continue;
      // The earliest open variable: those that are defined by others come after them.
      size_t open = 0;
      while (open < ranges.size() && (uses_[open].empty() || ranges[open].is_fixed())) ++open;
      if (open == ranges.size()) return true;
      Range& range = ranges[open];
      if (!range.low || !range.high) throw GaveUp();
      const int64_t middle = *range.low + (*range.high - *range.low) / 2;
      pending.emplace_back(ranges)[open].low = middle + 1;
      range.high = middle;
      pending.push_back(std::move(ranges));
    }
    return false;
  }

 private:
  struct Range {
    bool is_fixed() const { return low && low == high; }
    std::optional<int64_t> low, high;
  };
  using Ranges = std::vector<Range>;

  struct Inequality {
    int64_t constant;
    std::vector<std::pair<size_t, int64_t>> terms;
  };

  void add(const LinearRow& row) {
    uses_.resize(row.size());
    Inequality inequality{row[0], {}};
    for (size_t k = 1; k < row.size(); ++k) {
      if (row[k] == 0) continue;
      inequality.terms.emplace_back(k, row[k]);
      uses_[k].push_back(inequalities_.size());
    }
    inequalities_.push_back(std::move(inequality));
  }

  // False if some inequality cannot hold within the ranges.
  bool narrow_all(Ranges& ranges) {
    stale_.assign(inequalities_.size(), true);
    for (bool again = true; std::exchange(again, false);) {
      for (size_t i = 0; i < inequalities_.size(); ++i) {
        if (!stale_[i]) continue;
        stale_[i] = false;
        again = true;
        if (!narrow_by(inequalities_[i], ranges)) return false;
      }
    }
    return true;
  }

  // Each term must make up what the others leave short when they are at their largest.
  bool narrow_by(const Inequality& inequality, Ranges& ranges) {
    spend(budget_, inequality.terms.size() + 1);
    Wide largest = inequality.constant;
    int unbounded = 0;
    for (const auto& [variable, coefficient] : inequality.terms) {
      const std::optional<int64_t>& best =
          coefficient > 0 ? ranges[variable].high : ranges[variable].low;
      unbounded += best ? 0 : 1;
      largest += narrow(Wide{coefficient} * best.value_or(0));
    }
    if (unbounded == 0 && largest < 0) return false;
    for (const auto& [variable, coefficient] : inequality.terms) {
      Range& range = ranges[variable];
      const std::optional<int64_t>& best = coefficient > 0 ? range.high : range.low;
      if (unbounded > (best ? 0 : 1)) continue;
      const int64_t others = narrow(largest - Wide{coefficient} * best.value_or(0));
      const int64_t limit = floor_divide(others, std::abs(coefficient));
      if (coefficient > 0 ? range.low && *range.low >= -limit : range.high && *range.high <= limit)
        continue;
      (coefficient > 0 ? range.low : range.high) = coefficient > 0 ? -limit : limit;
      for (const size_t user : uses_[variable]) stale_[user] = true;
    }
    return true;
  }

  std::vector<Inequality> inequalities_;
  std::vector<std::vector<size_t>> uses_;  // The inequalities that hold each variable.
  std::vector<bool> stale_;
  int64_t& budget_;
};

}  // namespace

Solvable solve_by_elimination(LinearSystem system, int64_t& budget) {
  try {
    check_magnitudes(system);
    return Elimination(budget).solvable(std::move(system)) ? Solvable::kYes : Solvable::kNo;
  } catch (const GaveUp&) {
    return Solvable::kUnknown;
  }
}

Solvable solve_by_bisection(const LinearSystem& system, int64_t& budget) {
  try {
    check_magnitudes(system);
    return Bisection(system, budget).solvable() ? Solvable::kYes : Solvable::kNo;
  } catch (const GaveUp&) {
    return Solvable::kUnknown;
  }
}

}  // namespace plait
