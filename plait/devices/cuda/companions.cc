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

loops::Kernel mask_kernel(const common::Layout& mask, DType dtype, int size_count, const Gpu& gpu) {
  const Shape shape = additive_mask(mask).shape;
  const auto address = [&](const Index& index) {
    Dim sum = 0;
    for (int axis = 0; axis < shape.rank(); ++axis) sum += index[axis] * mask.strides[axis];
    return sum;
  };
  Index last;
  for (const Dim& extent : shape) last.push_back(extent - 1);
  loops::Kernel kernel{.size_count = size_count};
  const int given = add_buffer(kernel, {Role::kInput, DType::kBool, address(last) + 1});
  const int result = add_buffer(kernel, {Role::kOutput, dtype, shape.numel()});
  NestEmitter out(kernel);
  out.loop(shape.slice(0, shape.rank() - 1), NestEmitter::Loop::kResult, [&](const Index& row) {
    const auto number = [&](float value) { return out.constant(value, DType::kFloat32); };
    const loops::Register any = out.local(out.constant(false, DType::kBool));
    out.loop({shape.back()}, NestEmitter::Loop::kSerial, [&](const Index& key) {
      out.accumulate(ScalarOp::kOr, any, out.load(given, address(row.append(key))));
    });
    using Limits = std::numeric_limits<float>;
    const loops::Register hidden =
        out.select(out.read(any), number(-Limits::infinity()), number(Limits::quiet_NaN()));
    out.loop({shape.back()}, NestEmitter::Loop::kResult, [&](const Index& key) {
      const Index index = row.append(key);
      out.store(result, flatten_index(index, shape),
                out.cast(out.select(out.load(given, address(index)), number(0), hidden), dtype));
    });
  });
  return scheduled(out, gpu);
}

}  // namespace plait::cuda
