// Finding a matrix's entries, putting them in order and merging those that repeat.
#include <algorithm>
#include <utility>

#include "plait/graph/element.h"
#include "plait/ops/checks.h"
#include "plait/ops/counting.h"
#include "plait/ops/sizes.h"
#include "plait/sparse/operands.h"
#include "plait/sparse/pattern.h"

namespace plait::sparse {
namespace {

using loops::Register;
using enum loops::ScalarOp;
using Tensors = std::vector<Tensor>;
using Types = std::vector<TensorType>;

constexpr DType kWide = DType::kInt64;

// A row's entries may stand in any order, so each query reads all of its row.
Register scan_row(Element& e) {
  loops::Emitter& out = e.emitter();
  const Dim& nnz = e.shape(0)[0];
  const Index query = e.index().slice(0, 1);
  const Register begin = e.load(1, query);
  const Element::Range row =
      range_within(e, begin, out.apply(kAdd, {begin, e.load(2, query)}), nnz, kTypicalRow);
  const Register wanted = e.load(3, query);
  const auto matches = [&](const Dim& position) {
    const Register col = e.load(0, {position});
    const Register cols = out.index(e.get<Dim>("cols"));
    const Register id = ops::to_int64(out, col);
    ops::fault_unless(e, ops::is_unsigned(out, id, kLess, cols), id, cols);
    return out.apply(kEqual, {col, wanted});
  };
  if (e.count() == 4) {
    const Register none = out.constant(INT64_MAX, kWide);
    const Register first = e.reduce_range(kMin, kWide, row, [&](const Dim& position) {
      return out.select(matches(position), out.index(position), none);
    });
    return out.select(out.apply(kEqual, {first, none}), out.index(-1), first);
  }
  const DType dtype = e.dtype().arithmetic();
  const Register zero = out.constant(0, dtype);
  const Register total =
      e.reduce_range(dtype.is_bool() ? kMax : kAdd, dtype, row, [&](const Dim& position) {
        return e.when(
            matches(position), [&] { return e.load(4, e.index().with(0, position)); }, zero);
      });
  return dtype.is_float() ? out.apply(kAdd, {zero, total}) : total;  // As `to_dense`, never -0.
}

const OpDef& scan_rows_op = define(
    OpDef("ScanRows",
          "For each span of `col`, the first position that holds what is `wanted`, or -1. With "
          "`values`, the sum of theirs at all such positions.")
        .internal()
        .operand("col", DTypes::kIds)
        .operand("begins", DTypes::kIds)
        .operand("lengths", DTypes::kIds)
        .operand("wanted", DTypes::kIds)
        .operand("values", DTypes::kAny, ops::kOptional)
        .attribute("cols", AttributeKind::kDim)
        .infer([](Call& call) {
          if (call.count() == 4) return TensorType{kWide, call.shape(3)};
          return TensorType{call.dtype(4), call.shape(4).with(0, call.shape(3)[0])};
        })
        .element(scan_row, Cost::kReduction)
        .fault([](int64_t col,
                  int64_t cols) { return op_named("CheckedIds").fault_rule()(col, cols); },
               ErrorKind::kIndex));

// Applies that op at the places which the third and the fourth operand give.
Tensor scan_rows(const Pattern& pattern, const Application& in, const Tensor& values = {}) {
  const Shape places = in.result.shape.slice(0, std::max(in[2].rank(), in[3].rank()));
  const auto listed = [&](const Tensor& subscripts, const Dim& extent) {
    const Tensor each = ops::broadcast_to(subscripts, places);
    return subscripts_into(ops::reshape(each, {places.numel()}), extent);
  };
  const Spans rows = pattern.spans(listed(in[2], pattern.rows()));
  // Only on CSR are there entries that need not be read.
  const Tensor col =
      pattern.is_compressed() ? in[1] : pattern.grouped(pattern.narrow(pattern.col()));
  const ops::Operands operands = {col, rows.begins, rows.lengths + pattern.sound_ends(),
                                  pattern.narrow(listed(in[3], pattern.cols()))};
  return ops::apply_op(scan_rows_op, with_values(operands, values), {{"cols", pattern.cols()}});
}

OpDef query_op(std::string name, std::string function, std::string doc) {
  return pattern_op(std::move(name), std::move(function), std::move(doc))
      .operand("rows", DTypes::kIntegers)
      .operand("cols", DTypes::kIntegers);
}

const OpDef& find_entries_op = define(
    query_op("SparseFindEntries", "find_entries",
             "The position of the first entry at each place, or -1.")
        .infer([](Call& call) {
          return TensorType{PatternType(call).dtype, call.broadcast(call.shape(2), call.shape(3))};
        })
        .decompose([](const Application& in) {
          const Pattern pattern(in);
          Tensor found = scan_rows(pattern, in);
          if (!pattern.is_compressed()) {
            const Tensor positions = pattern.positions(places_below(pattern.nnz()));
            found = ops::index_select(ops::pad(positions, {1}, {0}, -1), found + 1);
          }
          return ops::reshape(pattern.narrow(found), in.result.shape);
        }));

const OpDef& lookup_op =
    define(query_op("SparseLookup", "lookup", "The sum of the values of the entries at each place.")
               .operand("values", DTypes::kAny, ops::kOptional)
               .infer([](Call& call) {
                 const PatternType pattern(call);
                 return pattern.with_values(call, 4, call.broadcast(call.shape(2), call.shape(3)));
               })
               .decompose([](const Application& in) {
                 const Pattern pattern(in);
                 return ops::reshape(scan_rows(pattern, in, pattern.grouped(pattern.values(in, 4))),
                                     in.result.shape);
               }));

// The stable order by row and then by column. One sort does, unless `int64` cannot number the
// matrix's places. Where only a run can tell, the second sort finds its keys all equal.
Tensor order_of_places(const Pattern& pattern, const Tensor& row, const Tensor& col) {
  const Dim &rows = pattern.rows(), &cols = pattern.cols();
  const Tensor stride = wide(cols);
  if (pattern.dtype() != kWide ||
      (rows.is_static() && cols.is_static() && cols <= INT64_MAX / max(rows, 1).value())) {
    return ops::argsort(row * stride + col);
  }
  const Tensor fits = stride <= INT64_MAX / ops::maximum(wide(rows), 1);
  const Tensor first = ops::argsort(row * ops::where(fits, stride, 0) + col);
  const Tensor keys = ops::index_select(row, ops::where(fits, 0, first));
  return ops::index_select(first, ops::argsort(keys));
}

struct Sorted {
  explicit Sorted(const Pattern& pattern) : row(pattern.row()), col(pattern.col()) {
    order = order_of_places(pattern, row, col);
    // CSR's rows are in order already.
    if (!pattern.is_compressed()) row = ops::index_select(row, order);
    col = ops::index_select(col, order);
  }

  // Whether each entry is the first at its place.
  Tensor is_first() const { return (row != shifted(row)) | (col != shifted(col)); }

  Tensor row, col, order;
};

const OpDef& sort_op = define(
    pattern_op("SparseSort", "sort",
               "The entries by row and then by column, and the old position of each.")
        .infer_list([](Call& call) {
          const PatternType pattern(call);
          return Types{pattern.outer(pattern.rows, pattern.nnz), pattern.ids(pattern.nnz),
                       PatternType::positions(pattern.nnz)};
        })
        .decompose_list([](const Application& in) {
          const Pattern pattern(in);
          const Sorted sorted(pattern);
          return Tensors{pattern.narrow(pattern.is_compressed() ? pattern.outer() : sorted.row),
                         pattern.narrow(sorted.col), sorted.order};
        }));

Tensors merge_places(const Application& in) {
  const Pattern pattern(in);
  const Dim& size = in.get<Dim>("size");
  const Sorted sorted(pattern);
  const Tensor is_first = sorted.is_first();
  pattern.measure(ops::sum(is_first), size);
  const Tensor runs = ops::repetitions(is_first, size + 1);
  const Tensor firsts = ops::window(runs, 0, size);
  const Tensor row = ops::index_select(sorted.row, firsts);
  return {pattern.narrow(pattern.is_compressed() ? offsets_of(row, pattern.rows()) : row),
          pattern.narrow(ops::index_select(sorted.col, firsts)), sorted.order, runs};
}

const OpDef& merge_duplicates_op = define(
    pattern_op("SparseMergeDuplicates", "merge_duplicates",
               "One entry for each place, in order; then the old entries' positions in that order, "
               "and the `indptr` that tells which of those each entry stands for.")
        .finds_size("size")
        .infer_list([](Call& call) {
          const PatternType pattern(call);
          const Dim& size = call.get<Dim>("size");
          return Types{pattern.outer(pattern.rows, size), pattern.ids(size),
                       PatternType::positions(pattern.nnz), PatternType::positions(size + 1)};
        })
        .decompose_list(merge_places));

OpDef question_op(std::string name, std::string function, std::string doc) {
  return pattern_op(std::move(name), std::move(function), std::move(doc)).infer([](Call& call) {
    const PatternType pattern(call);
    return TensorType{DType::kBool, {}};
  });
}

const OpDef& is_sorted_op = define(
    question_op("SparseIsSorted", "is_sorted", "Whether the entries ascend by row, then by column.")
        .decompose([](const Application& in) {
          const Pattern pattern(in);
          const Tensor row = pattern.row();
          const Tensor col = pattern.col();
          return ops::all((shifted(row) < row) | ((shifted(row) == row) & (shifted(col) <= col))) &
                 (pattern.sound_ends() == 0);
        }));

const OpDef& has_duplicates_op = define(
    question_op("SparseHasDuplicates", "has_duplicates", "Whether two entries have one place.")
        .decompose([](const Application& in) {
          const Pattern pattern(in);
          return ops::any(ops::logical_not(Sorted(pattern).is_first())) &
                 (pattern.sound_ends() == 0);
        }));

template <typename Matrix>
Tensor find_in(const Matrix& matrix, const Operand& rows, const Operand& cols) {
  const ops::CallSite site(rows);
  return apply_to(find_entries_op, matrix, {rows, cols}).front();
}

template <typename Matrix>
Tensor look_up_in(const Matrix& matrix, const Operand& rows, const Operand& cols) {
  const ops::CallSite site(rows);
  return apply_to(lookup_op, matrix, with_values({rows, cols}, matrix.values)).front();
}

template <typename Matrix>
Matrix merged(const Matrix& matrix, const std::string& reduction) {
  ops::choose("merge_duplicates", "reduction", reduction, {"sum", "mean", "prod", "max", "min"});
  const Tensors results = apply_to(merge_duplicates_op, matrix);
  const Tensor& runs = results[3];
  Tensor values;
  if (matrix.values.defined()) {
    values = ops::segment_reduce(values_at(matrix.values, results[2]), runs, reduction);
    // As in `to_dense`, a sum of integers keeps their dtype.
    if (reduction != "mean") values = Operand(values).to_tensor(matrix.values.dtype());
  } else if (reduction == "sum") {
    values = ops::cast(ops::segment_lengths(runs, matrix.nnz()), DType::kFloat32);
  }
  return {results[0], results[1], matrix.shape, values};
}

}  // namespace

Tensor find_entries(const Csr& matrix, const Operand& rows, const Operand& cols) {
  return find_in(matrix, rows, cols);
}
Tensor find_entries(const Coo& matrix, const Operand& rows, const Operand& cols) {
  return find_in(matrix, rows, cols);
}

Tensor lookup(const Csr& matrix, const Operand& rows, const Operand& cols) {
  return look_up_in(matrix, rows, cols);
}
Tensor lookup(const Coo& matrix, const Operand& rows, const Operand& cols) {
  return look_up_in(matrix, rows, cols);
}

Csr sort(const Csr& matrix) {
  return moved<Csr>(apply_to(sort_op, matrix), matrix.shape, matrix.values);
}
Coo sort(const Coo& matrix) {
  return moved<Coo>(apply_to(sort_op, matrix), matrix.shape, matrix.values);
}

Csr merge_duplicates(const Csr& matrix, const std::string& reduction) {
  return merged(matrix, reduction);
}
Coo merge_duplicates(const Coo& matrix, const std::string& reduction) {
  return merged(matrix, reduction);
}

Tensor is_sorted(const Csr& matrix) { return apply_to(is_sorted_op, matrix).front(); }
Tensor is_sorted(const Coo& matrix) { return apply_to(is_sorted_op, matrix).front(); }

Tensor has_duplicates(const Csr& matrix) { return apply_to(has_duplicates_op, matrix).front(); }
Tensor has_duplicates(const Coo& matrix) { return apply_to(has_duplicates_op, matrix).front(); }

}  // namespace plait::sparse
