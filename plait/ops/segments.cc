// `SegmentReduce` has an element rule, so whatever makes its slices is computed within its loop.
#include "plait/ops/segments.h"

#include "plait/ops/checks.h"
#include "plait/ops/definition.h"
#include "plait/ops/sizes.h"

namespace plait::ops {
namespace {

using loops::Register;

std::optional<ScalarOp> combining_op_of(std::string_view reduction) {
  if (reduction == "sum" || reduction == "mean") return ScalarOp::kAdd;
  if (reduction == "prod") return ScalarOp::kMul;
  if (reduction == "max") return ScalarOp::kMax;
  if (reduction == "min") return ScalarOp::kMin;
  return std::nullopt;
}

bool compares(std::string_view reduction) { return reduction == "max" || reduction == "min"; }

OpDef segment_op(std::string name, std::string doc, DTypes dtypes) {
  return OpDef(std::move(name), std::move(doc))
      .operand("x", dtypes)
      .operand("indptr", DTypes::kIntegers);
}

TensorType infer_slice_for_each_segment(Call& call) {
  call.check(call.rank(0) > 0, "x needs at least one axis");
  const Dim segments = count_segments(call, 1);
  require_segments_for(call, segments, call.shape(0)[0]);
  return {call.dtype(0), call.shape(0).with(0, segments)};
}

TensorType infer_segment_reduce(Call& call) {
  const auto& reduction = call.get<std::string>("reduction");
  call.check(combining_op_of(reduction).has_value(),
             cat("there is no reduction called ", quote(reduction)));
  if (reduction == "mean" ? !call.dtype(0).is_float()
                          : call.dtype(0).is_bool() && !compares(reduction))
    call.fail(ErrorKind::kType, cat("x cannot have this dtype for a ", reduction));
  return infer_slice_for_each_segment(call);
}

Register reduce_segment(Element& e) {
  loops::Emitter& out = e.emitter();
  const auto& reduction = e.get<std::string>("reduction");
  const Element::Range range = segment_at(e, 1, e.index()[0], e.shape(0)[0]);
  const Register total =
      e.reduce_range(combining_op_of(reduction).value(), e.dtype().arithmetic(), range,
                     [&](const Dim& slice) { return e.load(0, e.index().with(0, slice)); });
  if (compares(reduction)) {
    return out.select(out.apply(ScalarOp::kLess, {range.begin, range.end}), total,
                      out.constant(0, total));
  }
  if (reduction != "mean") return total;
  const Register length = out.apply(ScalarOp::kSub, {range.end, range.begin});
  const Register count = out.apply(ScalarOp::kMax, {length, out.constant(1, length)});
  return out.apply(ScalarOp::kDiv, {total, out.cast(count, total.dtype)});
}

const OpDef& segment_reduce_op = define(
    segment_op("SegmentReduce",
               "For each `i`, the \"sum\", \"mean\", \"prod\", \"max\" or \"min\" of "
               "`x[indptr[i]:indptr[i + 1]]` along axis 0. An empty segment gives 0, or 1 for "
               "\"prod\". `indptr` must start at 0, never fall and end at the length of `x`.",
               DTypes::kAny)
        .attribute("reduction", std::string("sum"))
        .infer(infer_segment_reduce)
        .element(reduce_segment, Cost::kReduction)
        .fault(describe_bad_indptr));

// In the dtype that `sum`, `prod`, `mean`, `max` or `min` would give.
Operand terms_of(const Operand& x, std::string_view reduction) {
  if (compares(reduction)) return x;
  if (x.dtype().is_float())
    return x.dtype().is_packed() ? with_dtype(x, x.dtype().arithmetic()) : x;
  if (reduction == "mean") return with_dtype(x, DType::kFloat32);
  return with_dtype(x, x.dtype().is_unsigned() ? DType::kUInt64 : DType::kInt64);
}

// An op of its own, so that its errors have the name that the user wrote.
const OpDef& define_reduction(std::string name, const std::string& reduction, DTypes dtypes) {
  return define(
      segment_op(std::move(name), cat("`segment_reduce` with ", quote(reduction), '.'), dtypes)
          .infer(infer_slice_for_each_segment)
          .decompose([reduction](const Application& in) {
            return apply_op(segment_reduce_op, {in[0], in[1]}, {{"reduction", reduction}});
          }));
}

const OpDef& segment_sum_op = define_reduction("SegmentSum", "sum", DTypes::kNumbers);
const OpDef& segment_mean_op = define_reduction("SegmentMean", "mean", DTypes::kFloats);
const OpDef& segment_max_op = define_reduction("SegmentMax", "max", DTypes::kAny);
const OpDef& segment_min_op = define_reduction("SegmentMin", "min", DTypes::kAny);

OpDef indptr_op(std::string name, std::string doc) {
  return OpDef(std::move(name), std::move(doc))
      .operand("indptr", DTypes::kIntegers)
      .attribute("size", AttributeKind::kDim)
      .fault(describe_bad_indptr);
}

Dim count_covering_segments(Call& call) {
  const Dim segments = count_segments(call, 0);
  call.require_at_most(0, call.get<Dim>("size"), "size is negative");
  require_segments_for(call, segments, call.get<Dim>("size"));
  return segments;
}

Register segment_length(Element& e) {
  loops::Emitter& out = e.emitter();
  const Element::Range range = segment_at(e, 0, e.index()[0], e.get<Dim>("size"));
  return out.cast(out.apply(ScalarOp::kSub, {range.end, range.begin}), e.dtype());
}

const OpDef& segment_lengths_op =
    define(indptr_op("SegmentLengths", "How many of the `size` slices each segment has.")
               .infer([](Call& call) {
                 return TensorType{call.dtype(0), {count_covering_segments(call)}};
               })
               .element(segment_length, Cost::kFree));

TensorType infer_segment_ids(Call& call) {
  const Dim segments = count_covering_segments(call);
  if (call.dtype(0).bits() < 64) {
    call.require_at_most(segments - 1, Scalar::highest(call.dtype(0)).as<int64_t>(),
                         "the dtype of indptr cannot number all the segments");
  }
  return {call.dtype(0), {call.get<Dim>("size")}};
}

// Segments overlap only if `indptr` is malformed, and then one of them faults.
void mark_segment(Element& e) {
  loops::Emitter& out = e.emitter();
  const Register id = out.cast(out.index(e.index()[0]), e.dtype());
  e.loop_over(segment_at(e, 0, e.index()[0], e.get<Dim>("size")),
              [&](const Dim& slice) { out.store(e.result_buffer(), slice, id); });
}

const OpDef& segment_ids_op =
    define(indptr_op("SegmentIds", "For each of the `size` slices, the segment that it is in.")
               .infer(infer_segment_ids)
               .procedure([](const Node& node) { return Domain{{node.inputs[0]->shape()[0] - 1}}; },
                          mark_segment));

Tensor softmax_within_segments(const Application& in) {
  const Tensor& indptr = in[1];
  return grouped_softmax(
      in[0], segment_ids(indptr, in[0].shape()[0]),
      [&](const Tensor& x, const std::string& how) { return segment_reduce(x, indptr, how); });
}

const OpDef& segment_softmax_op = define(
    segment_op("SegmentSoftmax",
               "A softmax along axis 0 within each segment of `segment_reduce`. Where all are "
               "-inf, it gives 0.",
               DTypes::kFloats)
        .infer([](Call& call) {
          infer_slice_for_each_segment(call);
          return call.type(0);
        })
        .decompose(widened(softmax_within_segments)));

Tensor apply_indptr_op(const OpDef& op, const Operand& indptr, const Operand& size) {
  const CallSite site(indptr);
  return apply_op(op, {indptr}, {{"size", size_from(op.function_name(), "size", size)}});
}

}  // namespace

Tensor grouped_softmax(const Tensor& x, const Tensor& groups, const GroupReduction& reduce) {
  const Tensor greatest = reduce(x, "max");
  const Tensor shift = where(greatest == Scalar::lowest(x.dtype()), 0, greatest);
  const Tensor powers = exp(x - index_select(shift, groups));
  // The greatest element gives 1, so a sum is less only where all are -inf.
  return powers / index_select(maximum(reduce(powers, "sum"), 1), groups);
}

Tensor segment_reduce(const Operand& x, const Operand& indptr, const std::string& reduction) {
  const CallSite site(x);
  choose("segment_reduce", "reduction", reduction, {"sum", "mean", "prod", "max", "min"});
  return apply_op(segment_reduce_op, {terms_of(x, reduction), indptr}, {{"reduction", reduction}});
}

Tensor segment_sum(const Operand& x, const Operand& indptr) {
  return apply_op(segment_sum_op, {terms_of(x, "sum"), indptr});
}
Tensor segment_mean(const Operand& x, const Operand& indptr) {
  return apply_op(segment_mean_op, {terms_of(x, "mean"), indptr});
}
Tensor segment_max(const Operand& x, const Operand& indptr) {
  return apply_op(segment_max_op, {x, indptr});
}
Tensor segment_min(const Operand& x, const Operand& indptr) {
  return apply_op(segment_min_op, {x, indptr});
}
Tensor segment_softmax(const Operand& x, const Operand& indptr) {
  return apply_op(segment_softmax_op, {terms_of(x, "mean"), indptr});
}
Tensor segment_lengths(const Operand& indptr, const Operand& size) {
  return apply_indptr_op(segment_lengths_op, indptr, size);
}
Tensor segment_ids(const Operand& indptr, const Operand& size) {
  return apply_indptr_op(segment_ids_op, indptr, size);
}

static const Function& segment_reduce_function =
    expose("segment_reduce", segment_reduce, segment_reduce_op.doc(),
           {"x", Parameter("indptr").also("offsets"),
            Parameter("reduction", std::string("sum")).also("reduce")});

static const Function& expose_segment_op(const OpDef& op,
                                         Tensor (*function)(const Operand&, const Operand&)) {
  return expose(op.function_name(), function, op.doc(), {"x", Parameter("indptr").also("offsets")});
}

static const Function& segment_sum_function = expose_segment_op(segment_sum_op, segment_sum);
static const Function& segment_mean_function = expose_segment_op(segment_mean_op, segment_mean);
static const Function& segment_max_function = expose_segment_op(segment_max_op, segment_max);
static const Function& segment_min_function = expose_segment_op(segment_min_op, segment_min);
static const Function& segment_softmax_function =
    expose_segment_op(segment_softmax_op, segment_softmax);
static const Function& segment_lengths_function =
    expose("segment_lengths", segment_lengths, segment_lengths_op.doc(), {"indptr", "size"});
static const Function& segment_ids_function =
    expose("segment_ids", segment_ids, segment_ids_op.doc(), {"indptr", "size"});

}  // namespace plait::ops
