#include <cmath>

#include "plait/ops/ops.h"
#include "tests/lang/random_kernels.h"

namespace plait::lang::fuzz {
namespace {

// Sizes for each rank, around the widths of vectors and now and then enough for threads.
std::vector<Ints> random_shapes(Dice& dice) {
  if (dice.one_in(6)) {
    return {{},
            {dice.between(4000, 12000)},
            {dice.between(40, 70), dice.between(60, 140)},
            {dice.between(5, 12), dice.between(9, 20), dice.between(17, 40)}};
  }
  const auto size = [&](int64_t most) {
    if (dice.one_in(12)) return dice.between(0, 1);
    return dice.one_in(4) ? std::min(most, dice.pick<int64_t>({8, 16, 32, 64}))
                          : dice.between(2, most);
  };
  return {{}, {size(150)}, {size(12), size(45)}, {size(4), size(6), size(20)}};
}

Tensor random_tensor(Dice& dice, DType dtype, const Ints& shape) {
  const Tensor made = Tensor::empty({dtype.code(), Shape(shape)});
  for (int64_t i = 0; i < made.numel().value(); ++i)
    dice.number(dtype).store(dtype, made.raw_data() + i * dtype.bytes());
  return tensor_from_codes(made, dtype);
}

// Gives a view of this shape a tensor of its own.
void add_root(Case& made, Dice& dice, DType dtype, Ints shape, bool plain) {
  View view{.root = static_cast<int>(made.roots.size())};
  if (!plain && !shape.empty()) {
    view.flipped = dice.one_in(4);
    view.transposed = shape.size() > 1 && dice.one_in(3);
    if (view.transposed) std::ranges::reverse(shape);
    for (int64_t& extent : shape) {
      view.before.push_back(dice.between(0, 2));
      view.after.push_back(dice.between(0, 2));
      view.steps.push_back(dice.one_in(3) ? dice.between(2, 3) : 1);
      extent = view.before.back() + extent * view.steps.back() + view.after.back();
    }
  }
  made.roots.push_back(random_tensor(dice, dtype, shape));
  made.arguments.push_back(view);
}

View overlapping(Dice& dice, View view, int rank) {
  if (rank == 0 || dice.one_in(3)) return view;
  view.before.resize(rank, 0);
  view.after.resize(rank, 0);
  view.steps.resize(rank, 1);
  const int64_t axis = dice.between(0, rank - 1);
  switch (dice.between(0, 3)) {
    case 0:
      view.flipped = !view.flipped;
      break;
    case 1:
      view.transposed = !view.transposed;
      break;
    case 2:
      view.steps[axis] = 3 - std::min<int64_t>(view.steps[axis], 2);
      break;
    default:
      view.before[axis] += 1;
      view.after[axis] = std::max<int64_t>(view.after[axis] - 1, 0);
  }
  return view;
}

}  // namespace

DType Dice::dtype() {
  if (packs_ && !one_in(3)) {
    if (one_in(6)) return pick<DType>({qfixed(9, 256), qfixed(12, 512), qfloat(5, 9)});
    return one_in(3) ? qint(1, false) : qint(between(1, one_in(4) ? 32 : 10), one_in(2));
  }
  if (one_in(2)) return one_in(2) ? DType::kInt32 : DType::kFloat32;
  return DType::all()[between(0, std::ssize(DType::all()) - 1)];
}

Scalar Dice::number(DType dtype) {
  if (dtype.is_bool()) return one_in(2);
  if (dtype.is_float())
    return Scalar(one_in(2) ? between(-4, 4) : between(-kSmall, kSmall)).cast(dtype);
  if (!one_in(6))
    return Scalar(between(dtype.is_signed() ? -3 : 0, one_in(2) ? 8 : 70)).cast(dtype);
  if (one_in(2)) return Scalar(bits()).cast(dtype);
  return Scalar(Scalar::highest(dtype).as<uint64_t>() + between(-1, 2)).cast(dtype);
}

Tensor View::of(const Tensor& whole) const {
  Tensor view = whole;
  for (size_t axis = 0; axis < steps.size(); ++axis) {
    const Bounds stop = after[axis] == 0 ? Bounds() : Bounds(-after[axis]);
    view = ops::slice_(view, before[axis], stop, steps[axis], static_cast<int64_t>(axis));
  }
  if (flipped) view = ops::flip_(view, -1);
  return transposed ? ops::transpose_(view) : view;
}

Case random_arguments(Dice& dice) {
  Case made;
  const std::vector<Ints> shapes = random_shapes(dice);
  const int64_t usual_rank = dice.pick<int64_t>({1, 1, 1, 2, 2, 3});
  const bool plain = !dice.one_in(3);
  for (int64_t count = dice.between(2, 4); count > 0; --count) {
    const bool usual = made.roots.empty() || !dice.one_in(4);
    Ints shape = shapes[usual ? usual_rank : dice.between(1, 3)];
    if (!made.roots.empty() && dice.one_in(5)) shape.back() = dice.between(0, 24);
    if (shape.size() < 3 && dice.one_in(6)) shape.push_back(dice.between(2, 4));
    add_root(made, dice, dice.dtype(), shape, plain || dice.one_in(2));
  }
  for (int64_t count = dice.between(0, 2); count > 0; --count)
    add_root(made, dice, dice.dtype(), {}, true);
  while (dice.one_in(4)) {
    const View other = dice.pick(made.arguments);
    made.arguments.push_back(overlapping(dice, other, made.roots[other.root].rank()));
  }
  return made;
}

}  // namespace plait::lang::fuzz
