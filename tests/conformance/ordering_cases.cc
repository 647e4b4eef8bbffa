// Scans, sorts and searches, and the ops that are built on them. All are exact: a scan has one
// order.
#include "plait/plait.h"
#include "tests/conformance/case.h"

namespace plait::conformance {
namespace {

using enum DTypes;

void check_all(Builder& b, const std::vector<Tensor>& results) {
  for (const Tensor& result : results) b.check(result);
}

void add_scans(Cases& cases) {
  for (const int64_t axis : {0, 1, 2}) {
    for_dtypes(cases, cat("scans along ", axis), kNumbers, axis == 1 ? 1 : 8,
               [axis](Builder& b, DType dtype) {
                 const Shape shape = {b.dimension({3, 0, 1, axis == 1 ? 2 : 40}), 6,
                                      b.dimension({37, 5, 1, 301})};
                 b.check(ops::cumulative_sum(b.input(shape, dtype, sometimes_not_finite(50)), axis,
                                             dtype));
                 b.check(ops::cumulative_prod(b.input(shape, dtype, uniform(0.9, 1.1)), axis, dtype,
                                              true));
               });
  }
  for_dtypes(cases, "a scan of a long vector", kAny, 8, [](Builder& b, DType dtype) {
    b.check(ops::cumsum(ops::flip(b.input({b.dimension({37, 0, 1, 100'003})}, dtype))));
  });
}

void add_sorts(Cases& cases) {
  // A line of up to 32 elements is sorted in one way, and a longer one in another.
  for_dtypes(cases, "sort", kAny, 1, [](Builder& b, DType dtype) {
    const Tensor x = b.input({3, b.dimension({32, 0, 33, 700})}, dtype, special());
    b.check(ops::sort(x));
    b.check(ops::argsort(x, -1, true));
  });
  for_dtypes(cases, "argsort down columns", kAny, 8, [](Builder& b, DType dtype) {
    for (const int64_t length : {1, 9, 130}) {
      const Shape shape = {2, length, b.dimension({37, 0, 1, 100})};
      b.check(ops::argsort(b.input(shape, dtype, whole(0, 3)), 1));
    }
  });
  for_dtypes(cases, "argsort of what a kernel computes", kNumbers, 8, [](Builder& b, DType dtype) {
    const Tensor x = b.input({b.dimension({37, 0, 1, 20'001})}, dtype, whole(0, 100));
    b.check(ops::argsort(ops::flip(x) - x));
    b.check(ops::argsort(b.constant({70}, dtype)));
  });
  for_dtypes(cases, "topk", kAny, 1, [](Builder& b, DType dtype) {
    const Tensor x = b.input({b.dimension({3, 0, 1, 9}), 301}, dtype, special());
    check_all(b, ops::topk(x, b.dimension({5, 1, 0, 70})));
  });
  for_dtypes(cases, "the least few", kAny, 8, [](Builder& b, DType dtype) {
    const Tensor x = b.input({b.dimension({37, 3, 4, 2001}), 35}, dtype, whole(0, 50));
    check_all(b, ops::topk(x, 3, 0, false));
  });
}

void add_searches(Cases& cases) {
  for_dtypes(cases, "searchsorted and isin", kAny, 1, [](Builder& b, DType dtype) {
    const Tensor known = b.input({b.dimension({64, 0, 1, 333})}, dtype, special());
    const Tensor x = b.input({b.dimension({37, 5, 20, 900})}, dtype, special());
    b.check(ops::searchsorted(ops::sort(known), x, "right"));
    b.check(ops::isin(x, known));
  });
  for_dtypes(cases, "histogram", kNumbers, 8, [](Builder& b, DType dtype) {
    const Tensor x = b.input({b.dimension({37, 0, 1, 20'001}), 3}, dtype, special());
    b.check(ops::histogram(x, {-3, 0, 0.5, 2, 100}));
  });
  for_dtypes(cases, "onehot", kIntegers, 1, [](Builder& b, DType dtype) {
    const Dim classes = b.dimension({37, 1, 5, 100});
    const Tensor x = b.input({b.dimension({3, 2, 0, 700}), 2}, dtype, indices_into(classes));
    b.check(ops::onehot(x, classes, b.input({2}, DType::kFloat16), dtype.is_signed() ? -1 : 1));
  });
}

void add_counting(Cases& cases) {
  for_dtypes(cases, "repeat_interleave by", kIntegers, 1, [](Builder& b, DType dtype) {
    const Dim n = b.dimension({37, 0, 1, 5001});
    b.check(ops::repeat_interleave(b.input({n, 3}, DType::kFloat32),
                                   b.input({n}, dtype, whole(0, 3)), 0,
                                   b.dimension({80, 3, 0, 6000}), -1));
  });
  for_dtypes(cases, "nonzero", kAny, 8, [](Builder& b, DType dtype) {
    const Tensor x = b.input({b.dimension({37, 0, 1, 5001}), 3}, dtype, whole(0, 1));
    check_all(b, ops::nonzero(x, b.dimension({80, 3, 0, 6000}), -1));
  });
  for_dtypes(cases, "unique", kAny, 8, [](Builder& b, DType dtype) {
    const Tensor x = b.input({b.dimension({37, 0, 1, 1001}), 3}, dtype, special());
    check_all(b, ops::unique_all(x, b.dimension({120, 3, 0, 20}), true));
  });
}

}  // namespace

Cases ordering_cases() {
  Cases cases;
  add_scans(cases);
  add_sorts(cases);
  add_searches(cases);
  add_counting(cases);
  return cases;
}

}  // namespace plait::conformance
