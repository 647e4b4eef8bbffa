#include "plait/graph/alias.h"

#include <algorithm>
#include <unordered_set>

#include "plait/graph/footprints.h"
#include "plait/graph/layout.h"
#include "plait/graph/op.h"

namespace plait {
namespace {

// False if the two are far enough apart that their elements need no look.
bool may_be_related(const Tensor& a, const Tensor& b) {
  if (a.numel() == 0 || b.numel() == 0 || a.has_data() != b.has_data()) return false;
  if (a.has_data()) return a.may_overlap(b);
  const std::vector<const Value*> roots = roots_of(*a.value());
  const std::unordered_set<const Value*> known(roots.begin(), roots.end());
  return std::ranges::any_of(roots_of(*b.value()),
                             [&](const Value* root) { return known.contains(root); });
}

// The tensor that `tensor` is the alias of by writes alone.
const void* before_writes(const Tensor& tensor) {
  const Value* value = tensor.value();
  if (value == nullptr) return tensor.identity();
  while (value->producer != nullptr && value->producer->op->effect() == Effect::kWrite)
    value = value->producer->inputs.front();
  return value;
}

Overlap compare(const ViewFootprint& a, const ViewFootprint& b, bool may_be_identical) {
  if (!may_share(a, b)) return Overlap::kDisjoint;
  return may_be_identical && are_identical(a, b) ? Overlap::kIdentical : Overlap::kOverlapping;
}

Overlap compare(const Tensor& a, const Tensor& b, bool find_identical) {
  const bool one_type = a.type() == b.type();
  if (!may_be_related(a, b)) return Overlap::kDisjoint;
  if (before_writes(a) == before_writes(b)) return Overlap::kIdentical;
  if (a.has_data())
    return compare(footprint_of(a.held()), footprint_of(b.held()), find_identical && one_type);
  Footprints footprints({a.value(), b.value()});
  return compare(footprints.of(*a.value()), footprints.of(*b.value()), find_identical && one_type);
}

}  // namespace

Overlap overlap(const Tensor& a, const Tensor& b) { return compare(a, b, /*find_identical=*/true); }

bool aliases(const Tensor& a, const Tensor& b) {
  return compare(a, b, /*find_identical=*/false) != Overlap::kDisjoint;
}

}  // namespace plait
