#include "plait/graph/alias.h"

#include <algorithm>

namespace plait {

Overlap overlap(const Tensor& a, const Tensor& b) {
  if (a.has_data() != b.has_data() || a.numel() == 0 || b.numel() == 0) return Overlap::kDisjoint;
  if (a.identity() == b.identity()) return Overlap::kIdentical;
  if (a.has_data()) return a.may_overlap(b) ? Overlap::kOverlapping : Overlap::kDisjoint;
  const std::vector<const Value*> roots = roots_of(*a.value());
  return std::ranges::find_first_of(roots, roots_of(*b.value())) != roots.end()
             ? Overlap::kOverlapping
             : Overlap::kDisjoint;
}

bool aliases(const Tensor& a, const Tensor& b) { return overlap(a, b) != Overlap::kDisjoint; }

void check_strict_aliasing(const Graph& /*graph*/) {
  fail(ErrorKind::kUnsupported, "strict_aliasing is not available");
}

std::vector<std::string> unobservable_writes(const Graph& /*graph*/) { return {}; }

}  // namespace plait
