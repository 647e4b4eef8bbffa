#include "plait/codegen/lane_indices.h"

#include <algorithm>
#include <cstdint>
#include <cstdlib>
#include <utility>
#include <vector>

#include "plait/codegen/lane_values.h"
#include "plait/core/error.h"

namespace plait::codegen {
namespace {

using loops::Register;
using loops::ScalarOp;

bool fits_int32(const Dim& dim) {
  return provably_at_most(dim, INT32_MAX) && provably_at_most(INT32_MIN, dim);
}

}  // namespace

bool is_multiple(const Dim& dim, int64_t divisor) {
  const auto chooses_multiple = [&](const auto& atom) {
    return (atom->kind == Atom::Kind::kMin || atom->kind == Atom::Kind::kMax) &&
           is_multiple(atom->left, divisor) && is_multiple(atom->right, divisor);
  };
  return std::ranges::all_of(dim.terms(), [&](const Term& term) {
    return term.coefficient % divisor == 0 || std::ranges::any_of(term.factors, chooses_multiple);
  });
}

LaneIndices::LaneIndices(loops::Emitter& out, Dim variable, int lanes,
                         std::optional<Dim> upper_half)
    : out_(out),
      variable_(std::move(variable)),
      lanes_(lanes),
      upper_half_(std::move(upper_half)) {}

const LaneIndices::Binding* LaneIndices::binding_of(const Dim& symbol) const {
  const auto found = bound_.find(symbol.atom()->name);
  return found != bound_.end() ? &found->second : nullptr;
}

bool LaneIndices::holds_bound_vector(const Dim& dim) const {
  return dim.any_atom(
      [&](const auto& atom) { return atom->is_symbol() && bound_.contains(atom->name); });
}

bool LaneIndices::varies(const Dim& dim) const {
  return dim.contains(variable_) || holds_bound_vector(dim);
}

std::optional<Dim> LaneIndices::stride_of(const Dim& dim) const {
  if (holds_bound_vector(dim)) return std::nullopt;
  const std::optional<Shape> strides = affine_strides(dim, {variable_});
  return strides ? std::optional(strides->front()) : std::nullopt;
}

Register LaneIndices::uniform(const Dim& dim, DType dtype) {
  return splat(out_, out_.cast(out_.index(dim), dtype), lanes_);
}

// How many iterations each lane is past the first.
Register LaneIndices::lane_offsets(DType dtype) {
  const Register ids = lane_ids(out_, dtype, lanes_);
  if (!upper_half_) return ids;
  const Register lower = apply(ScalarOp::kLess, ids, out_.constant(lanes_ / 2, ids));
  return out_.select(lower, ids,
                     apply(ScalarOp::kAdd, ids, uniform(*upper_half_ - lanes_ / 2, dtype)));
}

Register LaneIndices::lanes_of(const Dim& dim, DType dtype) {
  if (!varies(dim)) return uniform(dim, dtype);
  if (const std::optional<Dim> stride = stride_of(dim)) {
    const Register ids = lane_offsets(dtype);
    const Register offsets = apply(ScalarOp::kMul, ids, uniform(*stride, dtype));
    return apply(ScalarOp::kAdd, uniform(dim, dtype), offsets);
  }
  Dim shared = 0;
  std::vector<Register> addends;
  for (const Term& term : dim.terms()) {
    Dim scale = term.coefficient;
    std::vector<Register> factors;
    for (const auto& factor : term.factors) {
      const Dim whole = Dim::from_atom(factor);
      if (varies(whole)) {
        factors.push_back(whole == variable_ ? lanes_of(whole, dtype) : lanes_of(*factor, dtype));
      } else {
        scale *= whole;
      }
    }
    if (factors.empty()) {
      shared += scale;
      continue;
    }
    addends.push_back(uniform(scale, dtype));
    for (const Register& factor : factors)
      addends.back() = apply(ScalarOp::kMul, addends.back(), factor);
  }
  // What is shared comes last, so that neighbouring elements have the rest in common.
  Register sum = addends[0];
  for (size_t i = 1; i < addends.size(); ++i) sum = apply(ScalarOp::kAdd, sum, addends[i]);
  return apply(ScalarOp::kAdd, sum, uniform(shared, dtype));
}

Register LaneIndices::lanes_of(const Atom& atom, DType dtype) {
  const bool low = dtype == DType::kInt32;
  if (atom.is_symbol()) return low ? bound_.at(atom.name).low : bound_.at(atom.name).whole;
  if (low && !(fits_int32(atom.left) && fits_int32(atom.right)))
    return out_.cast(lanes_of(atom, DType::kInt64), dtype);
  const Register a = lanes_of(atom.left, dtype);
  const Register b = lanes_of(atom.right, dtype);
  if (atom.kind == Atom::Kind::kMin) return apply(ScalarOp::kMin, a, b);
  if (atom.kind == Atom::Kind::kMax) return apply(ScalarOp::kMax, a, b);
  PLAIT_CHECK(atom.kind == Atom::Kind::kDivide, "only extents are broadcast");
  const Register quotient = apply(ScalarOp::kDiv, a, b);
  if (provably_at_most(0, atom.left) && provably_at_most(0, atom.right)) return quotient;
  const Register zero = out_.constant(0, a);
  const Register rest = apply(ScalarOp::kFmod, a, b);
  const Register opposite = apply(ScalarOp::kLess, apply(ScalarOp::kXor, rest, b), zero);
  const Register too_high = apply(ScalarOp::kAnd, apply(ScalarOp::kNotEqual, rest, zero), opposite);
  return apply(ScalarOp::kSub, quotient, out_.cast(too_high, dtype));
}

Register LaneIndices::below(const Dim& a, const Dim& b) {
  const DType dtype = fits_int32(a) && fits_int32(b) ? DType::kInt32 : DType::kInt64;
  return out_.apply(ScalarOp::kLess, {lanes_of(a, dtype), lanes_of(b, dtype)});
}

Register LaneIndices::within(const Dim& index, const Dim& extent) {
  constexpr int64_t kMostStride = 1 << 16, kFar = 1 << 30;
  const std::optional<Dim> stride = stride_of(index);
  const bool never_negative = provably_at_most(0, index);
  if (!stride || !stride->is_static() || std::abs(stride->value()) > kMostStride ||
      varies(extent)) {
    if (never_negative) return below(index, extent);
    // As unsigned, a negative index is beyond any end.
    const bool narrow = fits_int32(index) && fits_int32(extent);
    const auto as_unsigned = [&](const Dim& dim) {
      return out_.cast(lanes_of(dim, narrow ? DType::kInt32 : DType::kInt64),
                       narrow ? DType::kUInt32 : DType::kUInt64);
    };
    return out_.apply(ScalarOp::kLess, {as_unsigned(index), as_unsigned(max(extent, 0))});
  }
  // Seen from the first lane, the others are near, so a limit that is far off can be clamped.
  const auto seen_from_first = [&](const Dim& limit) {
    Register distance = out_.index(limit - index);
    distance = apply(ScalarOp::kMin, distance, out_.index(kFar));
    distance = apply(ScalarOp::kMax, distance, out_.index(-kFar));
    return splat(out_, out_.cast(distance, DType::kInt32), lanes_);
  };
  const Register ids = lane_offsets(DType::kInt32);
  const Register offsets = apply(ScalarOp::kMul, ids, uniform(*stride, DType::kInt32));
  const Register short_of_end = apply(ScalarOp::kLess, offsets, seen_from_first(extent));
  if (never_negative) return short_of_end;
  return both(out_, short_of_end, apply(ScalarOp::kLess, seen_from_first(-1), offsets));
}

}  // namespace plait::codegen
