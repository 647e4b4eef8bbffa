// Functions on sparse matrices. Values are small whole numbers, so all are exact.
#include "plait/plait.h"
#include "tests/conformance/case.h"

namespace plait::conformance {
namespace {

using enum DTypes;
using sparse::Coo;
using sparse::Csr;

constexpr int64_t kRows = 50, kCols = 70;

void check(Builder& b, const Coo& matrix) {
  for (const Tensor& part : {matrix.row, matrix.col, matrix.values}) b.check(part);
}

void check(Builder& b, const Csr& matrix) {
  for (const Tensor& part : {matrix.indptr, matrix.indices, matrix.values}) b.check(part);
}

Coo any_matrix(Builder& b, DType ids, DType values = DType::kFloat32) {
  const Dim nnz = b.dimension({137, 0, 1, 5001});
  return {b.input({nnz}, ids, whole(0, kRows - 1)),
          b.input({nnz}, ids, whole(0, kCols - 1)),
          {kRows, kCols},
          b.input({nnz}, values, whole(0, 3))};
}

}  // namespace

Cases sparse_cases() {
  Cases cases;
  for_dtypes(cases, "sparse conversions", kIds, 1, [](Builder& b, DType dtype) {
    const Csr matrix = sparse::validate(sparse::to_csr(any_matrix(b, dtype)));
    check(b, sparse::to_coo(sparse::transpose(matrix)));
    b.check(sparse::to_dense(matrix));
    b.check(sparse::row_lengths(matrix));
  });
  for_dtypes(cases, "sparse parts", kIds, 1, [](Builder& b, DType dtype) {
    const Tensor rows = b.input({b.dimension({37, 3, 0, 300})}, dtype, indices_into(kRows));
    const Tensor cols = b.input({b.dimension({90, 0, 1, 20})}, dtype, indices_into(kCols));
    const Coo selected = sparse::select_rows(any_matrix(b, dtype), rows);
    check(b, sparse::slice_rows(selected, 1, -2));
    check(b, sparse::submatrix(any_matrix(b, dtype), rows, cols));
  });
  for_dtypes(cases, "sparse order", kIds, 1, [](Builder& b, DType dtype) {
    const Coo matrix = any_matrix(b, dtype);
    check(b, sparse::merge_duplicates(matrix, "max"));
    b.check(sparse::is_sorted(sparse::sort(matrix)));
    b.check(sparse::has_duplicates(matrix));
  });
  for_dtypes(cases, "sparse entries", kIds, 1, [](Builder& b, DType dtype) {
    const Csr matrix = sparse::to_csr(any_matrix(b, dtype));
    const Tensor rows = b.input({b.dimension({37, 3, 0, 300}), 1}, dtype, indices_into(kRows));
    const Tensor cols = b.input({9}, dtype, indices_into(kCols));
    b.check(sparse::find_entries(matrix, rows, cols));
    b.check(sparse::lookup(matrix, rows, cols));
  });
  for_dtypes(cases, "sparse lookup of", kAny, 8, [](Builder& b, DType dtype) {
    const Tensor places =
        b.input({b.dimension({37, 3, 0, 300})}, DType::kInt8, indices_into(kRows));
    b.check(sparse::lookup(any_matrix(b, DType::kInt32, dtype), places, places));
  });
  for_dtypes(cases, "from_dense", kAny, 1, [](Builder& b, DType dtype) {
    check(b, sparse::from_dense(b.input({b.dimension({37, 0, 1, 301}), 9}, dtype, special())));
  });
  for_dtypes(cases, "a sampled block", kIds, 1, [](Builder& b, DType dtype) {
    const Tensor seeds = ops::flip(ops::arange(0, b.dimension({37, 3, 0, kRows}), dtype));
    const Coo edges =
        sparse::sample_neighbors(sparse::to_csr(any_matrix(b, dtype)), seeds,
                                 dtype == DType::kInt32 ? 40 : 3, b.input({}, DType::kUInt64));
    const sparse::Block block = sparse::to_block(edges, seeds);
    check(b, block.csr);
    b.check(block.source_ids);
  });
  return cases;
}

}  // namespace plait::conformance
