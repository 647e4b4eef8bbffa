#include "plait/ops/sort_keys.h"

namespace plait::ops {

using loops::Emitter;
using loops::Register;
using enum loops::ScalarOp;

DType key_dtype(DType dtype) { return dtype.bits() == 64 ? DType::kUInt64 : DType::kUInt32; }

Register key_of(Emitter& out, Register value) {
  const DType dtype = key_dtype(value.dtype);
  if (!value.dtype.is_float() && !value.dtype.is_signed()) return out.cast(value, dtype);
  const uint64_t half = uint64_t{1} << (dtype.bits() - 1);
  const Register zero = out.constant(half, dtype);
  if (value.dtype.is_signed()) return out.apply(kAdd, {out.cast(value, dtype), zero});
  const Register bits = out.bitcast(value, dtype);
  const Register magnitude = out.apply(kAnd, {bits, out.constant(half - 1, dtype)});
  const Register number =
      out.select(out.apply(kLess, {bits, zero}), out.apply(kAdd, {zero, magnitude}),
                 out.apply(kSub, {zero, magnitude}));
  return out.select(out.apply(kNotEqual, {value, value}),
                    out.constant(Scalar::highest(dtype), dtype), number);
}

}  // namespace plait::ops
