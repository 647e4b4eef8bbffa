// The canonical form, and the ring operations on it.
#include "plait/core/dim.h"

#include <algorithm>
#include <cmath>
#include <ostream>
#include <utility>

#include "plait/core/dim_internal.h"
#include "plait/core/error.h"

namespace plait {
namespace {

// Far beyond any real size expression. They bound the time and the recursion of every operation.
constexpr int kMaxWeight = 4000;
constexpr size_t kMaxProductTerms = 20000;

constexpr double kTypicalSize = 128;

[[noreturn]] void fail_overflow() { fail(ErrorKind::kValue, "a size does not fit in 64 bits"); }

[[noreturn]] void fail_too_complex() {
  fail(ErrorKind::kValue, "a size expression is too long: it may have ", kMaxWeight, " parts");
}

int64_t checked_add(int64_t a, int64_t b) {
  int64_t result = 0;
  if (__builtin_add_overflow(a, b, &result)) fail_overflow();
  return result;
}

int64_t checked_mul(int64_t a, int64_t b) {
  int64_t result = 0;
  if (__builtin_mul_overflow(a, b, &result)) fail_overflow();
  return result;
}

size_t mix(size_t seed, size_t value) {
  return (seed ^ value) * 0x9E3779B97F4A7C15U + (seed >> 29);
}

template <typename T>
int order(const T& a, const T& b) {
  return a < b ? -1 : b < a ? 1 : 0;
}

// Graded lexicographic, highest degree first: multiplying keeps this order, which division needs.
int compare_factors(const Term& a, const Term& b) {
  if (a.factors.size() != b.factors.size()) return order(b.factors.size(), a.factors.size());
  for (size_t i = 0; i < a.factors.size(); ++i) {
    if (const int result = compare_atoms(*a.factors[i], *b.factors[i])) return result;
  }
  return 0;
}

bool atom_before(const AtomPtr& a, const AtomPtr& b) { return compare_atoms(*a, *b) < 0; }

// The value of an atom that is not a symbol, given those of its operands.
Dim combine(Atom::Kind kind, const Dim& left, const Dim& right) {
  switch (kind) {
    case Atom::Kind::kDivide:
      return left / right;
    case Atom::Kind::kMin:
      return min(left, right);
    case Atom::Kind::kMax:
      return max(left, right);
    default:
      return broadcast(left, right);
  }
}

std::string atom_text(const Atom& atom, bool alone) {
  const auto operand = [](const Dim& dim) {
    const bool bare =
        dim.is_static() || (dim.atom() != nullptr && dim.atom()->kind != Atom::Kind::kDivide);
    return bare ? dim.to_string() : cat('(', dim, ')');
  };
  switch (atom.kind) {
    case Atom::Kind::kSize:
    case Atom::Kind::kIndex:
      return is_identifier(atom.name) ? atom.name : quote(atom.name);
    case Atom::Kind::kDivide:
      return cat(alone ? "" : "(", operand(atom.left), " // ", operand(atom.right),
                 alone ? "" : ")");
    case Atom::Kind::kMin:
      return cat("min(", atom.left, ", ", atom.right, ')');
    case Atom::Kind::kMax:
      return cat("max(", atom.left, ", ", atom.right, ')');
    default:
      return cat("broadcast(", atom.left, ", ", atom.right, ')');
  }
}

}  // namespace

int compare_atoms(const Atom& a, const Atom& b) {
  if (&a == &b) return 0;
  if (a.kind != b.kind) return order(a.kind, b.kind);
  if (const int result = a.name.compare(b.name)) return result;
  if (const int result = Dim::compare(a.left, b.left)) return result;
  return Dim::compare(a.right, b.right);
}

Dim make_atom(Atom::Kind kind, std::string name, const Dim& left, const Dim& right) {
  const size_t hash =
      mix(mix(mix(static_cast<size_t>(kind), std::hash<std::string>()(name)), left.hash()),
          right.hash());
  const int weight = kind == Atom::Kind::kIndex ? 1 : 1 + left.weight() + right.weight();
  return Dim::from_atom(
      std::make_shared<const Atom>(kind, std::move(name), left, right, hash, weight));
}

Dim::Dim(const std::string& name) {
  if (name.empty()) fail(ErrorKind::kValue, "a dimension's name cannot be empty");
  *this = make_atom(Atom::Kind::kSize, name, 0, 0);
}

Dim Dim::index(std::string name, const Dim& extent) {
  return make_atom(Atom::Kind::kIndex, std::move(name), extent, 0);
}

Dim Dim::from_atom(AtomPtr atom) {
  std::vector<Term> terms(1, Term{1, {}});
  terms.front().factors.push_back(std::move(atom));
  return from_terms(std::move(terms));
}

Dim Dim::from_terms(std::vector<Term> terms) {
  for (Term& term : terms) std::ranges::sort(term.factors, atom_before);
  std::ranges::sort(terms, [](const Term& a, const Term& b) { return compare_factors(a, b) < 0; });
  for (size_t kept = 0, i = 1; i < terms.size(); ++i) {
    if (compare_factors(terms[kept], terms[i]) != 0) {
      kept = i;
    } else {
      terms[kept].coefficient =
          checked_add(terms[kept].coefficient, std::exchange(terms[i].coefficient, 0));
    }
  }
  std::erase_if(terms, [](const Term& term) { return term.coefficient == 0; });
  Polynomial polynomial{std::move(terms), 0, 0};
  if (polynomial.terms.empty()) return 0;
  if (polynomial.terms.front().factors.empty()) return polynomial.terms.front().coefficient;
  for (const Term& term : polynomial.terms) {
    // Its negation would overflow, so it could not be printed and read back.
    if (term.coefficient == INT64_MIN) fail_overflow();
    polynomial.hash = mix(polynomial.hash, static_cast<size_t>(term.coefficient));
    for (const AtomPtr& factor : term.factors) {
      polynomial.hash = mix(polynomial.hash, factor->hash);
      polynomial.weight += factor->weight;
      if (polynomial.weight > kMaxWeight) fail_too_complex();
    }
  }
  Dim result;
  result.polynomial_ = std::make_shared<const Polynomial>(std::move(polynomial));
  return result;
}

int64_t Dim::fail_dynamic() const {
  fail(ErrorKind::kValue, "the dimension ", *this, " has no value until the graph runs");
}

std::vector<Term> Dim::terms() const {
  if (!is_static()) return polynomial_->terms;
  if (constant_ == 0) return {};
  return {Term{constant_, {}}};
}

const Atom* Dim::atom() const {
  if (is_static() || polynomial_->terms.size() != 1) return nullptr;
  const Term& term = polynomial_->terms.front();
  return term.coefficient == 1 && term.factors.size() == 1 ? term.factors.front().get() : nullptr;
}

bool Dim::any_atom(const std::function<bool(const AtomPtr&)>& test) const {
  if (is_static()) return false;
  for (const Term& term : polynomial_->terms) {
    for (const AtomPtr& factor : term.factors) {
      if (test(factor)) return true;
      if (factor->is_symbol()) continue;
      if (factor->left.any_atom(test) || factor->right.any_atom(test)) return true;
    }
  }
  return false;
}

std::vector<Dim> Dim::symbols() const {
  std::vector<Dim> found;
  any_atom([&](const AtomPtr& atom) {
    const auto same = [&](const Dim& dim) { return compare_atoms(*dim.atom(), *atom) == 0; };
    if (atom->is_symbol() && std::ranges::none_of(found, same)) found.push_back(from_atom(atom));
    return false;
  });
  return found;
}

bool Dim::contains(const Dim& other) const {
  const Atom* wanted = other.atom();
  return wanted != nullptr && any_atom([&](const AtomPtr& atom) {
           return atom->hash == wanted->hash && compare_atoms(*atom, *wanted) == 0;
         });
}

Dim Dim::substitute(const Replacement& replacement) const {
  if (is_static()) return *this;
  if (const Atom* whole = atom()) {
    if (std::optional<Dim> value = replacement(*this)) return *std::move(value);
    if (whole->is_symbol()) return *this;
    const Dim left = whole->left.substitute(replacement);
    const Dim right = whole->right.substitute(replacement);
    return left == whole->left && right == whole->right ? *this : combine(whole->kind, left, right);
  }
  std::vector<Dim> values;  // Of each factor of each term.
  values.reserve(weight());
  bool changed = false;
  for (const Term& term : polynomial_->terms) {
    for (const AtomPtr& factor : term.factors) {
      values.push_back(from_atom(factor).substitute(replacement));
      changed = changed || values.back().atom() != factor.get();
    }
  }
  if (!changed) return *this;
  std::vector<Term> sum;
  auto value = values.begin();
  for (const Term& term : polynomial_->terms) {
    Dim product = term.coefficient;
    for (size_t i = 0; i < term.factors.size(); ++i) product *= *value++;
    if (polynomial_->terms.size() == 1) return product;
    std::ranges::move(product.terms(), std::back_inserter(sum));
  }
  return from_terms(std::move(sum));
}

Dim Dim::substitute(const Dim& atom, const Dim& value) const {
  if (!contains(atom)) return *this;
  return substitute(
      [&](const Dim& found) { return found == atom ? std::optional(value) : std::nullopt; });
}

int64_t Dim::evaluate(const Sizes& sizes) const {
  if (is_static()) return constant_;
  int64_t sum = 0;
  for (const Term& term : polynomial_->terms) {
    int64_t product = term.coefficient;
    for (const AtomPtr& atom : term.factors) {
      if (!atom->is_symbol()) {
        const Dim value =
            combine(atom->kind, atom->left.evaluate(sizes), atom->right.evaluate(sizes));
        product = checked_mul(product, value.value());
      } else if (const auto found = sizes.find(atom->name); found != sizes.end()) {
        product = checked_mul(product, found->second);
      } else {
        fail(ErrorKind::kValue, "the dimension ", quote(atom->name), " has no value");
      }
    }
    sum = checked_add(sum, product);
  }
  return sum;
}

double Dim::estimate() const {
  if (is_static()) return static_cast<double>(constant_);
  const auto of_atom = [](const Atom& atom) {
    const double left = atom.left.estimate();
    const double right = atom.right.estimate();
    switch (atom.kind) {
      case Atom::Kind::kSize:
        return kTypicalSize;
      case Atom::Kind::kIndex:
        return 0.0;
      case Atom::Kind::kDivide:
        return right == 0 ? 0 : std::floor(left / right);
      case Atom::Kind::kMin:
        return std::min(left, right);
      default:
        return std::max(left, right);
    }
  };
  double sum = 0;
  for (const Term& term : polynomial_->terms) {
    auto product = static_cast<double>(term.coefficient);
    for (const AtomPtr& factor : term.factors) product *= of_atom(*factor);
    sum += product;
  }
  return sum;
}

size_t Dim::hash() const {
  return is_static() ? static_cast<size_t>(constant_) : polynomial_->hash;
}

int Dim::weight() const { return is_static() ? 0 : polynomial_->weight; }

std::string Dim::to_string() const {
  if (is_static()) return std::to_string(constant_);
  std::string text;
  for (const Term& term : polynomial_->terms) {
    const bool negative = term.coefficient < 0;
    const int64_t magnitude = std::abs(term.coefficient);
    // `-a // b` would read as `(-a) // b`.
    const bool alone = magnitude == 1 && term.factors.size() == 1 && !(negative && text.empty());
    text += text.empty() ? (negative ? "-" : "") : (negative ? " - " : " + ");
    if (magnitude != 1 || term.factors.empty()) {
      text += std::to_string(magnitude) + (term.factors.empty() ? "" : "*");
    }
    for (const AtomPtr& factor : term.factors) {
      if (&factor != &term.factors.front()) text += '*';
      text += atom_text(*factor, alone);
    }
  }
  return text;
}

int Dim::compare(const Dim& a, const Dim& b) {
  if (a.is_static() != b.is_static()) return a.is_static() ? 1 : -1;
  if (a.is_static()) return order(a.constant_, b.constant_);
  if (a.polynomial_ == b.polynomial_) return 0;
  const std::vector<Term>& left = a.polynomial_->terms;
  const std::vector<Term>& right = b.polynomial_->terms;
  for (size_t i = 0; i < std::min(left.size(), right.size()); ++i) {
    if (const int result = compare_factors(left[i], right[i])) return result;
    if (const int result = order(left[i].coefficient, right[i].coefficient)) return result;
  }
  return order(left.size(), right.size());
}

Dim operator+(const Dim& a, const Dim& b) {
  if (a.is_static() && b.is_static()) return checked_add(a.value(), b.value());
  if (a == 0 || b == 0) return a == 0 ? b : a;
  std::vector<Term> terms = a.terms();
  std::ranges::move(b.terms(), std::back_inserter(terms));
  return Dim::from_terms(std::move(terms));
}

Dim operator*(const Dim& a, const Dim& b) {
  if (a.is_static() && b.is_static()) return checked_mul(a.value(), b.value());
  if (a == 1 || b == 1) return a == 1 ? b : a;
  if (a == 0 || b == 0) return 0;
  if (a.is_static() || b.is_static()) {
    const int64_t scale = (a.is_static() ? a : b).value();
    std::vector<Term> terms = (a.is_static() ? b : a).terms();
    for (Term& term : terms) term.coefficient = checked_mul(term.coefficient, scale);
    return Dim::from_terms(std::move(terms));
  }
  const std::vector<Term> left = a.terms();
  const std::vector<Term> right = b.terms();
  if (left.size() * right.size() > kMaxProductTerms) fail_too_complex();
  std::vector<Term> terms;
  terms.reserve(left.size() * right.size());
  for (const Term& x : left) {
    for (const Term& y : right) {
      Term& product = terms.emplace_back(checked_mul(x.coefficient, y.coefficient), x.factors);
      product.factors.insert(product.factors.end(), y.factors.begin(), y.factors.end());
    }
  }
  return Dim::from_terms(std::move(terms));
}

Dim operator-(const Dim& a) { return a * -1; }

Dim operator-(const Dim& a, const Dim& b) {
  if (b.is_static()) return a + -b;
  std::vector<Term> terms = b.terms();
  for (Term& term : terms) term.coefficient = -term.coefficient;
  std::ranges::move(a.terms(), std::back_inserter(terms));
  return Dim::from_terms(std::move(terms));
}

std::ostream& operator<<(std::ostream& out, const Dim& dim) { return out << dim.to_string(); }

}  // namespace plait
