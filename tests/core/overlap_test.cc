#include "plait/core/overlap.h"

#include <gtest/gtest.h>

#include <algorithm>
#include <array>
#include <functional>
#include <random>
#include <set>

#include "plait/core/linear_system.h"

namespace plait {
namespace {

Dim below(const Dim& extent, const char* name = "i") { return Dim::index(name, extent); }

TEST(MayCoincide, LetsVariablesOfOneNameDiffer) {
  EXPECT_TRUE(may_coincide(below(4), below(4) + 3));
  EXPECT_FALSE(may_coincide(below(4), below(4) + 4));
  EXPECT_FALSE(may_coincide(below(0), below(0)));
  EXPECT_TRUE(may_coincide(3, 3));
  EXPECT_FALSE(may_coincide(3, 4));
}

TEST(MayCoincide, DoesNotDependOnTheNumberOfElements) {
  const int64_t million = 1'000'000;
  const Dim row = below(million) * (2 * million);
  EXPECT_FALSE(may_coincide(row + below(million, "j"), row + million + below(million, "j")));
  EXPECT_TRUE(may_coincide(row + below(million + 1, "j"), row + million + below(million, "j")));
  // The two first meet at the product of their steps.
  EXPECT_FALSE(may_coincide((below(1'000'002) + 1) * 999'983, below(million) * 1'000'003));
  EXPECT_TRUE(may_coincide((below(1'000'003) + 1) * 999'983, below(million) * 1'000'003));
}

TEST(MayCoincide, ReasonsAboutNamedSizes) {
  const Dim n = "n";
  const Dim m = "m";
  const Dim k = "k";
  const Dim j = below(m, "j");
  const Dim tail = 1 + below(max(n - 1, 0));
  EXPECT_FALSE(may_coincide(0, tail));
  EXPECT_FALSE(may_coincide(j, tail * m + j));
  EXPECT_TRUE(may_coincide(m + j, tail * m + j));
  EXPECT_FALSE(may_coincide((n - 1) * m + j, below(max(n - 1, 0)) * m + j));
  EXPECT_TRUE(may_coincide((n - 1) * m + j, tail * m + j));

  const Dim even = 2 * below((n + 1) / 2);
  const Dim odd = 2 * below(n / 2) + 1;
  EXPECT_FALSE(may_coincide(even, odd));
  EXPECT_FALSE(may_coincide(even * m + j, odd * m + j));
  EXPECT_FALSE(may_coincide(below(n / 2) * m + j, (n / 2 + below(n - n / 2)) * m + j));
  EXPECT_TRUE(may_coincide(below((n + 1) / 2) * m + j, (n / 2 + below(n - n / 2)) * m + j));

  const Dim row = below(n) * m;
  EXPECT_FALSE(may_coincide(row, row + 1 + below(max(m - 1, 0), "j")));
  EXPECT_FALSE(may_coincide(row + below(m / 2, "j"), row + m / 2 + below(m - m / 2, "j")));
  EXPECT_FALSE(may_coincide(row * k + below(k, "l"),
                            (row + 1 + below(max(m - 1, 0), "j")) * k + below(k, "l")));
  EXPECT_FALSE(may_coincide(below(n) * (m + 2), below(n) * (m + 2) + 1));
  // Nothing here says that a row has two elements, and where it has one, these meet.
  EXPECT_TRUE(may_coincide(row, row + 1));
}

TEST(MayCoincide, AnswersTrueWhereTheArithmeticRunsOut) {
  const Dim huge = below(INT64_MAX) * INT64_MAX;
  EXPECT_TRUE(may_coincide(huge, -huge));
  EXPECT_TRUE(may_coincide(INT64_MIN, below(INT64_MAX) * -2 - 2));
}

// An expression, beside a function that computes it from n, m, i and j with no help from `Dim`.
struct Formula {
  Dim dim;
  std::function<int64_t(const std::array<int64_t, 4>&)> at;
};

int64_t floored(int64_t a, int64_t b) { return (a - ((a % b) + b) % b) / b; }

Formula random_formula(std::mt19937& random, const std::array<Dim, 4>& symbols, int depth) {
  const int64_t c = 2 + random() % 6;
  if (depth == 0) {
    const size_t which = random() % 6;
    const size_t k = which < 4 ? which : which - 2;
    return {symbols[k], [=](const auto& values) { return values[k]; }};
  }
  const Formula a = random_formula(random, symbols, depth - 1);
  const Formula b = random_formula(random, symbols, depth - 1);
  const auto x = a.at;
  const auto y = b.at;
  switch (random() % 7) {
    case 0:
      return {a.dim * c + b.dim, [=](const auto& v) { return x(v) * c + y(v); }};
    case 1:
      return {a.dim - b.dim * c + 3, [=](const auto& v) { return x(v) - y(v) * c + 3; }};
    case 2:
      return {a.dim / c + b.dim, [=](const auto& v) { return floored(x(v), c) + y(v); }};
    case 3:
      return {a.dim % c * 5, [=](const auto& v) { return (x(v) - floored(x(v), c) * c) * 5; }};
    case 4:
      return {min(a.dim, b.dim) * 2, [=](const auto& v) { return std::min(x(v), y(v)) * 2; }};
    case 5:
      return {a.dim / (symbols[1] + 1), [=](const auto& v) { return floored(x(v), v[1] + 1); }};
    default:
      return {a.dim * symbols[1] + b.dim, [=](const auto& v) { return x(v) * v[1] + y(v); }};
  }
}

bool meet(const Formula& a, const Formula& b, int64_t n, int64_t m) {
  std::set<int64_t> values;
  for (int64_t k = 0; k < n * m; ++k) values.insert(a.at({n, m, k / m, k % m}));
  for (int64_t k = 0; k < n * m; ++k) {
    if (values.contains(b.at({n, m, k / m, k % m}))) return true;
  }
  return false;
}

TEST(MayCoincide, IsExactForStaticSizes) {
  std::mt19937 random(1);
  int apart = 0;
  for (int trial = 0; trial < 1500; ++trial) {
    const int64_t n = 1 + random() % 7;
    const int64_t m = 1 + random() % 7;
    const std::array<Dim, 4> symbols = {n, m, below(n), below(m, "j")};
    const Formula a = random_formula(random, symbols, 1 + trial % 3);
    const Formula b = random_formula(random, symbols, 1 + trial % 3);
    ASSERT_EQ(may_coincide(a.dim, b.dim), meet(a, b, n, m)) << a.dim << " and " << b.dim;
    apart += meet(a, b, n, m) ? 0 : 1;
  }
  EXPECT_GT(apart, 300);
}

TEST(MayCoincide, NeverDeniesAMeetingAtAnySize) {
  std::mt19937 random(2);
  const std::array<Dim, 4> symbols = {"n", "m", below("n"), below("m", "j")};
  int denied = 0;
  for (int trial = 0; trial < 1500; ++trial) {
    const Formula a = random_formula(random, symbols, 1 + trial % 2);
    const Formula b = random_formula(random, symbols, 1 + trial % 2);
    if (may_coincide(a.dim, b.dim)) continue;
    ++denied;
    for (int64_t sizes = 0; sizes < 36; ++sizes)
      ASSERT_FALSE(meet(a, b, 1 + sizes / 6, 1 + sizes % 6)) << a.dim << " and " << b.dim;
  }
  EXPECT_GT(denied, 10);
}

TEST(LinearSystem, BothMethodsAgreeWithTryingEveryPoint) {
  constexpr int64_t kReach = 4;
  std::mt19937 random(3);
  const auto entry = [&] { return static_cast<int64_t>(random() % 19) - 9; };
  int solvable = 0;
  for (int trial = 0; trial < 1500; ++trial) {
    LinearSystem system;
    for (int row = 0; row < 4; ++row) {
      (random() % 6 == 0 ? system.zero : system.nonnegative)
          .push_back({entry() - 4, entry(), entry(), entry()});
    }
    bool found = false;
    for (int64_t point = 0; point < 9 * 9 * 9 && !found; ++point) {
      const auto value = [&](const LinearRow& row) {
        return row[0] + row[1] * (point % 9 - kReach) + row[2] * (point / 9 % 9 - kReach) +
               row[3] * (point / 81 - kReach);
      };
      found =
          std::ranges::all_of(system.zero, [&](const auto& row) { return value(row) == 0; }) &&
          std::ranges::all_of(system.nonnegative, [&](const auto& row) { return value(row) >= 0; });
    }
    for (size_t variable = 1; variable <= 3; ++variable) {
      for (const int64_t sign : {1, -1})
        system.nonnegative.emplace_back(LinearRow{kReach, 0, 0, 0})[variable] = sign;
    }
    const Solvable expected = found ? Solvable::kYes : Solvable::kNo;
    int64_t budget = 100'000'000;
    ASSERT_EQ(solve_by_elimination(system, budget), expected) << trial;
    ASSERT_EQ(solve_by_bisection(system, budget), expected) << trial;
    budget = 0;
    ASSERT_EQ(solve_by_bisection(system, budget), Solvable::kUnknown);
    solvable += found ? 1 : 0;
  }
  EXPECT_GT(solvable, 300);
  EXPECT_LT(solvable, 1200);
}

}  // namespace
}  // namespace plait
