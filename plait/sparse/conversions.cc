// Checking a matrix, changing its format, and transposing it.
#include "plait/ops/counting.h"
#include "plait/sparse/operands.h"
#include "plait/sparse/pattern.h"

namespace plait::sparse {
namespace {

using Tensors = std::vector<Tensor>;
using Types = std::vector<TensorType>;

Types infer_grouped(Call& call, const PatternType& pattern, const Dim& rows) {
  call.check(!rows.is_static() || rows < kMaxBytes,
             cat("an indptr for ", rows, " rows is too large"));
  return {pattern.ids(rows + 1), pattern.ids(pattern.nnz), PatternType::positions(pattern.nnz)};
}

const OpDef& validate_op =
    define(pattern_op("SparseValidate", "validate", "Both operands, once all of both are checked.")
               .infer_list([](Call& call) {
                 const PatternType pattern(call);
                 return Types{pattern.outer(pattern.rows, pattern.nnz), pattern.ids(pattern.nnz)};
               })
               .decompose_list([](const Application& in) {
                 const Pattern pattern(in);
                 const Tensor zero = once_checked(pattern.outer()) + once_checked(pattern.col());
                 const Dim length = pattern.is_compressed() ? pattern.rows() + 1 : pattern.nnz();
                 return Tensors{ops::reshape(in[0], {length}) + pattern.narrow(zero),
                                in[1] + pattern.narrow(zero)};
               }));

const OpDef& to_csr_op =
    define(pattern_op("SparseToCsr", "to_csr",
                      "The `indptr` and the columns, and the old position of each entry.")
               .infer_list([](Call& call) {
                 const PatternType pattern(call);
                 return infer_grouped(call, pattern, pattern.rows);
               })
               .decompose_list([](const Application& in) {
                 const Pattern pattern(in);
                 return pattern.group_by_row(pattern.row(), pattern.col(), pattern.rows());
               }));

const OpDef& to_coo_op =
    define(pattern_op("SparseToCoo", "to_coo", "The row and the column of each entry.")
               .infer_list([](Call& call) {
                 const PatternType pattern(call);
                 return Types(2, pattern.ids(pattern.nnz));
               })
               .decompose_list([](const Application& in) {
                 const Pattern pattern(in);
                 return Tensors{pattern.narrow(pattern.row()), pattern.narrow(pattern.col())};
               }));

const OpDef& transpose_op = define(
    pattern_op("SparseTranspose", "transpose",
               "The transpose in the same format, and for CSR the old position of each entry.")
        .infer_list([](Call& call) {
          const PatternType pattern(call);
          return pattern.compressed ? infer_grouped(call, pattern, pattern.cols)
                                    : Types(2, pattern.ids(pattern.nnz));
        })
        .decompose_list([](const Application& in) {
          const Pattern pattern(in);
          if (pattern.is_compressed())
            return pattern.group_by_row(pattern.col(), pattern.row(), pattern.cols());
          return Tensors{pattern.narrow(pattern.col()), pattern.narrow(pattern.row())};
        }));

const OpDef& to_dense_op = define(
    pattern_op("SparseToDense", "to_dense", "At each place, the sum of its entries' values.")
        .operand("values", DTypes::kAny, ops::kOptional)
        .infer([](Call& call) {
          const PatternType pattern(call);
          return pattern.with_values(call, 2, {pattern.rows, pattern.cols});
        })
        .decompose([](const Application& in) {
          const Pattern pattern(in);
          // With no entries, nothing else would depend on `indptr`.
          const Operand zero =
              pattern.is_compressed() ? Operand(once_checked(pattern.outer())) : Operand(0);
          const Tensor zeros = ops::full(in.result.shape, zero, in.result.dtype);
          return ops::index_put(zeros, {pattern.row(), pattern.col()}, pattern.values(in, 2), true);
        }));

// Of an entry's values.
Shape slice_shape(const Shape& dense) { return dense.slice(2, dense.rank()); }

Types infer_from_dense(Call& call) {
  const auto dtype = call.get<DType>("index_dtype");
  if (!accepts(DTypes::kIds, dtype))
    call.fail(ErrorKind::kType, cat("index_dtype must be int32 or int64, but is ", dtype));
  call.check(call.rank(0) >= 2, "a matrix has two axes");
  require_countable(call, dtype, call.shape(0)[0], "rows");
  require_countable(call, dtype, call.shape(0)[1], "columns");
  const Shape entries = {call.get<Dim>("size")};
  return {{dtype, entries},
          {dtype, entries},
          {call.dtype(0), entries.append(slice_shape(call.shape(0)))}};
}

Tensors find_nonzeros(const Application& in) {
  const Shape& shape = in[0].shape();
  const auto dtype = in.get<DType>("index_dtype");
  const Dim& size = in.get<Dim>("size");
  const Tensor slices = ops::reshape(in[0], Shape{shape[0] * shape[1]}.append(slice_shape(shape)));
  Tensor kept = ops::cast(slices, DType::kBool);
  if (kept.rank() > 1) kept = ops::any(kept, Ints::range(1, kept.rank()));
  measure_entries(ops::sum(kept), dtype, size);
  const Tensor found = ops::repetitions(kept, size);
  const Tensor row = found / wide(shape[1]);
  return {ops::cast(row, dtype), ops::cast(found - row * wide(shape[1]), dtype),
          ops::index_select(slices, found)};
}

const OpDef& from_dense_op =
    define(OpDef("SparseFromDense", "The rows, the columns and the values that are not zero.")
               .called("from_dense")
               .operand("dense")
               .attribute("index_dtype", DType::kInt64)
               .finds_size("size")
               .infer_list(infer_from_dense)
               .decompose_list(find_nonzeros));

// For an op whose two results leave each entry where it is.
template <typename Result, typename Matrix>
Result in_place(const OpDef& op, const Matrix& matrix) {
  const Tensors results = apply_to(op, matrix);
  return {results[0], results[1], matrix.shape, copy_of(matrix.values)};
}

Shape swapped(const Shape& shape) { return {shape[1], shape[0]}; }

}  // namespace

Csr validate(const Csr& matrix) { return in_place<Csr>(validate_op, matrix); }
Coo validate(const Coo& matrix) { return in_place<Coo>(validate_op, matrix); }

Csr to_csr(const Coo& matrix) {
  return moved<Csr>(apply_to(to_csr_op, matrix), matrix.shape, matrix.values);
}

Coo to_coo(const Csr& matrix) { return in_place<Coo>(to_coo_op, matrix); }

Tensor to_dense(const Coo& matrix) {
  return apply_to(to_dense_op, matrix, with_values({}, matrix.values)).front();
}

Tensor to_dense(const Csr& matrix) {
  return apply_to(to_dense_op, matrix, with_values({}, matrix.values)).front();
}

Coo from_dense(const Operand& dense, DType index_dtype) {
  const Tensors results =
      ops::apply_list_op(from_dense_op, {dense}, {{"index_dtype", index_dtype}});
  return {results[0], results[1], dense.shape().slice(0, 2), results[2]};
}

Coo transpose(const Coo& matrix) {
  Coo result = in_place<Coo>(transpose_op, matrix);
  result.shape = swapped(matrix.shape);
  return result;
}

Csr transpose(const Csr& matrix) {
  const Tensors results = apply_to(transpose_op, matrix);
  return moved<Csr>(results, swapped(matrix.shape), matrix.values);
}

}  // namespace plait::sparse
