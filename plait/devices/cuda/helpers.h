// Functions that generated kernels call, as source. A kernel has only those that it needs.
#pragma once

#include <string_view>

namespace plait::cuda::helpers {

inline constexpr std::string_view kTypes = R"(typedef unsigned char uint8;
typedef signed char int8;
typedef unsigned short uint16;
typedef short int16;
typedef unsigned uint32;
typedef int int32;
typedef unsigned long long uint64;
typedef long long int64;
)";

inline constexpr std::string_view kFromFloat16 =
    R"(__device__ inline float from_float16(uint32 bits) {
  float value;
  asm("cvt.f32.f16 %0, %1;" : "=f"(value) : "h"(uint16(bits)));
  return value;
}
)";

inline constexpr std::string_view kToFloat16 = R"(__device__ inline uint32 to_float16(float value) {
  uint16 bits;
  asm("cvt.rn.f16.f32 %0, %1;" : "=h"(bits) : "f"(value));
  return bits;
}
)";

inline constexpr std::string_view kToBFloat16 =
    R"(__device__ inline uint32 to_bfloat16(float value) {
  uint16 bits;
  asm("cvt.rn.bf16.f32 %0, %1;" : "=h"(bits) : "f"(value));
  return bits;
}
)";

// Each lane ends with the same bits, since each step's two operands only change places.
inline constexpr std::string_view kOverWarp = R"(template <typename T, typename Combine>
__device__ inline T over_warp(T value, Combine combine) {
  for (int distance = 16; distance > 0; distance /= 2)
    value = combine(value, __shfl_xor_sync(~0u, value, distance));
  return value;
}
)";

// For a warp that is not full, or some of whose threads may have ended. A vote waits for the
// others.
inline constexpr std::string_view kOverLanes = R"(template <typename T, typename Combine>
__device__ inline T over_lanes(uint32 threads, T value, Combine combine) {
  const uint32 count = threads - threadIdx.x / 32 * 32;
  const uint32 alive = __ballot_sync(count < 32 ? (1u << count) - 1 : ~0u, 1);
  if (alive == ~0u) return over_warp(value, combine);
  T total = __shfl_sync(alive, value, __ffs(alive) - 1);
  for (uint32 rest = alive & (alive - 1); rest != 0; rest &= rest - 1)
    total = combine(total, __shfl_sync(alive, value, __ffs(rest) - 1));
  return total;
}
)";

// Matrices of 16 by 16, each of which is two of PTX's m16n8k16 side by side. A factor is four
// blocks of 8 by 8, down and then across, and the lanes name the rows of each block in turn.
inline constexpr std::string_view kMatrices = R"(struct Factor { uint32 r[4]; };
struct Sum { float v[8]; };
__device__ inline uint32 row_of_lane(const uint16* first, int stride) {
  const int lane = threadIdx.x % 32;
  return uint32(__cvta_generic_to_shared(first + lane % 16 * stride + lane / 16 * 8));
}
__device__ inline void load_left(Factor& m, const uint16* first, int stride) {
  asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0, %1, %2, %3}, [%4];"
      : "=r"(m.r[0]), "=r"(m.r[1]), "=r"(m.r[2]), "=r"(m.r[3]) : "r"(row_of_lane(first, stride)) : "memory");
}
__device__ inline void load_right(Factor& m, const uint16* first, int stride) {
  asm volatile("ldmatrix.sync.aligned.m8n8.x4.trans.shared.b16 {%0, %1, %2, %3}, [%4];"
      : "=r"(m.r[0]), "=r"(m.r[1]), "=r"(m.r[2]), "=r"(m.r[3]) : "r"(row_of_lane(first, stride)) : "memory");
}
__device__ inline void store_sum(const Sum& m, float* first, int stride) {
  const int lane = threadIdx.x % 32;
  for (int i = 0; i < 8; ++i) first[(lane / 4 + i / 2 % 2 * 8) * stride + i / 4 * 8 + lane % 4 * 2 + i % 2] = m.v[i];
}
__device__ inline Sum sum_of(float x) { return {{x, x, x, x, x, x, x, x}}; }
)";

// TYPE stands for PTX's name of the factors' dtype.
inline constexpr std::string_view kMultiply =
    R"(__device__ inline Sum multiply(const Factor& a, const Factor& b, Sum c) {
  for (int half = 0; half < 2; ++half) {
    asm volatile("mma.sync.aligned.m16n8k16.row.col.f32.TYPE.TYPE.f32 {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"
        : "+f"(c.v[4 * half]), "+f"(c.v[4 * half + 1]), "+f"(c.v[4 * half + 2]), "+f"(c.v[4 * half + 3])
        : "r"(a.r[0]), "r"(a.r[1]), "r"(a.r[2]), "r"(a.r[3]), "r"(b.r[2 * half]), "r"(b.r[2 * half + 1]));
  }
  return c;
}
)";

}  // namespace plait::cuda::helpers
