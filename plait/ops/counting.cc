// Ops that depend on how many elements their data picks.
//
// A running sum of the counts says where each element's run ends. `Repetitions` turns that round,
// and says whose run each place of the result is in; the rest is gathers.
#include "plait/graph/element.h"
#include "plait/graph/updates.h"
#include "plait/ops/definition.h"
#include "plait/ops/sizes.h"

namespace plait::ops {
namespace {

using loops::Register;

Register checked_count(Element& e) {
  loops::Emitter& out = e.emitter();
  const Register count = e.load(0, {});
  const Register expected = out.index(e.get<Dim>("expected"));
  const Register differs = out.apply(ScalarOp::kNotEqual, {count, expected});
  out.emit({.opcode = loops::Opcode::kFault,
            .operands = {differs, count, expected},
            .site = e.node().id});
  return expected;
}

// A check runs only if its result is used.
OpDef check_op(std::string name) {
  return OpDef(std::move(name), "`expected`, but the run raises unless `count` is that too.")
      .internal()
      .operand("count")
      .attribute("expected", Dim(0))
      .infer([](Call& call) { return call.type(0); })
      .element(checked_count, Cost::kExpensive);
}

const OpDef& check_mask_op = define(check_op("CheckMask").fault([](int64_t picked, int64_t values) {
  return cat("the mask picks ", picked, " elements, but there are ", values, " values");
}));
const OpDef& check_repeats_op =
    define(check_op("CheckRepeats").fault([](int64_t negative, int64_t /*expected*/) {
      return cat("repeats cannot be negative, but ", negative, negative == 1 ? " is" : " are");
    }));

// A mark goes where each run ends, so the marks up to a place count the runs before it.
Tensor owners_of_places(const Application& in) {
  const Tensor& counts = in[0];
  const Tensor ends = Operand(cumsum(counts)).to_tensor(DType::kInt64);
  Tensor owners = cumsum(put(zeros(in.result.shape, DType::kInt64),
                             {ends, full({}, 1, DType::kInt64), 0, ScalarOp::kAdd}));
  if (!counts.dtype().is_signed()) return owners;
  return owners + apply_op(check_repeats_op, {sum(counts < 0)});
}

const OpDef& repetitions_op = define(
    OpDef("Repetitions",
          "Each position in `counts`, as often as its count says, cut to `size` or padded with the "
          "length of `counts`.")
        .called("repeat_interleave")
        .operand("counts", DTypes::kIntegersOrBools)
        .attribute("size", AttributeKind::kDim)
        .infer([](Call& call) {
          call.check(call.rank(0) == 1, "counts must be a vector");
          return TensorType{DType::kInt64, {call.get<Dim>("size")}};
        })
        .decompose(owners_of_places));

Tensor repetitions(const Tensor& counts, const Dim& size) {
  return apply_op(repetitions_op, {counts}, {{"size", size}});
}

// The size that was asked for, or outside a graph, the sum of `counts`.
Dim result_size(std::string_view function, const Operand& x, const OptionalOperand& size,
                const Tensor& counts) {
  if (size) return size_from(function, "size", *size);
  if (GraphScope::current() != nullptr) {
    refuse(ErrorKind::kValue, function,
           "the result's length depends on the data, so a graph needs size=", x);
  }
  if (counts.dtype().is_signed() && min(counts).item<int64_t>() < 0) {
    refuse(ErrorKind::kValue, function,
           cat("repeats cannot be negative, but one is ", min(counts).item()), x);
  }
  // A float64 cannot wrap round to something small.
  if (!counts.dtype().is_bool() && sum(cast(counts, DType::kFloat64)).item<double>() > kMaxBytes)
    refuse(ErrorKind::kValue, function, "the result is too large", x);
  return sum(counts).item<int64_t>();
}

// As `index_select`, but the index just past the end gives `fill_value`.
Tensor select_or_fill(const Tensor& x, const Tensor& indices, const Operand& fill_value,
                      int64_t axis = 0) {
  const Shape none = Shape::filled(x.rank(), 0);
  return index_select(pad(x, none, none.with(axis, 1), fill_value), indices, axis);
}

Patch patch_at_mask(const Application& in, const Tensor& positions) {
  const Tensor mask = broadcast_to(in[1], in.result.shape);
  const Tensor values = flatten(in[2]);
  const Tensor count = apply_op(check_mask_op, {sum(mask)}, {{"expected", values.numel()}});
  const Tensor earlier = reshape(cumsum(flatten(mask)), mask.shape()) - mask;
  return {where(mask, positions, -1), select_or_fill(values, minimum(earlier, count), false)};
}

// The runs of equal elements in a tensor that is flattened and sorted.
class Runs {
 public:
  Runs(std::string_view function, const Operand& x, const OptionalOperand& size)
      : site_(x), shape_(x.shape()) {
    const Tensor flat = flatten(x);
    order_ = argsort(flat);
    sorted_ = index_select(flat, order_);
    const Tensor place = positions(flat.shape(), 0);
    is_first_ = (place == 0) | (sorted_ != index_select(sorted_, place - 1));
    count_ = result_size(function, x, size, is_first_);
    bounds_ = repetitions(is_first_, count_ + 1);
    starts_ = slice(bounds_, 0, count_);
  }

  Tensor values(const Operand& fill_value) const {
    return select_or_fill(sorted_, starts_, fill_value);
  }
  Tensor first_positions() const { return select_or_fill(order_, starts_, 0); }
  Tensor inverse() const {
    return reshape(index_copy(zeros_like(order_), order_, cumsum(is_first_) - 1), shape_);
  }
  Tensor counts() const { return slice(bounds_, 1, count_ + 1) - starts_; }

 private:
  CallSite site_;
  Shape shape_;
  Dim count_;
  Tensor order_, sorted_, is_first_;
  Tensor bounds_, starts_;  // The first has one more entry, where the last run ends.
};

template <typename Result>
const Function& expose_sized(std::string name,
                             Result (*function)(const Operand&, const OptionalOperand&,
                                                const Operand&),
                             std::string_view doc) {
  return expose(std::move(name), function,
                cat(doc,
                    " A graph needs `size`, to which the result is cut, or padded with "
                    "`fill_value`."),
                {"x", {"size", kNone}, {"fill_value", Operand(0)}});
}

}  // namespace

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
  const Tensor source = axis && x.rank() > 0 ? x.to_tensor() : flatten(x);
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
  const Dim given = repeats.shape().numel();
  if (repeats.rank() > 1 ||
      (given.is_static() && shape[along].is_static() && given != 1 && given != shape[along])) {
    refuse(ErrorKind::kValue, kFunction,
           cat("repeats must be one count or ", shape[along], ", but has shape ", repeats.shape()),
           x);
  }
  const Tensor each = broadcast_to(repeats, {shape[along]});
  return select_or_fill(source, repetitions(each, result_size(kFunction, x, size, each)),
                        fill_value, along);
}

static const Function& repeat_interleave_function = expose(
    "repeat_interleave", repeat_interleave,
    "NumPy's `repeat`: each slice along `axis`, or each element, `repeats` times in a row. If that "
    "is a tensor, a graph needs `size`, to which the result is cut, or padded with `fill_value`.",
    {"x",
     "repeats",
     {"axis", kNone},
     Parameter("size", kNone).also("output_size"),
     {"fill_value", Operand(0)}});

std::vector<Tensor> nonzero(const Operand& x, const OptionalOperand& size,
                            const Operand& fill_value) {
  const CallSite site(x);
  if (x.rank() == 0) refuse(ErrorKind::kValue, "nonzero", "x needs at least one axis", x);
  const Tensor picked = flatten(with_dtype(x, DType::kBool));
  const Tensor found = repetitions(picked, result_size("nonzero", x, size, picked));
  std::vector<Tensor> coordinates(x.rank(), found);
  for (int axis = x.rank() - 1; axis > 0; --axis) {
    coordinates[axis] = fmod(coordinates[0], x.shape()[axis]);
    coordinates[0] = div(coordinates[0], x.shape()[axis]);
  }
  if (!size) return coordinates;
  const Tensor real = found < picked.numel();
  for (Tensor& along : coordinates)
    along = where(real, along, with_dtype(fill_value, DType::kInt64));
  return coordinates;
}

Tensor unique_values(const Operand& x, const OptionalOperand& size, const Operand& fill_value) {
  return Runs("unique_values", x, size).values(fill_value);
}

std::vector<Tensor> unique_counts(const Operand& x, const OptionalOperand& size,
                                  const Operand& fill_value) {
  const Runs runs("unique_counts", x, size);
  return {runs.values(fill_value), runs.counts()};
}

std::vector<Tensor> unique_inverse(const Operand& x, const OptionalOperand& size,
                                   const Operand& fill_value) {
  const Runs runs("unique_inverse", x, size);
  return {runs.values(fill_value), runs.inverse()};
}

std::vector<Tensor> unique_all(const Operand& x, const OptionalOperand& size,
                               const Operand& fill_value) {
  const Runs runs("unique_all", x, size);
  return {runs.values(fill_value), runs.first_positions(), runs.inverse(), runs.counts()};
}

static const Function& nonzero_function = expose_sized(
    "nonzero", nonzero,
    "For each axis, the positions along it of the elements that are not zero, in row-major order.");
static const Function& unique_values_function =
    expose_sized("unique_values", unique_values,
                 "The distinct elements of `x`, in ascending order. Each NaN is distinct.");
static const Function& unique_counts_function = expose_sized(
    "unique_counts", unique_counts, "`unique_values`, and how often each occurs (0 for padding).");
static const Function& unique_inverse_function =
    expose_sized("unique_inverse", unique_inverse,
                 "`unique_values`, and in the shape of `x`, which of them each element is.");
static const Function& unique_all_function = expose_sized(
    "unique_all", unique_all,
    "`unique_values`, their first positions in the flattened `x`, the inverse and the counts.");

}  // namespace plait::ops
