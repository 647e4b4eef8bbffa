// The values of quantised weights.
#include <utility>

#include "plait/devices/reference/arithmetic.h"
#include "plait/devices/reference/primitives.h"

namespace plait::reference {

void run_dequantize(const Step& step) {
  using loops::ScalarOp;
  const Array& result = step.result;
  const DType exact = result.dtype.arithmetic();
  const auto value = [&](size_t operand, int64_t position) {
    const Array& array = step.operands[operand];
    return apply(ScalarOp::kCast, array.dtype, exact, load(array.dtype, array.data, position));
  };
  const auto axis = step.get<int64_t>("axis"), size = step.get<int64_t>("group_size");
  // One layout finds the first group's scale, and another the position along the axis.
  Layout first = broadcast_layout(step.operands[1].shape, result.shape.size());
  Layout along{0, Ints::filled(result.shape.size(), 0)};
  const int64_t stride = std::exchange(first.strides[axis], 0);
  along.strides[axis] = 1;
  for_each_row<3>(result.shape, {row_major(result.shape), first, along}, [&](const Row<3>& row) {
    for (int64_t i = 0; i < row.length; ++i) {
      const int64_t group = row.at(1, i) + (size == 0 ? 0 : row.at(2, i) / size * stride);
      Bits steps = value(0, row.at(0, i));
      if (step.operands.size() > 2)
        steps = apply(ScalarOp::kSub, exact, exact, steps, value(2, group));
      const Bits scaled = apply(ScalarOp::kMul, exact, exact, steps, value(1, group));
      store(result.dtype, result.data, row.at(0, i),
            apply(ScalarOp::kCast, exact, result.dtype, scaled));
    }
  });
}

}  // namespace plait::reference
