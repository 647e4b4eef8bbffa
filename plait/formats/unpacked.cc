#include "plait/formats/unpacked.h"

#include <cmath>

#include "plait/core/error.h"

namespace plait {
namespace {

bool fits(double value, DType dtype) {
  if (dtype.is_fixed()) {
    const double steps = std::round(value / dtype.step());
    const double end = dtype.max_value() / dtype.step();
    return steps < end && steps >= (dtype.has_sign() ? -end : 0);
  }
  const FloatFormat format = dtype.format();
  if (std::isnan(value)) return format.specials != FloatFormat::Specials::kNone;
  if (value < 0 && !dtype.has_sign()) return false;
  if (format.specials != FloatFormat::Specials::kNone)
    return !std::isnan(Scalar(value).cast(dtype).as<double>());
  // This dtype saturates, so allow only what is within half a step of its greatest number.
  const double greatest = Scalar::highest(dtype).as<double>();
  return std::fabs(value) < greatest + std::ldexp(0.5, std::ilogb(greatest) - format.fraction_bits);
}

}  // namespace

bool can_stand_for(DType given, DType packed) {
  return packed.is_packed() && !given.is_packed() && (packed.is_float() || !given.is_float());
}

void check_fits(const Scalar& number, DType dtype, std::string_view what) {
  if (dtype.is_integer() ? number.fits(dtype) : fits(number.as<double>(), dtype)) return;
  fail(ErrorKind::kValue, what, " holds ", number, ", which does not fit in ", dtype,
       ": its range is ", Scalar::lowest(dtype).to_string(dtype), " to ",
       Scalar::highest(dtype).to_string(dtype));
}

Tensor pack_checked(const Tensor& given, DType dtype, std::string_view what) {
  const Tensor source = given.to("cpu").contiguous();
  const DType plain = source.dtype();
  const int64_t count = source.numel().value();
  for (int64_t i = 0; i < count; ++i)
    check_fits(Scalar::load(plain, source.raw_data() + i * plain.bytes()), dtype, what);
  return source.convert(dtype);
}

Tensor pack_if_expected(const Tensor& given, std::optional<DType> expected, std::string_view what) {
  return expected && can_stand_for(given.dtype(), *expected) ? pack_checked(given, *expected, what)
                                                             : given;
}

}  // namespace plait
