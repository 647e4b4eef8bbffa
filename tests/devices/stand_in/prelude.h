// What CUDA C++ has built in, for a kernel that is built for the host.
#pragma once

#include <string_view>

namespace stand_in {

inline constexpr std::string_view kPrelude = R"(
#define __global__
#define __device__
#define __launch_bounds__(threads)
#define __align__(bytes) __attribute__((aligned(bytes)))
#define __shared__ static __attribute__((section("shared")))
#define __syncthreads() stand_in_barrier(__LINE__)
#define __threadfence() __atomic_thread_fence(__ATOMIC_SEQ_CST)
#define __threadfence_system() __threadfence()
#define __ffs __builtin_ffs

#pragma GCC visibility push(default)
extern "C" {
void stand_in_barrier(int line);
void stand_in_yield();
unsigned stand_in_shuffle(unsigned mask, unsigned value, unsigned lane);
unsigned stand_in_vote(unsigned mask, int predicate);
void stand_in_ptx(const char* name, const void** operands);
#define UNARY(name) float name##f(float); double name(double);
UNARY(floor) UNARY(ceil) UNARY(trunc) UNARY(rint) UNARY(sqrt) UNARY(fabs)
UNARY(exp) UNARY(log) UNARY(tanh) UNARY(erf)
float fmaxf(float, float), fminf(float, float), fmaf(float, float, float);
double fma(double, double, double);
}
#pragma GCC visibility pop
extern "C" char __start_shared[], __stop_shared[];
__shared__ __attribute__((used)) __align__(16) char never_empty[16];
static struct { unsigned x; } threadIdx, blockIdx;

#define VECTORS(name, T) \
  struct __align__(2 * sizeof(T)) name##2 { T x, y; }; \
  struct __align__(16) name##4 { T x, y, z, w; };
VECTORS(float, float) VECTORS(double, double) VECTORS(int, int) VECTORS(uint, unsigned)
VECTORS(longlong, long long) VECTORS(ulonglong, unsigned long long)

#define INLINE static inline __attribute__((always_inline))
template <typename To, typename From> INLINE To bits_as(From value) { return __builtin_bit_cast(To, value); }
#define __uint_as_float bits_as<float, unsigned>
#define __float_as_uint bits_as<unsigned, float>
#define __longlong_as_double bits_as<double, long long>
#define __double_as_longlong bits_as<long long, double>
template <typename T> INLINE T min(T a, T b) { return a < b ? a : b; }
template <typename T> INLINE T max(T a, T b) { return a < b ? b : a; }
INLINE unsigned __umulhi(unsigned a, unsigned b) { return (unsigned long long)a * b >> 32; }
INLINE unsigned long __cvta_generic_to_shared(const void* p) { return (const char*)p - __start_shared; }

#define __ballot_sync stand_in_vote
template <typename T> static T __shfl_sync(unsigned mask, T value, unsigned lane) {
  return bits_as<T>(stand_in_shuffle(mask, bits_as<unsigned>(value), lane));
}
template <typename T> static T __shfl_xor_sync(unsigned mask, T value, unsigned bits) {
  return __shfl_sync(mask, value, threadIdx.x % 32 ^ bits);
}
template <typename... Operands> static void ptx(const char* name, Operands&&... operands) {
  const void* places[] = {&operands...};
  stand_in_ptx(name, places);
}

// Now and then another thread gets in just before an atomic, so that one who spins lets the rest run.
template <typename T, typename Change> static T change(T* place, Change changed) {
  static unsigned calls;
  if (++calls % 7 == 0) stand_in_yield();
  T old = *place, wanted;
  do wanted = changed(old);
  while (!__atomic_compare_exchange(place, &old, &wanted, false, __ATOMIC_RELAXED, __ATOMIC_RELAXED));
  return old;
}
#define ATOMIC(name, result) \
  template <typename T> static T name(T* place, T b) { return change(place, [=](T a) { return result; }); }
ATOMIC(atomicAdd, a + b) ATOMIC(atomicMin, min(a, b)) ATOMIC(atomicMax, max(a, b))
ATOMIC(atomicAnd, a & b) ATOMIC(atomicOr, a | b) ATOMIC(atomicXor, a ^ b)
// That of `float` takes subnormals for 0, and gives none.
INLINE float flushed(float x) { return __builtin_fabsf(x) < 0x1p-126f ? x * 0 : x; }
static float atomicAdd(float* place, float b) {
  return change(place, [=](float a) { return flushed(flushed(a) + flushed(b)); });
}
template <typename T> static T atomicCAS(T* place, T expected, T value) {
  return change(place, [=](T old) { return old == expected ? value : old; });
}

struct Exported {
  void (*entry)(const unsigned long long* words);
  const char* parameters;
  unsigned most_threads;
  unsigned *thread_index, *block_index;
  char *shared_begin, *shared_end;
};
)";

}  // namespace stand_in
