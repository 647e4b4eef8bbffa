#include "plait/core/overlap.h"

#include "plait/core/constraints.h"

namespace plait {

bool may_coincide(const Dim& a, const Dim& b) {
  if (a.is_static() && b.is_static()) return a == b;
  Constraints constraints;
  constraints.require_equal({a, 0}, {b, 1});
  return constraints.may_hold();
}

}  // namespace plait
