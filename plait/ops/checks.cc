#include "plait/ops/checks.h"

#include "plait/ops/definition.h"

namespace plait::ops {
namespace {

using loops::Register;

Register checked_id(Element& e) {
  loops::Emitter& out = e.emitter();
  const Register id = e.load(0, e.index());
  const Register wide = to_int64(out, id);
  const Register extent = out.index(e.get<Dim>("extent"));
  const Register valid = is_unsigned(out, wide, ScalarOp::kLess, extent);
  fault_unless(e, valid, wide, extent);
  return out.select(valid, id, out.constant(0, id));
}

std::string describe_bad_id(int64_t id, int64_t extent) {
  return cat("index ", reported(id), " is out of range for an axis of extent ", extent,
             id < 0 ? " (an id cannot be negative)" : "");
}

const OpDef& checked_ids_op =
    define(OpDef("CheckedIds", "`ids`, but the run raises for one outside [0, `extent`).")
               .internal()
               .operand("ids", DTypes::kIntegers)
               .attribute("extent", AttributeKind::kDim)
               .infer([](Call& call) {
                 call.require_at_most(0, call.get<Dim>("extent"), "the extent is negative");
                 return call.type(0);
               })
               .element(checked_id, Cost::kFree)
               .fault(describe_bad_id, ErrorKind::kIndex));

}  // namespace

Register to_int64(loops::Emitter& out, Register value) {
  if (value.dtype == DType::kUInt64)
    value = out.apply(ScalarOp::kMin, {value, out.constant(INT64_MAX, value)});
  return out.cast(value, DType::kInt64);
}

Register is_unsigned(loops::Emitter& out, Register value, ScalarOp comparison, Register limit) {
  return out.apply(comparison, {out.cast(value, DType::kUInt64), out.cast(limit, DType::kUInt64)});
}

void fault_unless(Element& e, Register holds, Register value, Register bound) {
  loops::Emitter& out = e.emitter();
  out.emit({.opcode = loops::Opcode::kFault,
            .operands = {out.apply(ScalarOp::kNot, {holds}), value, bound},
            .site = e.node().id});
}

std::string reported(int64_t value) { return cat(value, value == INT64_MAX ? " or more" : ""); }

Tensor checked_ids(const Tensor& ids, const Dim& extent) {
  return apply_op(checked_ids_op, {ids}, {{"extent", extent}});
}

Dim count_segments(Call& call, size_t indptr) {
  call.check(call.rank(indptr) == 1, "indptr must be a vector");
  call.require_at_most(1, call.shape(indptr)[0], "indptr is empty, but must start with 0");
  return call.shape(indptr)[0] - 1;
}

void require_segments_for(Call& call, const Dim& segments, const Dim& size) {
  call.require_at_most(min(size, 1), segments,
                       "indptr has one offset, so no segment for the slices that there are");
}

Element::Range segment_at(Element& e, size_t indptr, const Dim& segment, const Dim& size) {
  loops::Emitter& out = e.emitter();
  const Dim segments = e.shape(indptr)[0] - 1;
  const Register begin = to_int64(out, e.load(indptr, {segment}));
  const Register end = to_int64(out, e.load(indptr, {segment + 1}));
  const Register zero = out.constant(0, begin);
  const Register limit = out.index(size);
  const auto unless_at = [&](const Dim& place, Register offset, Register expected) {
    return out.apply(ScalarOp::kOr,
                     {out.apply(ScalarOp::kNotEqual, {out.index(segment), out.index(place)}),
                      out.apply(ScalarOp::kEqual, {offset, expected})});
  };
  const auto both = [&](Register a, Register b) { return out.apply(ScalarOp::kAnd, {a, b}); };

  const Register starts_well = unless_at(0, begin, zero);
  const Register begin_within = is_unsigned(out, begin, ScalarOp::kLessEqual, limit);
  const Register begins_well = both(starts_well, begin_within);
  const Register rises = out.apply(ScalarOp::kLessEqual, {begin, end});
  const Register ends_well =
      both(out.apply(ScalarOp::kLessEqual, {end, limit}), unless_at(segments - 1, end, limit));
  const Register valid = both(begins_well, both(rises, ends_well));

  // One fault for all that can be wrong, so that a good segment costs one branch.
  const Register complement = out.apply(ScalarOp::kSub, {out.constant(-1, begin), begin});
  fault_unless(e, valid, out.select(begins_well, end, begin),
               out.select(begins_well, out.select(rises, limit, complement),
                          out.select(starts_well, limit, out.constant(kFirstOffset, begin))));
  return {out.select(valid, begin, zero), out.select(valid, end, zero), size,
          size / max(segments, 1) + 1};
}

std::string describe_bad_indptr(int64_t offset, int64_t bound) {
  if (bound == kFirstOffset) return cat("indptr must start at 0, but starts at ", offset);
  if (bound < 0) return cat("indptr must never fall, but ", offset, " follows ", ~bound);
  if (offset < 0) return cat("indptr cannot be negative, but holds ", offset);
  return cat("indptr must end at the number of entries, ", bound, ", but ",
             offset > bound ? "holds " : "ends at ", offset);
}

}  // namespace plait::ops
