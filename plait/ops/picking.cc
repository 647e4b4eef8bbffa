// The forms of `index_select` that PopXL and the Array API standard have.
#include "plait/ops/definition.h"

namespace plait::ops {

Tensor gather(const Operand& x, const Operand& indices, int64_t axis, bool zero_out_of_range) {
  // `index_select` words the error for indices of another dtype.
  if (!zero_out_of_range || !indices.dtype().is_integer()) return index_select(x, indices, axis);
  const CallSite site(x);
  axis = normalize_axis("gather", axis, x);
  const Dim& extent = x.shape()[axis];
  const Tensor wide = indices.to_tensor(DType::kInt64);
  const Tensor within =
      (wide < extent) & (wide >= (indices.dtype().is_signed() ? -extent : Dim(0)));
  // Any other index reads one more slice, of zeros.
  const Shape none = Shape::filled(x.rank(), 0);
  return index_select(pad(x, none, none.with(axis, 1)),
                      where(within, where(wide < 0, wide + extent, wide), extent), axis);
}

Tensor tied_gather(const Operand& x, const Operand& indices, int64_t axis, bool zero_out_of_range) {
  return gather(x, indices, axis, zero_out_of_range);
}

Tensor take(const Operand& x, const Operand& indices, std::optional<int64_t> axis) {
  if (axis || x.rank() == 1) return index_select(x, indices, axis.value_or(0));
  return index_select({flatten(x), x.location()}, indices);
}

static const Function& gather_function = expose(
    "gather", gather, "`index_select`. With `zero_OOR`, an index that is out of range gives zeros.",
    {"x", "indices", {"axis", int64_t{0}}, {"zero_OOR", false}});
static const std::string& tied_gather_name = expose_as("tied_gather", "gather");
static const Function& take_function =
    expose("take", take, "`index_select`, which without `axis` picks from the flattened tensor.",
           {"x", "indices", {"axis", kNone}});

}  // namespace plait::ops
