// A `Dim` made ready to be evaluated on every run: its names have become positions in an array, so
// a value costs a few instructions and no allocation.
#pragma once

#include <cstdint>
#include <functional>
#include <span>
#include <string>
#include <vector>

#include "plait/core/dim.h"

namespace plait {

class Formula {
 public:
  // Gives the position at which the value of a named dimension will be.
  using Positions = std::function<size_t(const std::string& name)>;

  // Always 0.
  Formula() = default;
  Formula(const Dim& dim, const Positions& positions);
  // Each name is at its position among `symbols`. Throws if one is not there.
  Formula(const Dim& dim, std::span<const Dim> symbols);

  // As `Dim::evaluate`: throws if the arithmetic overflows.
  int64_t operator()(std::span<const int64_t> values) const {
    if (!terms_.empty()) return evaluate_terms(values);
    if (scale_ == 0) return constant_;
    int64_t result = 0;
    if (__builtin_mul_overflow(scale_, values[position_], &result) ||
        __builtin_add_overflow(result, constant_, &result)) [[unlikely]] {
      fail_overflow();
    }
    return result;
  }

 private:
  struct Factor {
    Atom::Kind kind;
    size_t position;                 // Of a name's value.
    std::vector<Formula> arguments;  // The two of any other atom.
  };
  struct Product {
    int64_t coefficient;
    std::vector<Factor> factors;
  };

  int64_t evaluate_terms(std::span<const int64_t> values) const;
  [[noreturn]] static void fail_overflow();

  // Most are `scale_ * values[position_] + constant_`. The others have terms.
  int64_t constant_ = 0, scale_ = 0;
  size_t position_ = 0;
  std::vector<Product> terms_;
};

}  // namespace plait
