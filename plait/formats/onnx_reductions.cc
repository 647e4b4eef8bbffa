// Reductions. In ONNX each keeps its operand's dtype, where Plait's widen integers.
#include "plait/formats/onnx_importer.h"

namespace plait::onnx {
namespace {

using Reduction = Tensor (*)(const Operand&, const Axes&, bool keepdims);

// `kAxesMoved` is the opset in which the axes became an input.
template <Reduction kBuilder, int64_t kAxesMoved = 18>
Results reduce(Context& c) {
  const Tensor& x = c.input(0);
  Ints axes = c.find_integers("axes", 1, kAxesMoved).value_or(Ints());
  const bool empty_means_none = c.opset() >= kAxesMoved && c.flag("noop_with_empty_axes");
  if (axes.empty() && !empty_means_none) axes = Ints::range(0, x.rank());
  for (int64_t& axis : axes) axis = normalize_axis(axis, x.rank());
  return as_dtype(kBuilder(x, axes, c.flag("keepdims", true)), x.dtype());
}

Tensor mean(const Operand& x, const Axes& axes, bool keepdims) {
  if (x.dtype().is_float()) return ops::mean(x, axes, keepdims);
  return ops::div(ops::sum(x, axes, keepdims), x.shape().select(*axes).numel());
}

Tensor sum_square(const Operand& x, const Axes& axes, bool keepdims) {
  return ops::sum(ops::square(x.to_tensor(x.dtype().arithmetic())), axes, keepdims);
}

Tensor l1_norm(const Operand& x, const Axes& axes, bool keepdims) {
  return ops::sum(ops::abs(x), axes, keepdims);
}

Tensor l2_norm(const Operand& x, const Axes& axes, bool keepdims) {
  const Operand real = x.dtype().is_float() ? x : ops::cast(x, DType::kFloat64);
  return ops::sqrt(sum_square(real, axes, keepdims));
}

Tensor log_sum(const Operand& x, const Axes& axes, bool keepdims) {
  return ops::log(ops::sum(x.to_tensor(x.dtype().arithmetic()), axes, keepdims));
}

template <Tensor (*kBuilder)(const Operand&, std::optional<int64_t>, bool keepdims)>
Results position_of(Context& c) {
  const Tensor& x = c.input(0);
  const int64_t axis = c.axis(0);
  const bool keepdims = c.flag("keepdims", true);
  if (!c.flag("select_last_index")) return kBuilder(x, axis, keepdims);
  return ops::sub(x.shape()[axis] - 1, kBuilder(ops::flip(x, axis), axis, keepdims));
}

template <Reduction kBuilder>
Results global_pool(Context& c) {
  const Tensor& x = c.input(0);
  if (x.rank() < 2) fail(ErrorKind::kValue, "expected [batch, channels, ...], got ", x.type());
  return kBuilder(x, Ints::range(2, x.rank()), true);
}

}  // namespace

std::vector<Importer> reduction_importers() {
  return {
      {"ArgMax", 1, position_of<ops::argmax>},
      {"ArgMin", 1, position_of<ops::argmin>},
      {"GlobalAveragePool", 1, global_pool<ops::mean>},
      {"GlobalMaxPool", 1, global_pool<ops::max>},
      {"ReduceL1", 1, reduce<l1_norm>},
      {"ReduceL2", 1, reduce<l2_norm>},
      {"ReduceLogSum", 1, reduce<log_sum>},
      {"ReduceLogSumExp", 1, reduce<ops::logsumexp>},
      {"ReduceMax", 1, reduce<ops::max>},
      {"ReduceMean", 1, reduce<mean>},
      {"ReduceMin", 1, reduce<ops::min>},
      {"ReduceProd", 1, reduce<ops::prod>},
      {"ReduceSum", 1, reduce<ops::sum, 13>},
      {"ReduceSumSquare", 1, reduce<sum_square>},
  };
}

}  // namespace plait::onnx
