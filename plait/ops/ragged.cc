// Ragged rows, which lie one after another, to and from a matrix whose rows are padded. Both ways
// are gathers.
#include "plait/graph/data_sizes.h"
#include "plait/ops/checks.h"
#include "plait/ops/counting.h"
#include "plait/ops/definition.h"
#include "plait/ops/sizes.h"

namespace plait::ops {
namespace {

using Tensors = std::vector<Tensor>;

const OpDef& check_lengths_op =
    define(count_check_op("CheckLengths").fault([](int64_t total, int64_t slices) {
      return cat("the lengths add up to ", total, ", but x has ", slices, " slices");
    }));
const OpDef& checked_lengths_op =
    define(range_check_op("CheckedLengths").fault([](int64_t length, int64_t most) {
      return length < 0 ? cat("a length cannot be negative, but one is ", length)
                        : cat("a length is ", length, ", but a row can have at most ", most);
    }));

Tensor indptr_of(const Tensor& lengths) { return cumulative_sum(lengths, 0, DType::kInt64, true); }

// Where each ragged row starts and how long it is, both checked and `int64`.
struct Rows {
  Tensor starts, lengths;
};

// One of the two ways to say where ragged rows are.
struct RowForm {
  const char* function;
  const char* operand;
  Dim (*count)(Call& call);
  Rows (*rows)(const Tensor& given, const Dim& slices);
};

constexpr RowForm kByLengths = {
    "pad_rows", "lengths",
    [](Call& call) {
      call.check(call.rank(1) == 1, "lengths must be a vector");
      call.require_at_most(plait::min(call.shape(0)[0], 1), call.shape(1)[0],
                           "there are no lengths, so no row for the slices of x");
      return call.shape(1)[0];
    },
    [](const Tensor& given, const Dim& slices) {
      const Tensor lengths = apply_op(checked_lengths_op, {given}, {{"most", slices}});
      const Tensor total = apply_op(check_lengths_op, {sum(lengths)}, {{"expected", slices}});
      // This changes no length, but makes the check run.
      return Rows{cumsum(lengths) - lengths, minimum(lengths, total)};
    }};

constexpr RowForm kByIndptr = {
    "pad_segments", "indptr",
    [](Call& call) {
      const Dim rows = count_segments(call, 1);
      require_segments_for(call, rows, call.shape(0)[0]);
      return rows;
    },
    [](const Tensor& given, const Dim& slices) {
      const Tensor lengths = cast(segment_lengths(given, slices), DType::kInt64);
      return Rows{cast(first_slices(given, lengths.numel()), DType::kInt64), lengths};
    }};

// With `finds_width`, the width is the longest row's.
const OpDef& define_padding(std::string name, const RowForm& form, bool finds_width) {
  OpDef op(std::move(name),
           cat("The ragged rows of `x` that `", form.operand, "` gives, each ",
               finds_width ? "filled up to the longest" : "cut to `width` or filled up",
               " with `fill_value`."));
  op.called(form.function)
      .operand("x")
      .operand(form.operand, DTypes::kIntegers)
      .operand("fill_value");
  if (finds_width) {
    op.finds_size("width");
  } else {
    op.attribute("width", AttributeKind::kDim);
  }
  op.infer([&form](Call& call) {
    call.check(call.rank(0) > 0, "x needs at least one axis");
    call.check(call.type(2) == TensorType{call.dtype(0), {}},
               "fill_value must be one number of the dtype of x");
    const Shape matrix = {form.count(call), call.get<Dim>("width")};
    check_type({DType::kInt64, matrix}, "the result");
    return TensorType{call.dtype(0), matrix.append(call.shape(0).slice(1, call.rank(0)))};
  });
  op.decompose([&form, finds_width](const Application& in) {
    const Dim& slices = in[0].shape()[0];
    const Rows rows = form.rows(in[1], slices);
    if (finds_width) measure_as(maximum(max(rows.lengths), 0), in.get<Dim>("width"));
    const Tensor column = positions({in.get<Dim>("width")}, 0);
    // Only a malformed row reaches beyond `x`, and that has a fault of its own.
    const Tensor place = minimum(unsqueeze(rows.starts, 1) + column, slices);
    return select_or_fill(in[0], where(column < unsqueeze(rows.lengths, 1), place, slices), in[2]);
  });
  return define(op);
}

const OpDef& pad_rows_op = define_padding("PadRows", kByLengths, true);
const OpDef& pad_rows_to_width_op = define_padding("PadRowsToWidth", kByLengths, false);
const OpDef& pad_segments_op = define_padding("PadSegments", kByIndptr, true);
const OpDef& pad_segments_to_width_op = define_padding("PadSegmentsToWidth", kByIndptr, false);

Tensor pad_with(const OpDef& finding, const OpDef& given, const Operand& x, const Operand& rows,
                const OptionalOperand& width, const Operand& fill_value) {
  const CallSite site(x);
  const Operands operands = {x, rows, with_dtype(fill_value, x.dtype())};
  if (!width) return apply_op(finding, operands);
  return apply_op(given, operands, {{"width", size_from(given.function_name(), "width", *width)}});
}

// The values and their `indptr`. `lengths` are `int64`, and none exceeds the width.
Tensors pack(const Tensor& x, const Tensor& lengths, const Dim& size) {
  const Shape& shape = x.shape();
  const Tensor indptr = indptr_of(lengths);
  const Tensor row = measured_repetitions(lengths, size);
  const Tensor column = positions({size}, 0) - index_select(indptr, row);
  if (x.rank() == 1) return {index_select(x, column), indptr};
  const Tensor slices = reshape(x, shape.slice(1, shape.rank()).with(0, shape[0] * shape[1]));
  return {index_select(slices, row * shape[1] + column), indptr};
}

// Its first extent is the width.
Shape padded_row(const Shape& x) { return x.rank() == 1 ? x : x.slice(1, x.rank()); }

const OpDef& pack_rows_op = define(
    OpDef("PackRows",
          "The first `lengths[i]` slices of each `x[i]`, one after another, and the `indptr` that "
          "bounds them. A vector `x` serves as every row.")
        .operand("x")
        .operand("lengths", DTypes::kIntegers)
        .finds_size("size")
        .infer_list([](Call& call) {
          const Shape& shape = call.shape(0);
          call.check(shape.rank() > 0, "x needs at least one axis");
          call.check(call.rank(1) == 1, "lengths must be a vector");
          if (shape.rank() > 1)
            call.require_equal(call.shape(1)[0], shape[0], "there must be one length for each row");
          return std::vector<TensorType>{
              {call.dtype(0), padded_row(shape).with(0, call.get<Dim>("size"))},
              {DType::kInt64, {call.shape(1)[0] + 1}}};
        })
        .decompose_list([](const Application& in) {
          const Dim width = padded_row(in[0].shape())[0];
          return pack(in[0], apply_op(checked_lengths_op, {in[1]}, {{"most", width}}),
                      in.get<Dim>("size"));
        }));

const OpDef& pack_padded_op =
    define(OpDef("PackPadded",
                 "Each row of the matrix `x` up to its first `pad_value`, one after another, their "
                 "lengths, and the `indptr` that bounds them. `pad_value` may be NaN.")
               .operand("x")
               .operand("pad_value")
               .finds_size("size")
               .infer_list([](Call& call) {
                 call.check(call.rank(0) == 2, "x must be a matrix");
                 call.check(call.type(1) == TensorType{call.dtype(0), {}},
                            "pad_value must be one number of the dtype of x");
                 const Dim& rows = call.shape(0)[0];
                 return std::vector<TensorType>{{call.dtype(0), {call.get<Dim>("size")}},
                                                {DType::kInt64, {rows}},
                                                {DType::kInt64, {rows + 1}}};
               })
               .decompose_list([](const Application& in) {
                 const Tensor& x = in[0];
                 const Dim& width = x.shape()[1];
                 Tensor is_pad = x == in[1];
                 if (x.dtype().is_float()) is_pad = is_pad | (isnan(x) & isnan(in[1]));
                 const Tensor lengths =
                     minimum(min(where(is_pad, positions(x.shape(), 1), width), 1), width);
                 const Tensors packed = pack(x, lengths, in.get<Dim>("size"));
                 return Tensors{packed[0], lengths, packed[1]};
               }));

}  // namespace

Tensor pad_rows(const Operand& x, const Operand& lengths, const OptionalOperand& width,
                const Operand& fill_value) {
  return pad_with(pad_rows_op, pad_rows_to_width_op, x, lengths, width, fill_value);
}

Tensor pad_segments(const Operand& x, const Operand& indptr, const OptionalOperand& width,
                    const Operand& fill_value) {
  return pad_with(pad_segments_op, pad_segments_to_width_op, x, indptr, width, fill_value);
}

Tensors pack_rows(const Operand& x, const Operand& lengths) {
  return apply_list_op(pack_rows_op, {x, lengths});
}

Tensors pack_padded(const Operand& x, const Operand& pad_value) {
  const CallSite site(x);
  return apply_list_op(pack_padded_op, {x, with_dtype(pad_value, x.dtype())});
}

static const Function& pad_rows_function = expose(
    "pad_rows", pad_rows,
    "Cuts `x` along axis 0 into rows of `lengths` slices, and stacks them. Each is cut to `width`, "
    "by default the longest row's, or filled up with `fill_value`.",
    {"x", "lengths", {"width", kNone}, {"fill_value", Operand(0)}});
static const Function& pad_segments_function =
    expose("pad_segments", pad_segments, "`pad_rows` for the rows `x[indptr[i]:indptr[i + 1]]`.",
           {"x", "indptr", {"width", kNone}, {"fill_value", Operand(0)}});
static const Function& pack_rows_function =
    expose("pack_rows", pack_rows, pack_rows_op.doc(), {"x", "lengths"});
static const Function& pack_padded_function =
    expose("pack_padded", pack_padded, pack_padded_op.doc(), {"x", "pad_value"});

}  // namespace plait::ops
