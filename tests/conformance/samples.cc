#include "tests/conformance/samples.h"

#include <algorithm>
#include <cmath>
#include <limits>

namespace plait::conformance {
namespace {

constexpr double kInfinity = std::numeric_limits<double>::infinity();
constexpr double kNan = std::numeric_limits<double>::quiet_NaN();

void fill(const Tensor& tensor, const std::function<Scalar(int64_t)>& element) {
  const DType dtype = tensor.dtype();
  const Tensor codes = tensor.codes();
  std::byte* address = codes.raw_data();
  for (int64_t i = 0, count = tensor.numel(); i < count; ++i, address += dtype.bytes()) {
    element(i).store(dtype, address);
  }
  if (dtype.shares_words()) tensor.assign(tensor_from_codes(codes, dtype));
}

Scalar any_integer(DType dtype, Random& random) {
  if (dtype.is_bool()) return random.one_in(2);
  // Each length of number is as likely as any other.
  return static_cast<int64_t>(random.bits()) >> random.between(64 - dtype.bits(), 63);
}

double largest_finite(DType dtype) {
  if (dtype == DType::kFloat16) return 65504;
  if (dtype == DType::kBFloat16) return 0x1.fep127;
  return dtype == DType::kFloat32 ? std::numeric_limits<float>::max()
                                  : std::numeric_limits<double>::max();
}

}  // namespace

// SplitMix64.
uint64_t Random::bits() {
  uint64_t mixed = state_ += 0x9e3779b97f4a7c15;
  mixed = (mixed ^ (mixed >> 30)) * 0xbf58476d1ce4e5b9;
  mixed = (mixed ^ (mixed >> 27)) * 0x94d049bb133111eb;
  return mixed ^ (mixed >> 31);
}

int64_t Random::between(int64_t low, int64_t high) {
  return low + static_cast<int64_t>(bits() % static_cast<uint64_t>(high - low + 1));
}

double Random::real(double low, double high) {
  return low + (high - low) * static_cast<double>(bits() >> 11) * 0x1p-53;
}

std::vector<Scalar> special_values(DType dtype) {
  if (dtype.is_bool()) return {false, true};
  if (dtype.is_integer()) {
    const int width = dtype.bits();
    const uint64_t top = uint64_t{1} << (width - 1);
    // The last two round wrongly to `float32` and `bfloat16` if they go by way of a wider float.
    return {0,
            1,
            -1,
            2,
            -2,
            3,
            -7,
            100,
            width,
            width - 1,
            top,
            top - 1,
            top + 1,
            top / 2,
            256 + 3,
            (top >> 24) + top + 1,
            (top >> 9) + (top >> 1) + 1};
  }
  const double smallest = dtype == DType::kFloat16   ? 0x1p-24
                          : dtype == DType::kFloat64 ? 0x1p-1022
                                                     : 0x1p-126;
  std::vector<Scalar> values = {kNan};
  for (const double value : {0.0, 1.0, 0.5, 1.5, 2.5, 2.0, 3.0, 1e-4, 0.999, 20.0, 88.5, 300.0,
                             0x1p31, 0x1p63, smallest, largest_finite(dtype), kInfinity}) {
    values.insert(values.end(), {value, -value});
  }
  return values;
}

Samples special(int position) {
  return [position](const Tensor& tensor, const Sizes& /*sizes*/, Random& random) {
    const DType dtype = tensor.dtype();
    const std::vector<Scalar> values = special_values(dtype);
    const int64_t count = std::ssize(values);
    const bool has_room = tensor.numel().value() >= count * count;
    fill(tensor, [&](int64_t i) -> Scalar {
      if (has_room && i < count * count && position < 2) {
        return values[position == 0 ? i % count : i / count];
      }
      if (random.one_in(4)) return random.pick(values);
      if (!dtype.is_float()) return any_integer(dtype, random);
      const int64_t exponent = random.one_in(4) ? random.between(-30, 30) : random.between(0, 3);
      return std::ldexp(random.real(-1, 1), static_cast<int>(exponent));
    });
  };
}

Samples uniform(double low, double high) {
  return [=](const Tensor& tensor, const Sizes& /*sizes*/, Random& random) {
    const DType dtype = tensor.dtype();
    fill(tensor, [&](int64_t) -> Scalar {
      return dtype.is_float() ? random.real(low, high) : any_integer(dtype, random);
    });
  };
}

Samples whole(int64_t low, int64_t high) {
  return [=](const Tensor& tensor, const Sizes& /*sizes*/, Random& random) {
    fill(tensor, [&](int64_t) { return random.between(low, high); });
  };
}

Samples sometimes_not_finite(int64_t period) {
  return [period](const Tensor& tensor, const Sizes& /*sizes*/, Random& random) {
    const DType dtype = tensor.dtype();
    fill(tensor, [&](int64_t) -> Scalar {
      if (!dtype.is_float()) return any_integer(dtype, random);
      return random.one_in(period) ? random.pick<double>({kNan, kInfinity, -kInfinity})
                                   : random.real(-1, 1);
    });
  };
}

Samples indices_into(const Dim& extent) {
  return [extent](const Tensor& tensor, const Sizes& sizes, Random& random) {
    const DType dtype = tensor.dtype();
    const int64_t high =
        std::clamp<int64_t>(extent.evaluate(sizes) - 1, 0, INT64_MAX >> (64 - dtype.bits()));
    const int64_t low = dtype.is_signed() ? -high - 1 : 0;
    fill(tensor, [&](int64_t) { return random.between(low, high); });
  };
}

Samples repeated(std::vector<Scalar> values) {
  return [values = std::move(values)](const Tensor& tensor, const Sizes&, Random&) {
    fill(tensor, [&](int64_t i) { return values[i % values.size()]; });
  };
}

}  // namespace plait::conformance
