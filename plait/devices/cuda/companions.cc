#include "plait/devices/cuda/companions.h"

#include <limits>

#include "plait/codegen/formula.h"
#include "plait/codegen/gpu/schedule.h"
#include "plait/codegen/loop_facts.h"
#include "plait/codegen/nest_emitter.h"
#include "plait/devices/cuda/forms.h"

namespace plait::cuda {
namespace {

using codegen::add_buffer;
using codegen::NestEmitter;
using codegen::formula::Number;
using common::Activation;
using loops::ScalarOp;
using Role = loops::Buffer::Role;

loops::Kernel scheduled(NestEmitter& out, const Gpu& gpu) {
  loops::Kernel kernel = out.kernel();
  kernel.body = out.finish();
  kernel.methods = codegen::gpu::share_loops(kernel, gpu);
  return kernel;
}

Number activated(Number x, Activation activation) {
  if (activation == Activation::kRelu) return at_least(x, 0);
  if (activation == Activation::kNone) return x;
  return x * 0.5 *
         (apply(ScalarOp::kTanh, x * (x * x * common::kGeluCubic + common::kGeluLinear)) + 1);
}

}  // namespace

loops::Kernel epilogue_kernel(const common::Problem& problem, const Epilogue& epilogue,
                              int size_count, const Gpu& gpu) {
  // The channels are innermost in memory, whatever the order of the other axes.
  const Shape& shape = problem.y.shape;
  const Shape extents = {shape.slice(0, shape.rank() - 1).numel(), shape.back()};
  loops::Kernel kernel{.size_count = size_count};
  const int bias =
      epilogue.bias ? add_buffer(kernel, {Role::kInput, problem.dtype, shape.back()}) : -1;
  const int residual =
      epilogue.residual ? add_buffer(kernel, {Role::kInput, problem.dtype, shape.numel()}) : -1;
  const int result = add_buffer(kernel, {Role::kOutput, problem.dtype, shape.numel()});
  NestEmitter out(kernel);
  out.loop(extents, NestEmitter::Loop::kResult, [&](const Index& index) {
    const auto load = [&](int buffer, const Dim& at) {
      return Number{&out, out.load(buffer, at)}.cast(problem.dtype.arithmetic());
    };
    const Dim place = flatten_index(index, extents);
    Number value = load(result, place);
    if (epilogue.bias) value = value + load(bias, index.back());
    if (epilogue.residual) value = value + load(residual, place);
    if (epilogue.scale != 1) value = value * epilogue.scale;
    out.store(result, place, activated(value, epilogue.activation).cast(problem.dtype).reg);
  });
  return scheduled(out, gpu);
}

loops::Kernel weights_kernel(const common::Problem& problem, int size_count, const Gpu& gpu) {
  const Shape& shape = problem.w.shape;
  const Shape extents = {shape[0], shape.slice(2, shape.rank()).numel(), shape[1]};
  loops::Kernel kernel{.size_count = size_count};
  const int given = add_buffer(kernel, {Role::kInput, problem.dtype, shape.numel()});
  const int result = add_buffer(kernel, {Role::kOutput, problem.dtype, shape.numel()});
  NestEmitter out(kernel);
  out.loop(extents, NestEmitter::Loop::kResult, [&](const Index& index) {
    const Ints order = {0, 2, 1};
    out.store(result, flatten_index(index, extents),
              out.load(given, flatten_index(index.select(order), extents.select(order))));
  });
  return scheduled(out, gpu);
}

loops::Kernel mask_kernel(const common::Problem& problem, int size_count, const Gpu& gpu) {
  // Below the first, a sum with a score has lost the score. The second has that effect too, and its
  // product with any factor of the softmax's is finite and exact.
  constexpr double kVeryLow = -0x1p30, kLowest = -0x1p41;
  constexpr double kHidden = -std::numeric_limits<double>::infinity();
  const common::Attention& attention = problem.attention.value();
  const common::Layout& mask = attention.mask.value();
  const Shape shape = additive_mask(mask).shape;
  const auto address = [&](const Index& index) {
    Dim sum = 0;
    for (int axis = 0; axis < shape.rank(); ++axis) sum += index[axis] * mask.strides[axis];
    return sum;
  };
  Index last;
  for (const Dim& extent : shape) last.push_back(extent - 1);
  loops::Kernel kernel{.size_count = size_count};
  const int given = add_buffer(
      kernel,
      {Role::kInput, attention.mask_is_bool ? DType::kBool : problem.dtype, address(last) + 1});
  const int result = add_buffer(kernel, {Role::kOutput, problem.dtype, shape.numel()});
  NestEmitter out(kernel);
  const auto number = [&](double value) {
    return Number{&out, out.constant(value, DType::kFloat32)};
  };
  const auto addend = [&](const Index& index) {
    const Number element{&out, out.load(given, address(index))};
    return attention.mask_is_bool ? select(element, number(0), number(kHidden))
                                  : element.cast(DType::kFloat32);
  };
  out.loop(shape.slice(0, shape.rank() - 1), NestEmitter::Loop::kResult, [&](const Index& row) {
    const loops::Register largest = out.local(number(kHidden).reg);
    out.loop({shape.back()}, NestEmitter::Loop::kSerial, [&](const Index& key) {
      out.accumulate(ScalarOp::kMax, largest, addend(row.append(key)).reg);
    });
    const Number peak{&out, out.read(largest)};
    const Number for_peak = select(
        equal(peak, kHidden), number(std::numeric_limits<double>::quiet_NaN()), number(kLowest));
    out.loop({shape.back()}, NestEmitter::Loop::kResult, [&](const Index& key) {
      const Index index = row.append(key);
      const Number value = addend(index);
      const Number low = select(equal(value, peak), for_peak, number(kHidden));
      out.store(result, flatten_index(index, shape),
                select(value < kVeryLow, low, value).cast(problem.dtype).reg);
    });
  });
  return scheduled(out, gpu);
}

}  // namespace plait::cuda
