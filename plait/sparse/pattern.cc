#include "plait/sparse/pattern.h"

#include <utility>

#include "plait/graph/data_sizes.h"
#include "plait/graph/element.h"
#include "plait/ops/checks.h"
#include "plait/ops/counting.h"
#include "plait/ops/sizes.h"

namespace plait::sparse {
namespace {

using loops::Register;

constexpr DType kWide = DType::kInt64;

int64_t highest(DType dtype) { return Scalar::highest(dtype).as<int64_t>(); }

Register check_element(Element& e) {
  const Register holds = e.load(0, e.index());
  const Register value = e.load(1, e.index());
  ops::fault_unless(e, holds, value, e.load(2, e.index()));
  return e.emitter().constant(0, kWide);
}

const OpDef& check_indptr_op = define(check_op("CheckIndptr", ops::describe_bad_indptr));
const OpDef& check_entry_count_op =
    define(check_op("CheckEntryCount", [](int64_t count, int64_t /*most*/) {
      return cat("the result has ", count,
                 " entries, which int32 cannot count; give the matrix int64 indices");
    }));

const OpDef& alone_op =
    define(OpDef("Alone", "`x`, in a kernel that does nothing after it.")
               .internal()
               .operand("x")
               .infer([](Call& call) { return call.type(0); })
               .element([](Element& e) { return e.load(0, e.index()); }, Cost::kCheap));

// Checks neighbours in an `indptr`.
Tensor check_span(const Tensor& begins, const Tensor& ends, const Dim& nnz) {
  const Tensor limit = wide(nnz);
  const Tensor begins_well = (begins >= 0) & (begins <= limit);
  const Tensor falls = begins_well & (ends < begins);
  return check(check_indptr_op, begins_well & (begins <= ends) & (ends <= limit),
               ops::where(begins_well, ends, begins), ops::where(falls, ~begins, limit));
}

}  // namespace

OpDef pattern_op(std::string name, std::string function, std::string doc) {
  return OpDef(std::move(name), std::move(doc))
      .called(std::move(function))
      .operand("row_or_indptr", DTypes::kIds)
      .operand("col", DTypes::kIds)
      .attribute("format", AttributeKind::kString)
      .attribute("shape", AttributeKind::kShape)
      // The length of the matrix's values, if that has a name of its own.
      .attribute("value_count", Dim(-1));
}

PatternType::PatternType(Call& call)
    : compressed(call.get<std::string>("format") == "csr"),
      dtype(call.common_dtype(0, 2)),
      nnz(length_of(call, 1, "col")) {
  call.check(compressed || call.get<std::string>("format") == "coo",
             "the format must be \"coo\" or \"csr\"");
  const Shape& shape = call.get<Shape>("shape");
  call.check(shape.rank() == 2, cat("a matrix's shape must be two extents, but is ", shape));
  rows = shape[0];
  cols = shape[1];
  for (const Dim& extent : shape)
    call.require_at_most(0, extent, cat("the shape ", shape, " has a negative extent"));
  require_countable(call, dtype, rows, "rows");
  require_countable(call, dtype, cols, "columns");
  require_countable(call, dtype, nnz, "entries");
  if (compressed) {
    call.require_equal(length_of(call, 0, "indptr") - 1, rows,
                       cat("indptr must have one element more than the ", rows, " rows"));
    ops::require_segments_for(call, rows, nnz);
  } else {
    call.require_equal(length_of(call, 0, "row"), nnz, "row and col differ in length");
  }
  if (const Dim& values = call.get<Dim>("value_count"); values != -1)
    call.require_equal(values, nnz, cat("there are ", values, " values for ", nnz, " entries"));
}

TensorType PatternType::with_values(Call& call, size_t operand, const Shape& places) const {
  if (call.count() <= operand) return {DType::kFloat32, places};
  const Shape& shape = call.shape(operand);
  constexpr std::string_view kProblem = "values must have a slice for each entry";
  call.check(shape.rank() > 0, kProblem);
  call.require_equal(shape[0], nnz, kProblem);
  return {call.dtype(operand), places.append(shape.slice(1, shape.rank()))};
}

void require_countable(Call& call, DType dtype, const Dim& count, std::string_view what) {
  if (dtype == kWide) return;
  call.require_at_most(
      count, highest(dtype),
      cat(dtype, " cannot count ", count, " ", what, ", so indices must be int64"));
}

Dim PatternType::length_of(Call& call, size_t operand, std::string_view name) {
  call.check(call.rank(operand) == 1, cat(name, " must be a vector"));
  return call.shape(operand)[0];
}

Pattern::Pattern(const Application& in)
    : compressed_(in.get<std::string>("format") == "csr"),
      shape_(in.get<Shape>("shape")),
      outer_(in[0]),
      inner_(in[1]) {
  // Extents that are equal only at run time would otherwise meet as a broadcast.
  const Dim length = compressed_ ? rows() + 1 : nnz();
  if (outer_.numel() != length) outer_ = ops::reshape(outer_, {length});
}

Tensor Pattern::row() const {
  if (!compressed_) return ids_below(outer_, rows());
  return wide(ops::segment_ids(outer_, nnz())) + sound_ends();
}

Tensor Pattern::col() const { return ids_below(inner_, cols()); }

Tensor Pattern::col(const Tensor& positions) const {
  return ids_below(alone(ops::index_select(inner_, positions)), cols());
}

Tensor Pattern::outer() const {
  if (!compressed_) return row();
  const Tensor offsets = wide(outer_);
  const Tensor before = ops::window(ops::pad(offsets, {1}, {0}), 0, rows() + 1);
  return offsets + sound_ends() + check_span(before, offsets, nnz());
}

Tensor Pattern::values(const Application& in, size_t operand) const {
  if (in.operands.size() <= operand) return ops::ones({nnz()});
  return ops::reshape(in[operand], in[operand].shape().with(0, nnz()));
}

const Tensor& Pattern::order() const {
  if (!order_.defined()) order_ = ops::argsort(narrow(row()));
  return order_;
}

Spans Pattern::spans(const Tensor& listed) const {
  if (!compressed_) return spans_of(grouped(wide(outer_)), listed);
  const Tensor begins = wide(ops::index_select(outer_, listed));
  const Tensor ends = wide(ops::index_select(outer_, listed + 1));
  return {begins, ends - begins + check_span(begins, ends, nnz())};
}

Tensor Pattern::positions(const Tensor& places) const {
  return compressed_ ? places : ops::index_select(order(), places);
}

Tensor Pattern::grouped(const Tensor& each) const {
  return compressed_ ? each : ops::index_select(each, order());
}

Tensor Pattern::sound_ends() const {
  if (!compressed_) return ops::zeros({}, kWide);
  const Tensor first = wide(ops::select(outer_, {0}));
  const Tensor last = wide(ops::select(outer_, {rows()}));
  return check(check_indptr_op, (first == 0) & (last == nnz()), ops::where(first == 0, last, first),
               ops::where(first == 0, wide(nnz()), ops::kFirstOffset));
}

void Pattern::measure(const Tensor& count, const Dim& size) const {
  measure_entries(count + sound_ends(), dtype(), size);
}

Expansion Pattern::expand(const Spans& spans, const Dim& size) const {
  const Dim count = spans.lengths.numel();
  const Tensor offsets = ops::cumulative_sum(spans.lengths, 0, kWide, true);
  measure(ops::select(offsets, {count}), size);
  const Tensor owners = ops::repetitions(spans.lengths, size);
  const Tensor shifts = spans.begins - ops::window(offsets, 0, count);
  return {offsets, owners, places_below(size) + ops::index_select(shifts, owners)};
}

std::vector<Tensor> Pattern::group_by_row(const Tensor& row, const Tensor& col,
                                          const Dim& rows) const {
  const Tensor keys = narrow(row);
  const Tensor order = ops::argsort(keys);
  const Tensor lengths = ops::index_add(ops::zeros({rows}, dtype()), keys, 1);
  return {ops::cumulative_sum(lengths, 0, dtype(), true) + narrow(sound_ends()),
          ops::index_select(alone(narrow(col)), order), order};
}

OpDef check_op(std::string name, OpDef::FaultRule describe) {
  return OpDef(std::move(name), "Zeros, but the run raises wherever `holds` is false.")
      .internal()
      .operand("holds", DTypes::kBools)
      .operand("value", DTypes::kIds)
      .operand("bound", DTypes::kIds)
      .infer([](Call& call) { return TensorType{kWide, call.shape(0)}; })
      .element(check_element, Cost::kFree)
      .fault(std::move(describe));
}

Tensor check(const OpDef& op, const Tensor& holds, const Operand& value, const Operand& bound) {
  return ops::apply_op(op, {holds, ops::broadcast_to(wide(value), holds.shape()),
                            ops::broadcast_to(wide(bound), holds.shape())});
}

Tensor once_checked(const Tensor& ids) { return ops::minimum(ops::min(ids), 0); }

void measure_entries(const Tensor& count, DType dtype, const Dim& size) {
  if (dtype == kWide) return measure_as(count, size);
  const int64_t most = highest(dtype);
  measure_as(count + check(check_entry_count_op, count <= most, count, most), size);
}

Tensor alone(const Tensor& x) { return ops::apply_op(alone_op, {x}); }

Tensor wide(const Operand& ids) { return ids.to_tensor(kWide); }

Tensor ids_below(const Tensor& ids, const Dim& extent) {
  return wide(ops::checked_ids(ids, extent));
}

Tensor subscripts_into(const Tensor& subscripts, const Dim& extent) {
  if (!subscripts.dtype().is_signed()) return ids_below(subscripts, extent);
  const Tensor given = wide(subscripts);
  const Tensor from_end = given + wide(extent);
  return ids_below(ops::where((given < 0) & (from_end >= 0), from_end, given), extent);
}

Tensor places_below(const Dim& count) { return ops::positions({count}, 0); }

Tensor shifted(const Tensor& x) { return ops::window(ops::pad(x, {1}, {0}, -1), 0, x.numel()); }

Spans spans_of(const Tensor& keys, const Tensor& wanted) {
  const Tensor begins = ops::searchsorted(keys, wanted);
  return {begins, ops::searchsorted(keys, wanted, "right") - begins};
}

// An entry is where each row starts from the one after its predecessor's up to its own.
Tensor offsets_of(const Tensor& sorted_row, const Dim& rows) {
  return ops::repetitions(sorted_row - shifted(sorted_row), rows + 1);
}

Element::Range range_within(Element& e, Register begin, Register end, const Dim& extent,
                            const Dim& typical) {
  loops::Emitter& out = e.emitter();
  const auto clamp = [&](Register value, Register least) {
    return out.apply(loops::ScalarOp::kMin,
                     {out.apply(loops::ScalarOp::kMax, {value, least}), out.index(extent)});
  };
  const Register first = clamp(begin, out.index(0));
  return {first, clamp(end, first), extent, typical};
}

}  // namespace plait::sparse
