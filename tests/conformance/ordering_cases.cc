// Scans, sorts and searches, and the ops that are built on them. All are exact: a scan has one
// order.
#include "plait/ops/counting.h"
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
  for_dtypes(cases, "offsets from counts of", kAny, 1, [](Builder& b, DType dtype) {
    const Tensor counts = b.input({b.dimension({37, 0, 1, 1001})}, dtype, whole(0, 9));
    b.check(ops::cumulative_sum(counts, 0, DType::kInt32, true));
  });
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
  for_dtypes(cases, "repetitions of", kIntegersOrBools, 1, [](Builder& b, DType dtype) {
    const Tensor counts = b.input({b.dimension({37, 0, 1, 5001})}, dtype, special());
    b.check(ops::repetitions(counts, b.dimension({80, 3, 0, 6000})));
  });
  for_dtypes(cases, "repeat_interleave by", kIntegers, 4, [](Builder& b, DType dtype) {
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

// Lengths that come from the data. The last run has work for several tasks.
void add_found_sizes(Cases& cases) {
  for_dtypes(cases, "what a mask picks of", kAny, 1, [](Builder& b, DType dtype) {
    const Dim n = b.dimension({37, 0, 1, dtype == DType::kInt32 ? 40'001 : 301});
    const Tensor x = b.input({n, 3}, dtype, whole(0, 1));
    const Tensor mask = b.input({n}, DType::kBool);
    check_all(b, ops::nonzero(x));
    b.check(ops::compress(x, mask));
    b.check(ops::masked_select(x, ops::unsqueeze(mask, 1)));
  });
  for_dtypes(cases, "repeats and ranges of", kAny, 1, [](Builder& b, DType dtype) {
    const Dim n = b.dimension({37, 2, 3, dtype == DType::kInt32 ? 40'001 : 301});
    const Tensor x = b.input({2, n}, dtype);
    const Tensor repeats = b.input({n}, DType::kInt32, whole(0, 3));
    b.check(ops::repeat_interleave(x, repeats, 1));
    b.check(ops::repeat_interleave(x, repeats, 1, 50, true));
    b.check(ops::index_select(x, ops::IndexRange(1, -1), 1));
  });
  for_dtypes(cases, "the distinct elements of", kAny, 1, [](Builder& b, DType dtype) {
    const Tensor x = b.input({b.dimension({37, 0, 1, 1001}), 3}, dtype, special());
    check_all(b, dtype.bits() < 32 ? ops::unique_counts(x) : ops::unique_all(x));
  });
  for_dtypes(cases, "a size measured from", kIds, 1, [](Builder& b, DType dtype) {
    const Dim size = ops::measure(b.input({}, dtype, whole(0, 100)));
    b.check(ops::arange(size, -7, dtype, -2) + ops::sum(ops::arange(3, 9, dtype)));
  });
  for_dtypes(cases, "bincount", kIntegers, 1, [](Builder& b, DType dtype) {
    const Dim n = b.dimension({37, 0, 1, 20'001});
    const Tensor x = b.input({n}, dtype, whole(0, 100));
    b.check(ops::bincount(x, {}, b.dimension({0, 3, 200, 5})));
    b.check(ops::bincount(x, b.input({n}, DType::kFloat16, whole(-3, 3)), 0, 101));
  });
}

void add_relabelling(Cases& cases) {
  for_dtypes(cases, "relabel", kIntegers, 1, [](Builder& b, DType dtype) {
    const Samples ids = dtype.bits() == 8 ? whole(0, 100) : special();
    const Tensor first = b.input({b.dimension({37, 0, 1, 1001})}, dtype, ids);
    const Tensor second = b.input({b.dimension({5, 0, 0, 70}), 3}, dtype, ids);
    check_all(b, ops::relabel({first, second}));
  });
  for_dtypes(cases, "relabel_ of views that overlap, of", kIds, 1, [](Builder& b, DType dtype) {
    const Tensor x = b.input({b.dimension({37, 0, 1, 40'001})}, dtype, whole(-9000, 9000));
    const Tensor seen = ops::relabel_({ops::slice_(x, {}, {}, -3), ops::slice_(x, 2), x});
    b.check(seen + 1);
    b.check(ops::relabel_({b.input({50}, DType::kInt8, whole(-9, 9))}));
  });
}

void add_ragged_rows(Cases& cases) {
  for_dtypes(cases, "ragged rows of", kAny, 1, [](Builder& b, DType dtype) {
    const Dim rows = b.dimension({37, 0, 1, dtype == DType::kInt32 ? 9001 : 101});
    const Tensor x = b.input({rows, 5}, dtype, whole(0, 4));
    const std::vector<Tensor> ended = ops::pack_padded(x, false);
    check_all(b, ended);
    b.check(ops::pad_rows(ended[0], ended[1]));
    b.check(ops::pad_segments(ended[0], ended[2], 3, true));
    const Tensor lengths = b.input({rows}, DType::kInt32, whole(0, 5));
    const std::vector<Tensor> cut = ops::pack_rows(x, lengths);
    b.check(ops::pad_rows(cut[0], lengths, 7, true));
    b.check(ops::pad_segments(cut[0], cut[1]));
  });
}

}  // namespace

Cases ordering_cases() {
  Cases cases;
  add_scans(cases);
  add_sorts(cases);
  add_searches(cases);
  add_counting(cases);
  add_found_sizes(cases);
  add_relabelling(cases);
  add_ragged_rows(cases);
  return cases;
}

}  // namespace plait::conformance
