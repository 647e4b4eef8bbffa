// The one symbolic integer type, which serves dimensions, index maps and buffer sizes.
//
// A `Dim` is a polynomial with integer coefficients over atoms, kept in a canonical form, so that
// `==` is structural and cheap. There is no atom for modulo: `a % b` is `a - b * (a / b)`. That one
// choice makes an index that is split and put together again cancel by ordinary arithmetic.
#pragma once

#include <compare>
#include <concepts>
#include <cstdint>
#include <functional>
#include <iosfwd>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <vector>

namespace plait {

struct Atom;
struct Polynomial;

// A coefficient times a sorted product of atoms. The constant term has no factors.
struct Term {
  int64_t coefficient = 0;
  std::vector<std::shared_ptr<const Atom>> factors;
};

// The value of each symbol, by name.
using Sizes = std::map<std::string, int64_t, std::less<>>;

class Dim {
 public:
  Dim() = default;
  // NOLINTBEGIN(google-explicit-constructor): `{"n", 6}` is a shape.
  template <std::integral T>
  Dim(T value) : constant_(static_cast<int64_t>(value)) {}
  // A named dimension: any size from 0 up, known when the graph runs.
  Dim(const std::string& name);
  Dim(const char* name) : Dim(std::string(name)) {}
  operator int64_t() const { return value(); }
  // NOLINTEND(google-explicit-constructor)

  // A loop variable, known to lie in [0, extent) wherever it is used.
  static Dim index(std::string name, const Dim& extent);
  static Dim from_atom(std::shared_ptr<const Atom> atom);
  static Dim from_terms(std::vector<Term> terms);

  bool is_static() const { return polynomial_ == nullptr; }
  // Throws unless static.
  int64_t value() const { return is_static() ? constant_ : fail_dynamic(); }

  // In canonical order, highest degree first. Zero has none.
  std::vector<Term> terms() const;
  // The atom, if this is exactly one; else null.
  const Atom* atom() const;
  // The named dimensions and loop variables that occur, each once. A loop variable's extent is not
  // searched.
  std::vector<Dim> symbols() const;
  // Whether `test` is true of any atom, at any depth.
  bool any_atom(const std::function<bool(const std::shared_ptr<const Atom>&)>& test) const;
  // Whether the atom `other` occurs, at any depth.
  bool contains(const Dim& other) const;

  // Replaces each atom for which `replacement` gives a value, and simplifies.
  using Replacement = std::function<std::optional<Dim>(const Dim& atom)>;
  Dim substitute(const Replacement& replacement) const;
  Dim substitute(const Dim& atom, const Dim& value) const;
  // Throws if a symbol has no value or the arithmetic overflows.
  int64_t evaluate(const Sizes& sizes) const;
  // The value if every symbol is of a middling size: for heuristics only. Never throws.
  double estimate() const;

  size_t hash() const;
  // How many atoms it takes to write this out.
  int weight() const;
  // Such as "2*n + (m + 1) // 2 - min(k, 512)". A name that is no identifier is quoted.
  std::string to_string() const;

  // Structural: unequal forms may still take the same value.
  friend bool operator==(const Dim& a, const Dim& b) {
    return a.is_static() && b.is_static() ? a.constant_ == b.constant_ : compare(a, b) == 0;
  }
  template <std::integral T>
  friend bool operator==(const Dim& a, T b) {
    return a.is_static() && a.constant_ == static_cast<int64_t>(b);
  }
  // These compare values, so throw unless both are static. See `provably_at_most`.
  friend std::strong_ordering operator<=>(const Dim& a, const Dim& b) {
    return a.value() <=> b.value();
  }
  template <std::integral T>
  friend std::strong_ordering operator<=>(const Dim& a, T b) {
    return a.value() <=> static_cast<int64_t>(b);
  }
  // A total order on forms that is the same in every process.
  static int compare(const Dim& a, const Dim& b);

 private:
  [[noreturn]] int64_t fail_dynamic() const;

  int64_t constant_ = 0;
  std::shared_ptr<const Polynomial> polynomial_;
};

struct Atom {
  enum class Kind : uint8_t {
    kSize,       // A named dimension.
    kIndex,      // A loop variable in [0, left).
    kDivide,     // floor(left / right), or 0 if right is 0.
    kMin,        //
    kMax,        //
    kBroadcast,  // right if left is 1, else left.
  };

  bool is_symbol() const { return kind == Kind::kSize || kind == Kind::kIndex; }

  Kind kind;
  std::string name;
  Dim left, right;
  size_t hash;
  int weight;  // The atoms in this one's tree, which a limit keeps small.
};

// Arithmetic throws if a coefficient overflows. `/` and `%` floor, as in Python.
Dim operator-(const Dim& a);
#define PLAIT_DIM_OPERATOR(op)                 \
  Dim operator op(const Dim& a, const Dim& b); \
  template <std::integral T>                   \
  Dim operator op(const Dim& a, T b) {         \
    return a op Dim(b);                        \
  }                                            \
  template <std::integral T>                   \
  Dim operator op(T a, const Dim& b) {         \
    return Dim(a) op b;                        \
  }                                            \
  inline Dim& operator op## = (Dim & a, const Dim& b) { return a = a op b; }
PLAIT_DIM_OPERATOR(+)
PLAIT_DIM_OPERATOR(-)
PLAIT_DIM_OPERATOR(*)
PLAIT_DIM_OPERATOR(/)
PLAIT_DIM_OPERATOR(%)
#undef PLAIT_DIM_OPERATOR

Dim ceil_div(const Dim& a, const Dim& b);
Dim min(const Dim& a, const Dim& b);
Dim max(const Dim& a, const Dim& b);
// The extent that broadcasting two extents gives, provided that they are equal or one is 1.
Dim broadcast(const Dim& a, const Dim& b);

// True only if `a <= b` for every value of the symbols. False means "not proved".
bool provably_at_most(const Dim& a, const Dim& b);

std::ostream& operator<<(std::ostream& out, const Dim& dim);

}  // namespace plait

template <>
struct std::hash<plait::Dim> {
  size_t operator()(const plait::Dim& dim) const { return dim.hash(); }
};
