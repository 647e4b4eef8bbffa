// Random ops, resampling, and the further reductions, rearrangements and steps of optimisers.
#include "plait/plait.h"
#include "tests/conformance/case.h"

namespace plait::conformance {
namespace {

using enum DTypes;

constexpr Bound kFew = {.relative = 16, .absolute = 16, .signed_zeros = false};

void add_random(Cases& cases) {
  // The builders give these ops a `uint64` key, but a stored graph need not.
  for_dtypes(cases, "random numbers from a key of", kIntegers, 1, [](Builder& b, DType dtype) {
    const Tensor key = b.input({}, dtype);
    const Attributes shape = {{"shape", Shape{b.dimension({37, 0, 1, 70}), 3}}};
    b.check(record(op_named("RandomUniform"), {key}, shape)[0]);
    b.check(record(op_named("RandomNormal"), {key}, shape)[0], kFew);
  });
  for_dtypes(cases, "random numbers", kFloats, 1, [](Builder& b, DType dtype) {
    const Tensor seed = b.input({2}, DType::kUInt32);
    const Tensor x = b.input({b.dimension({37, 0, 1, 70}), 3}, dtype);
    b.check(ops::random_uniform(seed, x.shape(), -0.3, 1.1, dtype));
    b.check(ops::random_normal(seed, x.shape(), 0.5, 0.25, dtype), kFew);
    b.check(ops::dropout(x, seed, 0.3), {.relative = 1});
    b.check(ops::shaped_dropout(x, 7, {3}), {.relative = 1});
    b.check(ops::split_random_seed(seed)[1]);
  });
  cases.push_back({"dropout on threads",
                   [](Builder& b) {
                     const Tensor x = b.input({b.dimension({200'003, 0, 1, 9})}, DType::kFloat32);
                     b.check(ops::dropout(x, 1, 0.5));
                   },
                   4});
}

void add_resampling(Cases& cases) {
  const auto image = [](Builder& b, DType dtype) {
    return b.input({b.dimension({2, 1, 1, 3}), 4, b.dimension({5, 1, 2, 9}), 19}, dtype);
  };
  for_dtypes(cases, "interpolate nearest", kAny, 1, [=](Builder& b, DType dtype) {
    b.check(ops::interpolate(image(b, dtype), {1, 1, 0.6, 2.5}));
  });
  for (const char* mode : {"linear", "cubic"}) {
    for (const char* places : {"half_pixel", "align_corners"}) {
      const std::string name = cat("interpolate ", mode, " by ", places);
      for_dtypes(cases, name, kFloats, 6, [=](Builder& b, DType dtype) {
        b.check(ops::interpolate(image(b, dtype), 1.5, mode, "floor", places), kFew);
      });
    }
  }
  for (const int64_t ratio : {2, 0}) {
    const std::string name = cat("roi_align by ", ratio);
    for_dtypes(cases, name, kFloats, ratio == 0 ? 4 : 1, [=](Builder& b, DType dtype) {
      const Tensor x = image(b, dtype);
      const Dim regions = b.dimension({3, 0, 1, 7});
      const Tensor rois = b.input({regions, 4}, dtype, whole(-6, 40));
      const Tensor index = b.input({regions}, DType::kInt32, indices_into(x.shape()[0]));
      // A place is rounded in proportion to the width of the image.
      b.check(ops::roi_align(x, rois, index, {2, 4}, 0.5, ratio), accumulated(dtype, 64));
    });
  }
  for_dtypes(cases, "conv_transpose", kNumbers, 6, [=](Builder& b, DType dtype) {
    const Tensor x = image(b, dtype);
    const Tensor weight = b.operand(b.random().one_in(2), {4, 3, 3, 2}, dtype);
    b.check(ops::conv_transpose(x, weight, {2, 3}, {1, 0}, 1, 2), accumulated(dtype, 12));
  });
  for_dtypes(cases, "windows padded to the same size", kFloats, 6, [=](Builder& b, DType dtype) {
    const Tensor x = image(b, dtype);
    b.check(ops::conv(x, b.constant({5, 4, 3, 2}, dtype), 2, 0, 1, 1, {}, "same_lower"),
            accumulated(dtype, 24));
    b.check(ops::average_pool(x, 3, 2, 0, 1, false, false, "same_upper"), kFew);
  });
}

void add_reductions(Cases& cases) {
  const auto rows = [](Builder& b, DType dtype, const Samples& samples) {
    return b.input({b.dimension({5, 0, 1, 3}), b.dimension({37, 4, 1, 100})}, dtype, samples);
  };
  for_dtypes(cases, "L1 and Sumsquare", kNumbers, 1, [=](Builder& b, DType dtype) {
    const Tensor x = rows(b, dtype, whole(-3, 3));
    for (const char* op : {"L1", "Sumsquare"})
      b.check(record(op_named(op), {x}, {{"axes", Ints(1)}})[0]);
  });
  for_dtypes(cases, "l2, logsum and std", kFloats, 1, [=](Builder& b, DType dtype) {
    const Tensor x = rows(b, dtype, uniform(1, 3));
    for (const Tensor& y : {ops::l2(x, 1), ops::logsum(x, 0, true), ops::std(x, 1)})
      b.check(y, kFew);
  });
  for_dtypes(cases, "median and count_nonzero", kAny, 1, [=](Builder& b, DType dtype) {
    const Tensor x = rows(b, dtype, sometimes_not_finite(60));
    b.check(ops::median(x, 1));
    b.check(ops::count_nonzero(x, 0));
  });
  for_dtypes(cases, "tensordot and vecdot", kNumbers, 6, [=](Builder& b, DType dtype) {
    const Tensor x = rows(b, dtype, whole(-3, 3));
    b.check(ops::tensordot(x, x, {0}, {0}), {.signed_zeros = false});
    b.check(ops::vecdot(x, ops::flip(x)), {.signed_zeros = false});
  });
  for_dtypes(cases, "rearrangements", kAny, 6, [=](Builder& b, DType dtype) {
    const Tensor x = rows(b, dtype, uniform());
    const Tensor vector = b.input({3}, dtype);
    b.check(ops::roll(x, {1, -9}, {0, 1}));
    b.check(ops::diff(x, 1, 1, false));
    b.check(ops::subsample(ops::matrix_transpose(x), {3, 2}));
    b.check(ops::gather(x, b.input({9}, DType::kInt32, whole(-6, 6)), 0, true));
    b.check(ops::meshgrid({vector, ops::flatten(x)})[1]);
    b.check(ops::broadcast_arrays({vector, ops::expand_dims(x, -1)})[0]);
    b.check(ops::eye(x.shape()[0], x.shape()[1], 1, dtype));
    b.check(ops::linspace(0, 3, x.shape()[1]), {.relative = 1});
  });
}

void add_training(Cases& cases) {
  for_dtypes(cases, "nll_loss", kFloats, 3, [](Builder& b, DType dtype) {
    const Dim n = b.dimension({19, 0, 1, 40});
    const Tensor probs = b.input({n, 5}, dtype, uniform(0.1, 1));
    const Tensor labels = b.input({n}, DType::kInt32, indices_into(5));
    for (const Tensor& y : ops::nll_loss_with_softmax_grad(probs, labels, 0.5, 2)) b.check(y, kFew);
  });
  for_dtypes(cases, "a step of LAMB", kFloats, 3, [](Builder& b, DType dtype) {
    const Shape shape = {b.dimension({37, 0, 1, 70})};
    const auto state = [&] { return ops::clone(b.input(shape, dtype, uniform(0.5, 1))); };
    const Tensor gradient = state();
    const Tensor weight = state();
    const Tensor first = ops::accumulate_moving_average_(state(), gradient, 0.9);
    const Tensor second = ops::accumulate_moving_average_square_(state(), gradient, 0.999);
    const Tensor update = ops::lamb_updater(first, second, weight, 3, 0.01, 0.9, 0.999);
    ops::adam_var_update_(weight, update, ops::lamb_square(weight), ops::lamb_square(update), 0.1);
    b.check(weight, kFew);
  });
}

}  // namespace

Cases library_cases() {
  Cases cases;
  for (const auto add : {add_random, add_resampling, add_reductions, add_training}) add(cases);
  return cases;
}

}  // namespace plait::conformance
