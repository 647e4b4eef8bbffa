// Elementwise primitives that are no single instruction of the loop IR.
#include <bit>
#include <cmath>

#include "plait/devices/reference/arithmetic.h"
#include "plait/devices/reference/primitives.h"

namespace plait::reference {
namespace {

template <typename Function>
void run_binary(const Step& step, const Function& function) {
  const Array& x = step.operands[0];
  const Array& y = step.operands[1];
  const Array& result = step.result;
  const std::array layouts = {broadcast_layout(x.shape, result.shape.size()),
                              broadcast_layout(y.shape, result.shape.size()),
                              row_major(result.shape)};
  for_each_row(result.shape, layouts, [&](const Row<3>& row) {
    for (int64_t i = 0; i < row.length; ++i) {
      store(result.dtype, result.data, row.at(2, i),
            function(load(x.dtype, x.data, row.at(0, i)), load(y.dtype, y.data, row.at(1, i))));
    }
  });
}

Bits sign_bit(DType dtype) { return Bits{1} << (dtype.bits() - 1); }

Bits threefry(Bits key, Bits counter) {
  constexpr int kRotations[] = {13, 15, 26, 6, 17, 29, 16, 24};
  uint32_t keys[] = {static_cast<uint32_t>(key), static_cast<uint32_t>(key >> 32), 0x1BD11BDA};
  keys[2] ^= keys[0] ^ keys[1];
  uint32_t low = static_cast<uint32_t>(counter) + keys[0];
  uint32_t high = static_cast<uint32_t>(counter >> 32) + keys[1];
  for (uint32_t round = 1; round <= 20; ++round) {
    low += high;
    high = std::rotl(high, kRotations[(round - 1) % 8]) ^ low;
    if (round % 4 != 0) continue;
    low += keys[round / 4 % 3];
    high += keys[(round / 4 + 1) % 3] + round / 4;
  }
  return Bits{high} << 32 | low;
}

}  // namespace

void run_copysign(const Step& step) {
  const Bits sign = sign_bit(step.result.dtype);
  run_binary(step, [&](Bits x, Bits y) { return (x & ~sign) | (y & sign); });
}

void run_nextafter(const Step& step) {
  const DType dtype = step.result.dtype;
  run_binary(step, [&](Bits x, Bits y) {
    const double from = to_double(dtype, x);
    const double to = to_double(dtype, y);
    if (std::isnan(from)) return x;
    if (std::isnan(to) || from == to) return y;
    if (from == 0) return (y & sign_bit(dtype)) | 1;
    return (from < to) == (from > 0) ? x + 1 : x - 1;
  });
}

void run_threefry(const Step& step) {
  const auto widen = [&](size_t operand, Bits bits) {
    return apply(loops::ScalarOp::kCast, step.operands[operand].dtype, DType::kUInt64, bits);
  };
  run_binary(step,
             [&](Bits key, Bits counter) { return threefry(widen(0, key), widen(1, counter)); });
}

}  // namespace plait::reference
