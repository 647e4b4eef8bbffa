// Taking some of a matrix's rows and columns. On CSR each op reads only the rows that it takes.
#include "plait/ops/counting.h"
#include "plait/ops/sizes.h"
#include "plait/sparse/operands.h"
#include "plait/sparse/pattern.h"

namespace plait::sparse {
namespace {

using Tensors = std::vector<Tensor>;
using Types = std::vector<TensorType>;

// A matrix of `rows` rows in the same format, and the old position of each entry.
Types infer_part(Call& call, const PatternType& pattern, const Dim& rows) {
  const Dim& size = call.get<Dim>("size");
  require_countable(call, pattern.dtype, rows, "rows");
  return {pattern.outer(rows, size), pattern.ids(size), PatternType::positions(size)};
}

Types infer_slice(Call& call) {
  const PatternType pattern(call);
  const Dim& start = call.get<Dim>("start");
  const Dim& count = call.get<Dim>("count");
  const std::string problem = cat(count, " rows from row ", start, " are not among ", pattern.rows);
  call.require_at_most(0, start, problem);
  call.require_at_most(0, count, problem);
  call.require_at_most(count, pattern.rows - start, problem);
  return infer_part(call, pattern, count);
}

Tensors slice_pattern(const Application& in) {
  const Pattern pattern(in);
  const Dim& count = in.get<Dim>("count");
  const Dim& size = in.get<Dim>("size");
  const Tensor start = wide(in.get<Dim>("start"));
  Tensor outer, positions;
  if (pattern.is_compressed()) {
    const Tensor lengths = pattern.spans(places_below(count) + start).lengths;
    const Tensor first = wide(ops::index_select(in[0], start));
    pattern.measure(ops::sum(lengths), size);
    outer = ops::cumulative_sum(lengths, 0, DType::kInt64, true) + pattern.sound_ends();
    positions = places_below(size) + first;
  } else {
    const Tensor row = pattern.row() - start;
    const Tensor kept = (row >= 0) & (row < wide(count));
    pattern.measure(ops::sum(kept), size);
    positions = ops::repetitions(kept, size);
    outer = wide(ops::index_select(in[0], positions)) - start;
  }
  return {pattern.narrow(outer), pattern.narrow(pattern.col(positions)), positions};
}

const OpDef& slice_rows_op =
    define(pattern_op("SparseSliceRows", "slice_rows",
                      "`count` rows from `start` on, and the old position of each entry.")
               .attribute("start", AttributeKind::kDim)
               .attribute("count", AttributeKind::kDim)
               .finds_size("size")
               .infer_list(infer_slice)
               .decompose_list(slice_pattern));

// The entries of the rows that the third operand lists. Their places are positions.
Expansion listed_rows(const Pattern& pattern, const Application& in, const Dim& size) {
  Expansion entries = pattern.expand(pattern.spans(subscripts_into(in[2], pattern.rows())), size);
  entries.places = pattern.positions(entries.places);
  return entries;
}

const OpDef& select_rows_op = define(
    pattern_op("SparseSelectRows", "select_rows",
               "The rows listed, and the old position of each entry.")
        .operand("rows", DTypes::kIntegers)
        .finds_size("size")
        .infer_list([](Call& call) {
          const PatternType pattern(call);
          return infer_part(call, pattern, PatternType::length_of(call, 2, "rows"));
        })
        .decompose_list([](const Application& in) {
          const Pattern pattern(in);
          const Expansion entries = listed_rows(pattern, in, in.get<Dim>("size"));
          return Tensors{pattern.narrow(pattern.is_compressed() ? entries.offsets : entries.owners),
                         pattern.narrow(pattern.col(entries.places)), entries.places};
        }));

// Each entry of the rows becomes one for each time that its column is listed. Labelling the listed
// columns first, and then the entries', takes no table with a place for every column.
Tensors cross_rows_and_columns(const Application& in) {
  const Pattern pattern(in);
  const Dim& candidates = in.get<Dim>("candidates");
  const Expansion entries = listed_rows(pattern, in, candidates);
  const Tensor listed = subscripts_into(in[3], pattern.cols());
  const Dim count = listed.numel();
  const Tensor labels = ops::apply_list_op(op_named("Factorize"),
                                           {ops::concat({listed, pattern.col(entries.places)})})[0];
  const Tensor listed_labels = ops::window(labels, 0, count);
  const Tensor order = ops::argsort(listed_labels);
  // No listed column has the label `count`, so that can stand for all the later ones.
  const Tensor offsets = offsets_of(ops::index_select(listed_labels, order), count + 1);
  const Tensor label = ops::minimum(ops::window(labels, count, candidates), wide(count));
  const Tensor begins = ops::index_select(offsets, label);
  const Spans matches = {begins, ops::index_select(offsets, label + 1) - begins};
  const Expansion copies = pattern.expand(matches, in.get<Dim>("size"));
  const Tensor outer = pattern.is_compressed() ? ops::index_select(copies.offsets, entries.offsets)
                                               : ops::index_select(entries.owners, copies.owners);
  return {pattern.narrow(outer), pattern.narrow(ops::index_select(order, copies.places)),
          ops::index_select(entries.places, copies.owners)};
}

const OpDef& submatrix_op =
    define(pattern_op("SparseSubmatrix", "submatrix",
                      "The rows and the columns listed, and the old position of each entry.")
               .operand("rows", DTypes::kIntegers)
               .operand("cols", DTypes::kIntegers)
               .finds_size("candidates")
               .finds_size("size")
               .infer_list([](Call& call) {
                 const PatternType pattern(call);
                 require_countable(call, pattern.dtype, PatternType::length_of(call, 3, "cols"),
                                   "columns");
                 return infer_part(call, pattern, PatternType::length_of(call, 2, "rows"));
               })
               .decompose_list(cross_rows_and_columns));

const OpDef& row_lengths_op = define(
    pattern_op("SparseRowLengths", "row_lengths", "How many entries each row has.")
        .infer([](Call& call) {
          const PatternType pattern(call);
          return pattern.ids(pattern.rows);
        })
        .decompose([](const Application& in) {
          const Pattern pattern(in);
          if (pattern.is_compressed())
            return ops::reshape(ops::segment_lengths(in[0], pattern.nnz()), in.result.shape);
          return ops::index_add(ops::zeros(in.result.shape, in.result.dtype), pattern.row(), 1);
        }));

template <typename Matrix>
Matrix slice_matrix(const Matrix& matrix, const Dim& start, const Dim& stop) {
  check_types("slice_rows", matrix);
  const Dim& rows = matrix.shape[0];
  const auto clamp = [&](const Dim& bound) {
    // A matrix may have more rows than a tensor can, which `resolve_bound` counts on.
    const bool plain = bound.is_static() && rows.is_static();
    const Dim resolved = !plain      ? ops::resolve_bound(bound, rows)
                         : bound < 0 ? bound + rows
                                     : bound;
    return min(max(resolved, 0), rows);
  };
  const Dim first = clamp(start);
  const Dim count = max(clamp(stop) - first, 0);
  return moved<Matrix>(apply_to(slice_rows_op, matrix, {}, {{"start", first}, {"count", count}}),
                       {count, matrix.shape[1]}, matrix.values);
}

template <typename Matrix>
Matrix select_matrix(const Matrix& matrix, const Operand& rows) {
  const ops::CallSite site(rows);
  const Tensors results = apply_to(select_rows_op, matrix, {as_list(rows)});
  return moved<Matrix>(results, {rows.shape().numel(), matrix.shape[1]}, matrix.values);
}

template <typename Matrix>
Matrix cross_matrix(const Matrix& matrix, const Operand& rows, const Operand& cols) {
  const ops::CallSite site(rows);
  return moved<Matrix>(apply_to(submatrix_op, matrix, {as_list(rows), as_list(cols)}),
                       {rows.shape().numel(), cols.shape().numel()}, matrix.values);
}

}  // namespace

Csr slice_rows(const Csr& matrix, const Dim& start, const Dim& stop) {
  return slice_matrix(matrix, start, stop);
}
Coo slice_rows(const Coo& matrix, const Dim& start, const Dim& stop) {
  return slice_matrix(matrix, start, stop);
}

Csr select_rows(const Csr& matrix, const Operand& rows) { return select_matrix(matrix, rows); }
Coo select_rows(const Coo& matrix, const Operand& rows) { return select_matrix(matrix, rows); }

Csr submatrix(const Csr& matrix, const Operand& rows, const Operand& cols) {
  return cross_matrix(matrix, rows, cols);
}
Coo submatrix(const Coo& matrix, const Operand& rows, const Operand& cols) {
  return cross_matrix(matrix, rows, cols);
}

Tensor row_lengths(const Csr& matrix) { return apply_to(row_lengths_op, matrix).front(); }
Tensor row_lengths(const Coo& matrix) { return apply_to(row_lengths_op, matrix).front(); }

}  // namespace plait::sparse
