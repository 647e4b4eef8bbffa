#include "plait/core/formula.h"

#include <algorithm>

#include "plait/core/dim_internal.h"
#include "plait/core/error.h"

namespace plait {

Formula::Formula(const Dim& dim, const Positions& positions) {
  for (const Term& term : dim.terms()) {
    if (term.factors.empty()) {
      constant_ = term.coefficient;
      continue;
    }
    Product& product = terms_.emplace_back(Product{term.coefficient, {}});
    for (const AtomPtr& atom : term.factors) {
      if (atom->is_symbol()) {
        product.factors.push_back({Atom::Kind::kSize, positions(atom->name), {}});
      } else {
        product.factors.push_back(
            {atom->kind, 0, {Formula(atom->left, positions), Formula(atom->right, positions)}});
      }
    }
  }
  if (terms_.size() != 1 || terms_.front().factors.size() != 1) return;
  const Factor& only = terms_.front().factors.front();
  if (only.kind != Atom::Kind::kSize) return;
  scale_ = terms_.front().coefficient;
  position_ = only.position;
  terms_.clear();
}

Formula::Formula(const Dim& dim, std::span<const Dim> symbols)
    : Formula(dim, Positions([symbols](const std::string& name) {
                const auto found = std::ranges::find_if(symbols, [&](const Dim& symbol) {
                  return symbol.atom() != nullptr && symbol.atom()->name == name;
                });
                if (found == symbols.end())
                  fail(ErrorKind::kValue, "the dimension ", quote(name), " has no value");
                return static_cast<size_t>(found - symbols.begin());
              })) {}

int64_t Formula::evaluate_terms(std::span<const int64_t> values) const {
  const auto value_of = [&](const Factor& factor) -> int64_t {
    if (factor.kind == Atom::Kind::kSize) return values[factor.position];
    const int64_t left = factor.arguments[0](values);
    const int64_t right = factor.arguments[1](values);
    switch (factor.kind) {
      case Atom::Kind::kDivide:
        return floor_divide(left, right);
      case Atom::Kind::kMin:
        return std::min(left, right);
      case Atom::Kind::kMax:
        return std::max(left, right);
      default:
        return left == 1 ? right : left;
    }
  };
  int64_t sum = 0;
  for (const Product& term : terms_) {
    int64_t product = term.coefficient;
    for (const Factor& factor : term.factors) {
      if (__builtin_mul_overflow(product, value_of(factor), &product)) fail_overflow();
    }
    if (__builtin_add_overflow(sum, product, &sum)) fail_overflow();
  }
  if (__builtin_add_overflow(sum, constant_, &sum)) fail_overflow();
  return sum;
}

void Formula::fail_overflow() { fail(ErrorKind::kValue, "a size does not fit in 64 bits"); }

}  // namespace plait
