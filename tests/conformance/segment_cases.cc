// The ops on segments, and the sparse products that are built on them.
#include <algorithm>
#include <cmath>
#include <string>
#include <vector>

#include "plait/plait.h"
#include "tests/conformance/case.h"

namespace plait::conformance {
namespace {

using enum DTypes;

// Offsets that cover `size` slices. The first segments are long, and many later ones are empty.
Samples offsets_up_to(const Dim& size) {
  return [size](const Tensor& tensor, const Sizes& sizes, Random& random) {
    const int64_t end = size.evaluate(sizes);
    std::vector<int64_t> offsets(tensor.numel().evaluate(sizes));
    for (int64_t& offset : offsets)
      offset =
          end - static_cast<int64_t>(static_cast<double>(end) * std::pow(random.real(0, 1), 4));
    std::ranges::sort(offsets);
    offsets.front() = 0;
    offsets.back() = end;
    repeated({offsets.begin(), offsets.end()})(tensor, sizes, random);
  };
}

Samples ids_below(const Dim& extent) {
  return [extent](const Tensor& tensor, const Sizes& sizes, Random& random) {
    whole(0, std::max<int64_t>(extent.evaluate(sizes) - 1, 0))(tensor, sizes, random);
  };
}

struct Segments {
  explicit Segments(Builder& b, DType ids = DType::kInt32)
      : count(b.dimension({13, 0, 3, 400})),
        size(b.dimension({90, 0, 0, 3001})),
        indptr(b.input({count + 1}, ids, offsets_up_to(size))) {}

  Dim count, size;
  Tensor indptr;
};

// One pattern in both formats, with other entries in each.
struct Matrices {
  Matrices(Builder& b, DType ids) {
    const Segments rows(b, ids);
    const Shape shape = {rows.count, b.dimension({7, 0, 2, 500})};
    const Tensor columns = b.input({rows.size}, ids, ids_below(shape[1]));
    csr = {rows.indptr, columns, shape};
    coo = {b.input({rows.size}, ids, ids_below(rows.count)), columns, shape};
  }

  sparse::Csr csr;
  sparse::Coo coo;
};

// Sums of these are exact in any order.
Samples small() { return whole(0, 3); }

constexpr Bound kQuotient = {.relative = 2};
constexpr Bound kSoftmax = {.relative = 64, .absolute = 1};

void add_reductions(Cases& cases) {
  for_dtypes(cases, "segment sums", kNumbers, 1, [](Builder& b, DType dtype) {
    const Segments s(b);
    const Tensor x = b.input({s.size, 3}, dtype, small());
    // The builder would widen integers first.
    b.check(record(op_named("SegmentSum"), {x, s.indptr}).front());
  });
  for_dtypes(cases, "segment extremes", kAny, 1, [](Builder& b, DType dtype) {
    const Segments s(b);
    const Tensor x = b.input({s.size}, dtype, sometimes_not_finite(50));
    b.check(ops::segment_max(x, s.indptr));
    b.check(ops::segment_min(x, s.indptr));
    b.check(ops::segment_reduce(x, s.indptr, "max"));
  });
  for_dtypes(cases, "segment means and softmax", kFloats, 1, [](Builder& b, DType dtype) {
    const Segments s(b, DType::kInt64);
    b.check(ops::segment_mean(b.input({s.size, 2}, dtype, small()), s.indptr), kQuotient);
    b.check(ops::segment_softmax(b.input({s.size}, dtype, uniform(-3, 3)), s.indptr), kSoftmax);
  });
  for_dtypes(cases, "segments of wide slices", kNumbers, 8, [](Builder& b, DType dtype) {
    const Segments s(b);
    const Tensor x = b.input({s.size, b.dimension({37, 4, 1, 130})}, dtype, small());
    b.check(ops::segment_sum(x + 1, s.indptr) * 2);
    b.check(ops::segment_min(ops::reshape(x, {s.size, 1, x.shape()[1]}), s.indptr));
    b.check(ops::segment_reduce(b.input({s.size, 9}, dtype, whole(0, 1)), s.indptr, "prod"));
  });
  for_dtypes(cases, "segment ids and lengths", kIntegers, 1, [](Builder& b, DType dtype) {
    const Dim size = b.dimension({90, 0, 1, 127});
    const Tensor indptr = b.input({b.dimension({13, 1, 5, 100})}, dtype, offsets_up_to(size));
    b.check(ops::segment_ids(indptr, size));
    b.check(ops::segment_lengths(indptr, size));
  });
}

void add_products(Cases& cases) {
  for_dtypes(cases, "sparse products with ids of", kIds, 1, [](Builder& b, DType ids) {
    Matrices m(b, ids);
    m.csr.values = m.coo.values = b.input({m.csr.nnz()}, DType::kFloat32, small());
    const Tensor x = b.input({m.csr.shape[0], 19}, DType::kFloat32, small());
    const Tensor y = b.input({m.csr.shape[1], 19}, DType::kFloat32, small());
    const Tensor scores = b.input({m.csr.nnz(), 2}, DType::kFloat32, uniform(-3, 3));
    const auto check_products = [&](const auto& matrix) {
      b.check(sparse::spmm(matrix, y));
      b.check(sparse::sddmm(matrix, x, y));
      b.check(sparse::edge_softmax(matrix, scores), kSoftmax);
    };
    check_products(m.csr);
    check_products(m.coo);
  });
  for (const std::string reduction : {"sum", "mean", "max", "min"}) {
    for_dtypes(cases, cat("spmm by ", reduction), kAny, 8, [reduction](Builder& b, DType dtype) {
      Matrices m(b, DType::kInt32);
      const Dim columns = m.csr.shape[1];
      const Dim width = b.dimension({37, 4, 1, 70});
      b.check(sparse::spmm(m.coo, b.input({columns}, dtype, small()), reduction), kQuotient);
      m.csr.values = b.input({m.csr.nnz(), 2}, dtype, small());
      b.check(sparse::spmm(m.csr, b.input({columns, 2, width}, dtype, small()), reduction),
              kQuotient);
    });
  }
  for_dtypes(cases, "sddmm", kNumbers, 8, [](Builder& b, DType dtype) {
    const Matrices m(b, DType::kInt64);
    const Dim width = b.dimension({37, 4, 1, 20});
    const Tensor x = b.input({m.csr.shape[0], 2, width}, dtype, small());
    const Tensor y = b.input({m.csr.shape[1], width}, dtype, whole(1, 4));
    for (const char* op : {"dot", "sub", "div"}) b.check(sparse::sddmm(m.csr, x, y, op), kQuotient);
  });
}

}  // namespace

Cases segment_cases() {
  Cases cases;
  add_reductions(cases);
  add_products(cases);
  return cases;
}

}  // namespace plait::conformance
