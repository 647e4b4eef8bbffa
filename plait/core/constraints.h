// Whether relations between symbolic integers can all hold at once.
//
// Each atom becomes an integer variable, tied to its operands: 0 <= x - d * q < d for a quotient, a
// choice of two cases for a minimum. With static sizes that is exact, and linear. A product of
// atoms is one more variable, which forgets something, so an equation `s * q + r == 0` is also
// split into the cases q == 0, q > 0 and q < 0. That takes a row-major address apart into its axes
// again.
#pragma once

#include <cstddef>
#include <cstdint>
#include <map>
#include <utility>
#include <vector>

#include "plait/core/dim.h"
#include "plait/core/linear_system.h"

namespace plait {

class Constraints {
 public:
  // Loop variables on different sides are different variables, whatever their names. Each lies
  // within its extent. Named dimensions are common to all sides.
  struct Sided {
    Dim value;
    int side = 0;
  };

  void require_equal(const Sided& a, const Sided& b);
  // a + gap <= b.
  void require_at_most(const Sided& a, const Sided& b, int64_t gap = 0);

  // False only when proved. Never throws.
  bool may_hold();

 private:
  // Multiples of variables. Variable 0 is the constant 1, and one may occur more than once.
  using Sum = std::vector<std::pair<size_t, int64_t>>;

  struct Facts {
    std::vector<Sum> zero{};
    std::vector<Sum> nonnegative{};
  };
  // At least one of these holds.
  using Cases = std::vector<Facts>;

  struct Variable {
    std::vector<size_t> factors;  // An atom's variable is its own one factor.
    bool nonnegative;
    bool varies;  // It depends on a loop variable.
  };

  Sum difference(const Sided& a, const Sided& b);
  Sum sum_of(const Dim& value, int side);
  size_t variable_of(const Dim& atom, int side);
  void define_quotient(size_t quotient, const Sum& dividend, const Sum& divisor,
                       bool signed_divisor);
  size_t product_of(std::vector<size_t> factors);
  Cases split_equation(const Sum& equation);
  Solvable solve(const Facts& facts, int64_t& budget) const;
  bool search(const Facts& facts, std::vector<Cases> open, size_t split, int64_t& budget);

  std::vector<Variable> variables_ = {{{}, true, false}};
  std::multimap<size_t, std::pair<Sided, size_t>> atoms_;  // By hash.
  std::map<std::vector<size_t>, size_t> products_;
  Facts facts_;
  std::vector<Cases> cases_;
};

}  // namespace plait
