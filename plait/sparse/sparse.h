// Sparse matrices, as plain tensors and functions on them. Each function adds ops to the open
// graph, or with none open runs at once.
//
// A matrix's index tensors are vectors that share one dtype, `int32` or `int64`, which results
// keep, and which must be able to count its rows, columns and entries. No index in them is
// negative. `values` has a slice, of any shape, for each entry; without it every entry is 1.
// Entries may stand in any order within a row, and may repeat. Read as a graph, row `i` lists the
// neighbours of node `i`. To follow entries through a function, give `arange` as their values.
#pragma once

#include <cstdint>
#include <string>

#include "plait/ops/arguments.h"

namespace plait::sparse {

struct Coo {
  Dim nnz() const { return row.numel(); }

  Tensor row, col;
  Shape shape;  // Rows and columns.
  Tensor values{};
};

struct Csr {
  Dim nnz() const { return indices.numel(); }

  Tensor indptr, indices;  // Row `i` has the columns `indices[indptr[i]:indptr[i + 1]]`.
  Shape shape;
  Tensor values{};
};

// A copy of the matrix, every index of which has been checked. The other functions check only the
// indices that their results depend on.
Csr validate(const Csr& matrix);
Coo validate(const Coo& matrix);

// Conversions. All keep the order of the entries within a row.

Csr to_csr(const Coo& matrix);
Coo to_coo(const Csr& matrix);
// Repeated entries add up. Without values the result is `float32`.
Tensor to_dense(const Coo& matrix);
Tensor to_dense(const Csr& matrix);
// The elements of a matrix that are not zero, in row-major order. Further axes go to the values.
Coo from_dense(const Operand& dense, DType index_dtype = DType::kInt64);
Coo transpose(const Coo& matrix);
Csr transpose(const Csr& matrix);

// Parts. Rows and columns are numbered afresh, in the order asked for. Here and below, `rows` and
// `cols` are integers of any width, and a negative one counts from the end.

// The rows from `start` up to `stop`, which clamp as a slice's do.
Csr slice_rows(const Csr& matrix, const Dim& start, const Dim& stop);
Coo slice_rows(const Coo& matrix, const Dim& start, const Dim& stop);
// The rows listed, which may repeat.
Csr select_rows(const Csr& matrix, const Operand& rows);
Coo select_rows(const Coo& matrix, const Operand& rows);
// The rows and the columns listed, which may repeat.
Csr submatrix(const Csr& matrix, const Operand& rows, const Operand& cols);
Coo submatrix(const Coo& matrix, const Operand& rows, const Operand& cols);
// How many entries each row has.
Tensor row_lengths(const Csr& matrix);
Tensor row_lengths(const Coo& matrix);

// Entries. `rows` and `cols` broadcast.

// The position of the first entry at each place, or -1.
Tensor find_entries(const Csr& matrix, const Operand& rows, const Operand& cols);
Tensor find_entries(const Coo& matrix, const Operand& rows, const Operand& cols);
// The element of `to_dense` at each place.
Tensor lookup(const Csr& matrix, const Operand& rows, const Operand& cols);
Tensor lookup(const Coo& matrix, const Operand& rows, const Operand& cols);
// By row and then by column. Repeated entries keep their order.
Csr sort(const Csr& matrix);
Coo sort(const Coo& matrix);
// Sorted, with repeated entries made one by a reduction of `segment_reduce`. Without values, "sum"
// gives their counts as `float32`.
Csr merge_duplicates(const Csr& matrix, const std::string& reduction = "sum");
Coo merge_duplicates(const Coo& matrix, const std::string& reduction = "sum");
// Whether `sort` would move nothing, and whether an entry repeats. Each is a `bool` of rank 0.
Tensor is_sorted(const Csr& matrix);
Tensor is_sorted(const Coo& matrix);
Tensor has_duplicates(const Csr& matrix);
Tensor has_duplicates(const Coo& matrix);

// Products.

// For each row, "sum", "mean", "max" or "min" over its entries of `value * x[column]`. A value's
// axes pair with the leading ones of `x[column]`. An empty row gives 0.
Tensor spmm(const Csr& matrix, const Operand& x, const std::string& reduction = "sum");
Tensor spmm(const Coo& matrix, const Operand& x, const std::string& reduction = "sum");
// For each entry, `x[row]` and `y[column]` combined by "dot" (along the last axis), "add", "sub",
// "mul" or "div", times the entry's value.
Tensor sddmm(const Csr& matrix, const Operand& x, const Operand& y, const std::string& op = "dot");
Tensor sddmm(const Coo& matrix, const Operand& x, const Operand& y, const std::string& op = "dot");
// A softmax over each row's entries of `scores`, which has a slice for each entry.
Tensor edge_softmax(const Csr& matrix, const Operand& scores);
Tensor edge_softmax(const Coo& matrix, const Operand& scores);

// Minibatches.

// For each of `seeds` in turn, `fanout` entries of its row, drawn uniformly, or all if the row has
// no more or `fanout` is -1. With `replace`, a row that is not empty gives exactly `fanout`. The
// result has the matrix's shape and ids, and without `replace` keeps the order within each row. A
// node that is listed twice draws twice. The result depends on the arguments alone; `seed` is as
// for the ops of ops/random.h.
Coo sample_neighbors(const Csr& matrix, const Operand& seeds, int64_t fanout, const Operand& seed,
                     bool replace = false);

struct Block {
  Csr csr;            // A row for each seed, and a column for each of `source_ids`.
  Tensor source_ids;  // The seeds, and then the other columns in order of first appearance.
};
// `edges` with small ids. The seeds must be distinct, and each entry's row must be one of them.
Block to_block(const Coo& edges, const Operand& seeds);

}  // namespace plait::sparse
