// Each product is a gather, arithmetic on the entries and a reduction, which fuse into one kernel.
#include <algorithm>

#include "plait/ops/definition.h"
#include "plait/sparse/operands.h"
#include "plait/sparse/pattern.h"
#include "plait/sparse/sparse.h"

namespace plait::sparse {
namespace {

using ops::index_select;

// The operands that follow the pattern's. The values come last.
constexpr size_t kX = 2, kY = 3;

// Inference.

// The shape of one slice of an operand, which must have `count` of them.
Shape slice_shape(Call& call, size_t operand, std::string_view name, const Dim& count,
                  std::string_view units) {
  const std::string problem = cat(name, " must have a slice for each of the ", count, ' ', units);
  call.check(call.rank(operand) > 0, problem);
  call.require_equal(call.shape(operand)[0], count, problem);
  return call.shape(operand).slice(1, call.rank(operand));
}

Shape with_trailing_ones(const Shape& shape, int rank) {
  return shape.append(Shape::filled(std::max(rank - shape.rank(), 0), 1));
}

// The shape of one entry's `term` once it is multiplied by the values, if there are any.
Shape weighted_shape(Call& call, const Shape& term, size_t values, const Dim& entries) {
  if (call.count() <= values) return term;
  const Shape value = slice_shape(call, values, "values", entries, "entries");
  return call.broadcast(with_trailing_ones(term, value.rank()),
                        with_trailing_ones(value, term.rank()));
}

DType promoted_dtype(const Call& call) {
  std::optional<DType> dtype = call.dtype(kX);
  for (size_t i = kX + 1; dtype && i < call.count(); ++i) dtype = promote(*dtype, call.dtype(i));
  if (!dtype) call.fail(ErrorKind::kType, "no dtype holds both uint64 and a signed integer");
  return *dtype;
}

DType dtype_of_sums(DType terms) {
  if (terms.is_float()) return terms;
  return terms.is_unsigned() ? DType::kUInt64 : DType::kInt64;
}

DType dtype_of_quotients(DType terms) { return terms.is_float() ? terms : DType::kFloat32; }

// Decompositions.

// In the dtype that the result is computed in. Casting after a gather, not before, stores nothing.
Tensor widen(const Application& in, const Tensor& x) {
  return Operand(x).to_tensor(in.result.dtype.arithmetic());
}

Tensor finish(const Application& in, const Tensor& result) {
  return Operand(result).to_tensor(in.result.dtype);
}

Tensor weigh(const Application& in, const Tensor& terms, const Tensor& values) {
  const Tensor a = ops::reshape(terms, with_trailing_ones(terms.shape(), values.rank()));
  const Tensor b =
      ops::reshape(widen(in, values), with_trailing_ones(values.shape(), terms.rank()));
  return a.dtype().is_bool() ? a & b : a * b;
}

// Of a matrix that is compressed. The ops on segments check it.
Tensor indptr_of(const Application& in, const Pattern& pattern) {
  return ops::reshape(in[0], {pattern.rows() + 1});
}

// For a matrix that is not, on which this beats sorting the entries by row. An empty row keeps the
// reduction's identity.
Tensor scatter_to_rows(const Pattern& pattern, const Tensor& terms, const std::string& reduction) {
  const Shape shape = terms.shape().with(0, pattern.rows());
  const DType dtype = terms.dtype();
  if (reduction == "sum") return ops::index_add(ops::zeros(shape, dtype), pattern.row(), terms);
  const Scalar start = reduction == "max" ? Scalar::lowest(dtype) : Scalar::highest(dtype);
  return ops::scatter_reduce(terms, pattern.row(), reduction, ops::full(shape, start, dtype));
}

TensorType infer_spmm(Call& call) {
  const PatternType matrix(call);
  const auto& reduction = call.get<std::string>("reduction");
  DType dtype = promoted_dtype(call);
  if (reduction == "sum") {
    dtype = dtype_of_sums(dtype);
  } else if (reduction == "mean") {
    dtype = dtype_of_quotients(dtype);
  } else {
    call.check(
        reduction == "max" || reduction == "min",
        cat(R"(reduction must be "sum", "mean", "max" or "min", but is )", quote(reduction)));
  }
  const Shape term = slice_shape(call, kX, "x", matrix.cols, "columns");
  return {dtype, Shape{matrix.rows}.append(weighted_shape(call, term, kX + 1, matrix.nnz))};
}

Tensor aggregate_rows(const Application& in) {
  const Pattern pattern(in);
  const auto& reduction = in.get<std::string>("reduction");
  Tensor terms = widen(in, index_select(in[kX], pattern.col()));
  if (in.operands.size() > kX + 1) terms = weigh(in, terms, pattern.values(in, kX + 1));
  if (pattern.is_compressed())
    return finish(in, ops::segment_reduce(terms, indptr_of(in, pattern), reduction));

  if (reduction == "sum") return finish(in, scatter_to_rows(pattern, terms, "sum"));
  const Tensor lengths =
      scatter_to_rows(pattern, ops::ones({pattern.nnz()}, pattern.dtype()), "sum");
  const Tensor counts = ops::reshape(lengths, with_trailing_ones(lengths.shape(), terms.rank()));
  if (reduction == "mean")
    return finish(in, scatter_to_rows(pattern, terms, "sum") / ops::maximum(counts, 1));
  const Tensor extremes = scatter_to_rows(pattern, terms, reduction);
  return finish(in, ops::where(counts > 0, extremes, ops::zeros({}, extremes.dtype())));
}

const OpDef& spmm_op = define(
    pattern_op("Spmm", "spmm", "For each row, a reduction over its entries of `value * x[column]`.")
        .operand("x")
        .operand("values", DTypes::kAny, ops::kOptional)
        .attribute("reduction", std::string("sum"))
        .infer(infer_spmm)
        .decompose(aggregate_rows));

TensorType infer_sddmm(Call& call) {
  const PatternType matrix(call);
  const auto& op = call.get<std::string>("op");
  const Shape x = slice_shape(call, kX, "x", matrix.rows, "rows");
  const Shape y = slice_shape(call, kY, "y", matrix.cols, "columns");
  DType dtype = promoted_dtype(call);
  if (op == "dot") {
    call.check((x.rank() == 0) == (y.rank() == 0), "x and y must both have features, or neither");
    if (x.rank() > 0) call.require_equal(x.back(), y.back(), "the last axes of x and y differ");
    dtype = dtype_of_sums(dtype);
  } else if (op == "div") {
    dtype = dtype_of_quotients(dtype);
  } else {
    call.check(op == "add" || op == "sub" || op == "mul",
               cat(R"(op must be "dot", "add", "sub", "mul" or "div", but is )", quote(op)));
    if (dtype.is_bool()) call.fail(ErrorKind::kType, "x or y must hold numbers");
  }
  const auto kept = [&](const Shape& slice) {
    return op == "dot" ? slice.slice(0, std::max(slice.rank() - 1, 0)) : slice;
  };
  const Shape term = call.broadcast(kept(x), kept(y));
  return {dtype, Shape{matrix.nnz}.append(weighted_shape(call, term, kY + 1, matrix.nnz))};
}

Tensor combine(std::string_view op, const Tensor& x, const Tensor& y) {
  if (op == "add") return x + y;
  if (op == "sub") return x - y;
  if (op == "div") return x / y;
  return op == "dot" && x.rank() > 1 ? ops::sum(x * y, -1) : x * y;
}

Tensor combine_ends(const Application& in) {
  const Pattern pattern(in);
  // The slices broadcast from their last axes.
  const auto gather = [&](const Tensor& x, const Tensor& ids) {
    const Shape missing = Shape::filled(std::max(in[kX].rank(), in[kY].rank()) - x.rank(), 1);
    return ops::reshape(widen(in, index_select(x, ids)),
                        ids.shape().append(missing).append(x.shape().slice(1, x.rank())));
  };
  const Tensor x = gather(in[kX], pattern.row());
  const Tensor y = gather(in[kY], pattern.col());
  const Tensor terms = combine(in.get<std::string>("op"), x, y);
  const bool has_values = in.operands.size() > kY + 1;
  return finish(in, has_values ? weigh(in, terms, pattern.values(in, kY + 1)) : terms);
}

const OpDef& sddmm_op =
    define(pattern_op("Sddmm", "sddmm",
                      "For each entry, its value times `op` of `x[row]` and `y[column]`.")
               .operand("x")
               .operand("y")
               .operand("values", DTypes::kAny, ops::kOptional)
               .attribute("op", std::string("dot"))
               .infer(infer_sddmm)
               .decompose(combine_ends));

TensorType infer_edge_softmax(Call& call) {
  const PatternType matrix(call);
  return {dtype_of_quotients(call.dtype(kX)),
          Shape{matrix.nnz}.append(slice_shape(call, kX, "scores", matrix.nnz, "entries"))};
}

Tensor normalize_rows(const Application& in) {
  const Pattern pattern(in);
  const Tensor scores = widen(in, pattern.values(in, kX));
  if (pattern.is_compressed())
    return finish(in, ops::segment_softmax(scores, indptr_of(in, pattern)));
  const auto reduce = [&](const Tensor& x, const std::string& reduction) {
    return scatter_to_rows(pattern, x, reduction);
  };
  return finish(in, ops::grouped_softmax(scores, pattern.row(), reduce));
}

const OpDef& edge_softmax_op = define(
    pattern_op("EdgeSoftmax", "edge_softmax", "A softmax over each row's entries of `scores`.")
        .operand("scores")
        .infer(infer_edge_softmax)
        .decompose(normalize_rows));

}  // namespace

Tensor spmm(const Csr& matrix, const Operand& x, const std::string& reduction) {
  const ops::CallSite site(x);
  return apply_to(spmm_op, matrix, with_values({x}, matrix.values), {{"reduction", reduction}})
      .front();
}
Tensor spmm(const Coo& matrix, const Operand& x, const std::string& reduction) {
  const ops::CallSite site(x);
  return apply_to(spmm_op, matrix, with_values({x}, matrix.values), {{"reduction", reduction}})
      .front();
}

Tensor sddmm(const Csr& matrix, const Operand& x, const Operand& y, const std::string& op) {
  const ops::CallSite site(x);
  return apply_to(sddmm_op, matrix, with_values({x, y}, matrix.values), {{"op", op}}).front();
}
Tensor sddmm(const Coo& matrix, const Operand& x, const Operand& y, const std::string& op) {
  const ops::CallSite site(x);
  return apply_to(sddmm_op, matrix, with_values({x, y}, matrix.values), {{"op", op}}).front();
}

Tensor edge_softmax(const Csr& matrix, const Operand& scores) {
  const ops::CallSite site(scores);
  return apply_to(edge_softmax_op, matrix, {scores}).front();
}
Tensor edge_softmax(const Coo& matrix, const Operand& scores) {
  const ops::CallSite site(scores);
  return apply_to(edge_softmax_op, matrix, {scores}).front();
}

}  // namespace plait::sparse
