// Casts to and from packed dtypes, as arithmetic with no branches. core/codes.cc is the definition.
#include <algorithm>
#include <cmath>
#include <limits>
#include <unordered_map>

#include "plait/codegen/formula.h"
#include "plait/codegen/packed/packed.h"

namespace plait::codegen {
namespace {

using formula::Number;
using loops::Emitter;
using loops::Register;
using loops::ScalarOp;
using Specials = FloatFormat::Specials;

int fraction_bits_of(DType real) { return real == DType::kFloat32 ? 23 : 52; }
int bias_of(DType real) { return real == DType::kFloat32 ? 127 : 1023; }

bool is_power_of_two(double value) {
  int exponent = 0;
  return std::frexp(value, &exponent) == 0.5;
}

// The code as an integer of the dtype `plain`.
Number extended(Number code, DType dtype, DType plain) {
  const int spare = plain.bits() - dtype.bits();
  return dtype.has_sign() ? code.cast(plain) << spare >> spare : code.cast(plain);
}

Number decode_fixed(Number code, DType dtype) {
  const Number steps =
      extended(code, dtype, DType::integer(4, dtype.has_sign() || dtype.bits() < 32));
  const DType exact = is_power_of_two(dtype.step()) ? dtype.arithmetic() : DType::kFloat64;
  return (steps.cast(exact) * dtype.step()).cast(dtype.arithmetic());
}

Number decode_float(Number narrow, DType dtype) {
  const FloatFormat format = dtype.format();
  const Number code = narrow.cast(DType::kUInt32);
  const Number magnitude = dtype.has_sign() ? code & (dtype.code_mask() >> 1) : code;
  const Number moved = magnitude << (23 - format.fraction_bits);
  Number value = (moved + ((127 - format.bias) << 23)).bitcast(DType::kFloat32);
  if (format.fraction_bits == 0) {
    value = select(equal(code, 0), value.like(std::ldexp(1.0, -format.bias)), value);
  } else if (format.bias != 127) {
    const Number subnormal = magnitude.cast(DType::kInt32).cast(DType::kFloat32) *
                             std::ldexp(1.0, 1 - format.bias - format.fraction_bits);
    value = select(magnitude < (1U << format.fraction_bits), subnormal, value);
  }
  const Number nan = value.like(std::numeric_limits<double>::quiet_NaN());
  if (format.specials == Specials::kIeee) {
    const Number special = (moved | 0x7F800000).bitcast(DType::kFloat32);
    value = select(magnitude < format.overflow(), value, special);
  } else if (format.specials == Specials::kNanAtTop) {
    value = select(equal(magnitude, format.nan()), nan, value);
  }
  if (dtype.has_sign()) {
    const Number sign = (code ^ magnitude) << (32 - dtype.bits());
    value = (value.bitcast(DType::kUInt32) | sign).bitcast(DType::kFloat32);
  }
  if (format.specials != Specials::kNanForMinusZero) return value;
  return select(equal(code, format.nan()), nan, value);
}

// `real` truncated, modulo 2^bits. An infinity leaves NaN, which casts to 0.
Number wrapped(Number real, DType dtype) {
  const double period = std::ldexp(1.0, dtype.bits());
  const Number rest = real - apply(ScalarOp::kTrunc, real * (1 / period)) * period;
  return rest.cast(dtype.bits() < 32 ? DType::kInt32 : DType::kInt64);
}

// In a float dtype that holds it, or for a 64-bit integer, as nearly as one can.
Number as_real(Number value) {
  const DType dtype = value.reg.dtype;
  return value.cast(dtype.bits() <= 16 || dtype == DType::kFloat32 ? DType::kFloat32
                                                                   : DType::kFloat64);
}

Number count_steps(Number value, DType dtype) {
  const Number exact = is_power_of_two(dtype.step()) ? as_real(value) * (1 / dtype.step())
                                                     : value.cast(DType::kFloat64) / dtype.step();
  const Number whole = apply(ScalarOp::kTrunc, exact);
  return whole + apply(ScalarOp::kTrunc, (exact - whole) * 2);
}

// `bits` are those of a number of the dtype `real` that is not negative.
Number round_magnitude(Number bits, DType real, FloatFormat format) {
  const int fraction = fraction_bits_of(real), dropped = fraction - format.fraction_bits;
  const bool has_subnormals = format.fraction_bits > 0;
  const int lowest = bias_of(real) - format.bias + (has_subnormals ? 1 : 0);  // As a field.
  const Number field = apply(ScalarOp::kMax, bits >> fraction, 1);
  const Number significand = bits - ((field - 1) << fraction);
  const Number exponent = apply(ScalarOp::kMax, field, lowest);
  const Number shift = apply(ScalarOp::kMin, exponent - field + dropped, fraction + 2);
  Number half = apply(ScalarOp::kShiftLeft, bits.like(1), shift) >> 1;
  if (!format.ties_away) half = half - 1 + (apply(ScalarOp::kShiftRight, significand, shift) & 1);
  const Number units = apply(ScalarOp::kShiftRight, significand + half, shift);
  const Number code = ((exponent - lowest) << format.fraction_bits) + units;
  return has_subnormals ? code : apply(ScalarOp::kMax, code - 1, 0);
}

Number encode_float(Number value, DType dtype) {
  const FloatFormat format = dtype.format();
  // Powers of two go below the least normal `float32`.
  const Number real = format.fraction_bits == 0 ? value.cast(DType::kFloat64) : as_real(value);
  const Number bits = real.bits(), magnitude = abs(real).bits();
  Number code =
      apply(ScalarOp::kMin, round_magnitude(magnitude, real.reg.dtype, format), format.overflow());
  const Number is_nan = apply(ScalarOp::kNotEqual, real, real);
  if (format.fraction_bits == 0) return select(real.like(0) < real, code, code.like(format.nan()));
  if (!dtype.has_sign()) code = select(bits < 0, code.like(0), code);
  code = select(is_nan, code.like(format.nan()), code);
  if (!dtype.has_sign()) return code;
  const Number sign = (bits >> (bits.reg.dtype.bits() - 1)) & (uint64_t{1} << (dtype.bits() - 1));
  if (format.specials == Specials::kNanForMinusZero)
    return select(equal(code, 0), code, code | sign);
  return format.specials == Specials::kNone ? select(is_nan, code.like(0), code | sign)
                                            : code | sign;
}

Register labelled(Register value, DType dtype) { return {value.id, dtype, value.lanes}; }

Register as_code(Register value) {
  return value.dtype.is_packed() ? labelled(value, value.dtype.code()) : value;
}

// By a register that holds a float's value, the one that holds its code.
using Decoded = std::unordered_map<int, Register>;

// A result keeps its packed dtype as a label, until all its uses have been seen.
Register expand(Emitter& out, const loops::Instruction& instruction, Decoded& decoded) {
  const Register result = instruction.result;
  if (instruction.opcode == loops::Opcode::kConstant && result.dtype.is_packed()) {
    uint64_t code = 0;
    instruction.constant.store(result.dtype, &code);
    return labelled(out.constant(code, as_code(result)), result.dtype);
  }
  if (instruction.opcode != loops::Opcode::kScalar || instruction.op > ScalarOp::kBitcast)
    return {};
  const Register source = instruction.operands[0];
  if (!source.dtype.is_packed() && !result.dtype.is_packed()) return {};
  Register value = as_code(source);
  if (const DType to = as_code(result).dtype;
      instruction.op == ScalarOp::kBitcast || source.dtype == result.dtype)
    return labelled(value.dtype == to ? value : out.bitcast(value, to), result.dtype);
  // An op that only moves elements gives back the code that it loaded.
  if (const auto found = decoded.find(source.id);
      found != decoded.end() && found->second.dtype == result.dtype)
    return found->second;
  if (source.dtype.is_packed()) value = decode(out, value, source.dtype);
  if (source.dtype.is_packed() && source.dtype.is_float()) decoded.emplace(value.id, source);
  return result.dtype.is_packed() ? labelled(encode(out, value, result.dtype), result.dtype)
                                  : out.cast(value, result.dtype);
}

}  // namespace

Register decode(Emitter& out, Register code, DType dtype) {
  const Number number{&out, code};
  if (dtype.is_integer()) return extended(number, dtype, dtype.arithmetic()).reg;
  return (dtype.is_fixed() ? decode_fixed : decode_float)(number, dtype).reg;
}

Register encode(Emitter& out, Register value, DType dtype) {
  Number number{&out, value};
  if (dtype.is_fixed()) {
    number = wrapped(count_steps(number, dtype), dtype);
  } else if (dtype.is_float()) {
    number = encode_float(number, dtype);
  } else if (value.dtype.is_float()) {
    number = wrapped(as_real(number), dtype);
  }
  return (number.cast(dtype.code()) & dtype.code_mask()).reg;
}

void expand_codes(loops::Kernel& kernel) {
  Decoded decoded;
  loops::replace_instructions(kernel, [&](Emitter& out, const loops::Instruction& instruction) {
    return expand(out, instruction, decoded);
  });
  const auto relabel = [](std::vector<Register>& registers) {
    std::ranges::transform(registers, registers.begin(), as_code);
  };
  loops::walk(kernel, [&](loops::Instruction& instruction) {
    instruction.result = as_code(instruction.result);
    relabel(instruction.operands);
  });
  for (loops::Function& function : kernel.functions) {
    relabel(function.parameters);
    relabel(function.results);
  }
}

void expand_packed(loops::Kernel& kernel) {
  const auto is_packed = [](const auto& typed) { return typed.dtype.is_packed(); };
  bool found = std::ranges::any_of(kernel.buffers, is_packed);
  loops::walk(kernel, [&](const loops::Instruction& instruction) {
    found = found || is_packed(instruction.result);
  });
  if (!found) return;
  expand_words(kernel);
  expand_codes(kernel);
}

}  // namespace plait::codegen
