// Packed dtypes: each kind of cast, and accesses that meet words at every offset.
#include <cmath>

#include "plait/ops/ops.h"
#include "tests/conformance/case.h"

namespace plait::conformance {
namespace {

std::vector<DType> packed_dtypes() {
  std::vector<DType> dtypes = {qfixed(8, 1.0),      qfixed(5, 3.0),      qfixed(10, 0.1, false),
                               qfixed(22, 7.0),     qfixed(32, 100.0),   qfixed(32, 2.0, false),
                               qfloat(5, 4),        qfloat(8, 24),       qfloat(8, 3, false),
                               qfloat(2, 1, false), qfloat(6, 13, false)};
  for (const int bits : {1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 13, 16, 21, 31, 32})
    dtypes.insert(dtypes.end(), {qint(bits), qint(bits, false)});
  dtypes.insert(dtypes.end(), DType::narrow_floats().begin(), DType::narrow_floats().end());
  return dtypes;
}

// Values that the dtype holds, and those halfway between two of them.
Samples near_codes(DType dtype) {
  return [dtype](const Tensor& tensor, const Sizes& /*sizes*/, Random& random) {
    for (double& value : std::span(tensor.data<double>(), tensor.numel().value())) {
      const uint64_t code = random.bits() & dtype.code_mask();
      const uint64_t next = (code + random.between(0, 1)) & dtype.code_mask();
      value =
          Scalar::load(dtype, &code).as<double>() / 2 + Scalar::load(dtype, &next).as<double>() / 2;
    }
  };
}

void casts(Builder& b, DType dtype) {
  const Dim n = b.dimension({0, 1, 67, 700});
  for (const DType plain : {DType::kBool, DType::kInt8, DType::kUInt32, DType::kInt64,
                            DType::kFloat16, DType::kFloat32, DType::kFloat64}) {
    b.check(ops::cast(b.input({n}, plain, special()), dtype));
  }
  const Tensor close = b.input({n}, DType::kFloat64, near_codes(dtype));
  b.check(ops::cast(close, dtype));
  const Tensor x = b.input({n}, dtype, special());
  for (const DType to : {DType::kInt16, DType::kFloat32, DType::kFloat64, qint(5)})
    b.check(ops::cast(x, to));
}

void reads(Builder& b, DType dtype) {
  const Dim n = b.dimension({1, 33, 130, 4099});
  const Tensor x = b.input({3, n}, dtype), y = b.input({3, n}, dtype);
  b.check(ops::maximum(ops::slice(x, 1, {}, 1, 1), ops::slice(y, 0, -1, 1, 1)),
          {.signed_zeros = false});
  b.check(ops::reshape(ops::transpose(x), {-1}));
  b.check(ops::index_select(y, b.input({75}, DType::kInt32, indices_into(n)), 1));
  b.check(ops::max(x, 1), {.signed_zeros = false});
  if (dtype.is_integer()) b.check(ops::sum(x * y));
}

void writes(Builder& b, DType dtype) {
  const Dim n = b.dimension({3, 45, 300, 40001});
  const Tensor x = b.input({n}, dtype), grid = b.input({n, 5}, dtype);
  const Tensor inner = ops::slice_(x, 1, -1, 1, 0), column = ops::slice_(grid, 2, 3, 1, 1);
  ops::copy_(inner, b.input({n - 2}, dtype));
  ops::copy_(column, b.input({n, 1}, dtype));
  b.check(ops::concat({x, ops::flatten(grid), x}));
}

}  // namespace

Cases packed_cases() {
  Cases cases;
  for (const DType dtype : packed_dtypes()) {
    const bool usual = dtype == qint(1, false) || dtype == qint(4) || dtype == qint(3);
    const auto add = [&](const char* name, void (*build)(Builder&, DType), int rarity) {
      cases.push_back(
          {cat(name, " ", dtype), [=](Builder& b) { build(b, dtype); }, usual ? 1 : rarity});
    };
    add("packed casts", casts, dtype.is_float() ? 3 : 10);
    add("packed reads", reads, 8);
    add("packed writes", writes, 8);
  }
  return cases;
}

}  // namespace plait::conformance
