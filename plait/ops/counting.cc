// Ops that count, or that repeat by counts.
//
// A running sum of the counts says where each element's run ends. `Repetitions` turns that round,
// and says whose run each place of the result is in; the rest is gathers.
#include "plait/ops/counting.h"

#include "plait/graph/data_sizes.h"
#include "plait/graph/element.h"
#include "plait/graph/updates.h"
#include "plait/ops/checks.h"
#include "plait/ops/definition.h"
#include "plait/ops/sizes.h"

namespace plait::ops {
namespace {

using loops::Register;

// Far beyond any memory, and low enough that a `float64` holds every integer up to it.
constexpr int64_t kMostCounted = int64_t{1} << 52;

Register count_as_expected(Element& e) {
  loops::Emitter& out = e.emitter();
  const Register count = e.load(0, {});
  const Register expected = out.index(e.get<Dim>("expected"));
  fault_unless(e, out.apply(ScalarOp::kEqual, {count, expected}), count, expected);
  return expected;
}

Register count_within_range(Element& e) {
  loops::Emitter& out = e.emitter();
  const Register count = to_int64(out, e.load(0, e.index()));
  const Register most = out.index(e.get<Dim>("most"));
  const Register within = is_unsigned(out, count, ScalarOp::kLessEqual, most);
  fault_unless(e, within, count, most);
  return out.select(within, count, out.constant(0, count));
}

const OpDef& check_mask_op =
    define(count_check_op("CheckMask").fault([](int64_t picked, int64_t values) {
      return cat("the mask picks ", picked, " elements, but there are ", values, " values");
    }));
const OpDef& checked_counts_op =
    define(range_check_op("CheckedCounts").fault([](int64_t count, int64_t most) {
      return count < 0 ? cat("a count cannot be negative, but one is ", count)
                       : cat("a count cannot exceed ", most, ", but one is ", reported(count));
    }));
const OpDef& checked_total_op =
    define(range_check_op("CheckedTotal").fault([](int64_t total, int64_t /*most*/) {
      return cat("the result is too large: the counts add up to ", reported(total));
    }));
const OpDef& checked_bins_op =
    define(range_check_op("CheckedBins").fault([](int64_t id, int64_t /*most*/) {
      return cat(id < 0 ? "an id cannot be negative" : "the result is too large", ", but x holds ",
                 reported(id));
    }));

Tensor owners_of_places(const Application& in) {
  const Shape& shape = in.result.shape;
  if (in[0].dtype().is_bool()) {
    const Tensor places = where(in[0], cumsum(in[0]) - 1, -1);
    return put(full(shape, in[0].numel(), DType::kInt64), {places, positions(in[0].shape(), 0)});
  }
  // Counts are cut to the size first, so that their sum cannot wrap.
  const DType wide = in[0].dtype().is_unsigned() ? DType::kUInt64 : DType::kInt64;
  const Tensor counts = cast(clip(Operand(in[0]).to_tensor(wide), 0, shape[0]), DType::kInt64);
  // A mark goes where each run ends, so the marks up to a place count the runs before it.
  return cumsum(put(zeros(shape, DType::kInt64),
                    {cumsum(counts), full({}, 1, DType::kInt64), 0, ScalarOp::kAdd}));
}

const OpDef& repetitions_op = define(
    OpDef("Repetitions",
          "Each position in `counts`, as often as its count says, cut to `size` or padded with the "
          "length of `counts`. A negative count is taken as 0.")
        .called("repeat_interleave")
        .operand("counts", DTypes::kIntegersOrBools)
        .attribute("size", AttributeKind::kDim)
        .infer([](Call& call) {
          call.check(call.rank(0) == 1, "counts must be a vector");
          return TensorType{DType::kInt64, {call.get<Dim>("size")}};
        })
        .decompose(owners_of_places));

Patch patch_at_mask(const Application& in, const Tensor& positions) {
  const Tensor mask = broadcast_to(in[1], in.result.shape);
  const Tensor values = flatten(in[2]);
  const Tensor count = apply_op(check_mask_op, {sum(mask)}, {{"expected", values.numel()}});
  const Tensor earlier = reshape(cumsum(flatten(mask)), mask.shape()) - mask;
  return {where(mask, positions, -1), select_or_fill(values, minimum(earlier, count), false)};
}

OpDef repeat_op(std::string name, std::string doc) {
  return OpDef(std::move(name), std::move(doc))
      .called("repeat_interleave")
      .operand("x")
      .operand("repeats", DTypes::kIntegers)
      .attribute("axis", int64_t{0})
      .infer([](Call& call) {
        const Dim& extent = call.shape(0)[call.axis()];
        const Dim given = call.shape(1).numel();
        if (call.rank(1) > 1 ||
            (given.is_static() && extent.is_static() && given != 1 && given != extent)) {
          call.fail(ErrorKind::kValue, cat("repeats must be one count or ", extent,
                                           ", but has shape ", call.shape(1)));
        }
        call.require_broadcasts_to(call.shape(1), {extent});
        if (call.count() > 2)
          call.check(call.type(2) == TensorType{call.dtype(0), {}},
                     "fill_value must be one number of the dtype of x");
        return TensorType{call.dtype(0), call.shape(0).with(call.axis(), call.get<Dim>("size"))};
      });
}

Tensor count_of_each_slice(const Application& in) {
  return broadcast_to(in[1], {in[0].shape()[in.get<int64_t>("axis")]});
}

const OpDef& repeat_interleave_op =
    define(repeat_op("RepeatInterleave", "Each slice along `axis`, `repeats` times in a row.")
               .finds_size("size")
               .decompose([](const Application& in) {
                 const Tensor owners =
                     measured_repetitions(count_of_each_slice(in), in.get<Dim>("size"));
                 return index_select(in[0], owners, in.get<int64_t>("axis"));
               }));

const OpDef& repeat_to_size_op = define(
    repeat_op("RepeatToSize", "`RepeatInterleave`, cut to `size` or padded with `fill_value`.")
        .operand("fill_value")
        .attribute("size", AttributeKind::kDim)
        .decompose([](const Application& in) {
          Tensor counts = count_of_each_slice(in);
          if (counts.dtype().is_signed()) counts = checked_counts(counts, INT64_MAX);
          return select_or_fill(in[0], repetitions(counts, in.get<Dim>("size")), in[2],
                                in.get<int64_t>("axis"));
        }));

OpDef bincount_op_called(std::string name, std::string doc) {
  return OpDef(std::move(name), std::move(doc))
      .called("bincount")
      .operand("x", DTypes::kIntegers)
      .operand("weights", DTypes::kNumbers, kOptional)
      .infer([](Call& call) {
        call.check(call.rank(0) == 1, "x must be a vector");
        if (call.count() == 1) return TensorType{DType::kInt64, {call.get<Dim>("length")}};
        constexpr std::string_view kOneEach = "there must be one weight for each id";
        call.check(call.rank(1) == 1, kOneEach);
        call.require_equal(call.shape(0)[0], call.shape(1)[0], kOneEach);
        return TensorType{call.dtype(1), {call.get<Dim>("length")}};
      });
}

// 16-bit weights add up in `float32`.
Tensor fill_bins(const Application& in, const Tensor& bins) {
  const DType dtype = in.result.dtype.arithmetic();
  const Operand weights = in.operands.size() > 1 ? Operand(in[1]) : Operand(1);
  return Operand(index_add(zeros(in.result.shape, dtype), bins, weights))
      .to_tensor(in.result.dtype);
}

const OpDef& bincount_op = define(
    bincount_op_called("Bincount",
                       "For each id from 0 up to the greatest, and for at least `minlength`, how "
                       "often the vector `x` holds it, or the sum of its `weights`. A negative id "
                       "raises.")
        .attribute("minlength", Dim(0))
        .finds_size("length")
        .decompose([](const Application& in) {
          const Tensor greatest =
              max(apply_op(checked_bins_op, {in[0]}, {{"most", Dim(kMostCounted)}}));
          measure_as(maximum(greatest + 1, plait::max(in.get<Dim>("minlength"), 0)),
                     in.get<Dim>("length"));
          return fill_bins(in, in[0]);
        }));

const OpDef& bincount_to_length_op =
    define(bincount_op_called("BincountToLength", "`Bincount` of ids that lie below `length`.")
               .attribute("length", AttributeKind::kDim)
               .decompose([](const Application& in) {
                 // A negative id is the same error as without a length.
                 const Tensor ids = apply_op(checked_bins_op, {in[0]}, {{"most", Dim(INT64_MAX)}});
                 return fill_bins(in, checked_ids(ids, in.get<Dim>("length")));
               }));

}  // namespace

OpDef count_check_op(std::string name) {
  return OpDef(std::move(name), "`expected`, but the run raises unless `count` is that too.")
      .internal()
      .operand("count")
      .attribute("expected", Dim(0))
      .infer([](Call& call) { return call.type(0); })
      .element(count_as_expected, Cost::kExpensive);
}

OpDef range_check_op(std::string name) {
  return OpDef(std::move(name), "`x` as `int64`, but the run raises for one outside [0, `most`].")
      .internal()
      .operand("x", DTypes::kIntegers)
      .attribute("most", AttributeKind::kDim)
      .infer([](Call& call) { return TensorType{DType::kInt64, call.shape(0)}; })
      .element(count_within_range, Cost::kFree);
}

Tensor checked_counts(const Tensor& counts, const Dim& most) {
  return apply_op(checked_counts_op, {counts}, {{"most", most}});
}

Tensor repetitions(const Tensor& counts, const Dim& size) {
  return apply_op(repetitions_op, {counts}, {{"size", size}});
}

Tensor total_of(const Tensor& counts) {
  if (counts.dtype().is_bool()) return sum(counts);
  // A `float64` cannot wrap round to something small, and is exact for any total that passes.
  const Tensor total = sum(cast(checked_counts(counts, INT64_MAX), DType::kFloat64));
  return apply_op(checked_total_op, {cast(total, DType::kInt64)}, {{"most", Dim(kMostCounted)}});
}

Tensor measured_repetitions(const Tensor& counts, const Dim& size) {
  measure_as(total_of(counts), size);
  return repetitions(counts, size);
}

Tensor as_vector(const Operand& x) { return x.rank() == 1 ? x.to_tensor() : flatten(x); }

Tensor select_or_fill(const Tensor& x, const Tensor& indices, const Operand& fill_value,
                      int64_t axis) {
  const Shape none = Shape::filled(x.rank(), 0);
  return index_select(pad(x, none, none.with(axis, 1), fill_value), indices, axis);
}

static const OpDef& masked_scatter_op = define(
    OpDef("MaskedScatter",
          "`x` with the elements of `values`, in row-major order, wherever `mask` is true once it "
          "is broadcast to `x`. There must be exactly as many.")
        .operand("x")
        .operand("mask", DTypes::kBools)
        .operand("values")
        .infer([](Call& call) {
          if (call.dtype(2) != call.dtype(0))
            call.fail(ErrorKind::kType, "the values must have the dtype of x");
          call.require_broadcasts_to(call.shape(1), call.shape(0));
          call.require_at_most(call.shape(2).numel(), call.shape(0).numel(),
                               "there are more values than x has elements");
          return call.type(0);
        })
        .patch(patch_at_mask));

Tensor masked_scatter(const Operand& x, const Operand& mask, const Operand& values) {
  return apply_op(masked_scatter_op, {x, mask, with_dtype(values, x.dtype())});
}

Tensor masked_scatter_(const Operand& x, const Operand& mask, const Operand& values) {
  return apply_op(*masked_scatter_op.inplace(), {x, mask, with_dtype(values, x.dtype())});
}

static const Function& masked_scatter_function =
    expose("masked_scatter", masked_scatter, masked_scatter_, Effect::kWrite,
           masked_scatter_op.doc(), {"x", "mask", "values"});

Tensor repeat_interleave(const Operand& x, const Operand& repeats, std::optional<int64_t> axis,
                         const OptionalOperand& size, const Operand& fill_value) {
  constexpr std::string_view kFunction = "repeat_interleave";
  const CallSite site(x);
  const Tensor source = axis && x.rank() > 0 ? x.to_tensor() : as_vector(x);
  const int64_t along = normalize_axis(kFunction, axis.value_or(0), x, source.rank());
  const Shape& shape = source.shape();
  if (repeats.if_tensor() == nullptr) {
    const Dim count = size_from(kFunction, "repeats", repeats);
    if (!size) {
      const Tensor spaced = unsqueeze(source, along + 1);
      return reshape(broadcast_to(spaced, spaced.shape().with(along + 1, count)),
                     shape.with(along, shape[along] * count));
    }
  } else if (!repeats.dtype().is_integer()) {
    refuse(ErrorKind::kType, kFunction, cat("repeats must be integers, not ", repeats.dtype()), x);
  }
  if (!size) return apply_op(repeat_interleave_op, {source, repeats}, {{"axis", along}});
  return apply_op(repeat_to_size_op, {source, repeats, with_dtype(fill_value, x.dtype())},
                  {{"axis", along}, {"size", size_from(kFunction, "size", *size)}});
}

static const Function& repeat_interleave_function = expose(
    "repeat_interleave", repeat_interleave,
    cat("NumPy's `repeat`: each slice along `axis`, or each element, `repeats` times in a row.",
        kAboutSize),
    {"x",
     "repeats",
     {"axis", kNone},
     Parameter("size", kNone).also("output_size"),
     {"fill_value", Operand(0)}});

Tensor bincount(const Operand& x, const OptionalOperand& weights, const Operand& minlength,
                const OptionalOperand& length) {
  constexpr std::string_view kFunction = "bincount";
  const CallSite site(x);
  Operands operands = {x.dtype().is_bool() ? with_dtype(x, DType::kUInt8) : x};
  if (weights) {
    const DType given = weights->dtype();
    const DType wide = given.is_unsigned() ? DType::kUInt64 : DType::kInt64;
    operands.push_back(with_dtype(*weights, given.is_float() ? given : wide));
  }
  const Dim least = size_from(kFunction, "minlength", minlength);
  if (!length) return apply_op(bincount_op, operands, {{"minlength", least}});
  if (least != 0) refuse(ErrorKind::kValue, kFunction, "takes minlength or length, not both", x);
  return apply_op(bincount_to_length_op, operands,
                  {{"length", size_from(kFunction, "length", *length)}});
}

static const Function& bincount_function =
    expose("bincount", bincount,
           cat(bincount_op.doc(),
               " With `length`, there are exactly that many, and a greater id raises too. Sums of "
               "integers have 64 bits."),
           {"x", {"weights", kNone}, {"minlength", Operand(0)}, {"length", kNone}});

}  // namespace plait::ops
