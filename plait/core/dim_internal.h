// What the files that implement `Dim` share.
#pragma once

#include <memory>
#include <vector>

#include "plait/core/dim.h"

namespace plait {

using AtomPtr = std::shared_ptr<const Atom>;

struct Polynomial {
  std::vector<Term> terms;
  size_t hash;
  int weight;
};

// An atom as it is, with no simplification.
Dim make_atom(Atom::Kind kind, std::string name, const Dim& left, const Dim& right);
int compare_atoms(const Atom& a, const Atom& b);

int64_t floor_divide(int64_t a, int64_t b);

// dividend == quotient * divisor + remainder, with as much as divides exactly in the quotient.
struct Division {
  Dim quotient, remainder;
};
Division divide_terms(const Dim& dividend, const Dim& divisor);

}  // namespace plait
