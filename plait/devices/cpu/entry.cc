#include "plait/devices/cpu/entry.h"

#include <pthread.h>

#include <algorithm>
#include <atomic>
#include <cmath>
#include <cstring>

#include "plait/core/storage.h"
#include "plait/core/strings.h"

// The gateways, for processors without and with AVX. LLVM could generate them, but would clear the
// upper halves of the vectors after it had restored them.
asm(R"(
  .macro plait_gateway name, move, vector, before_call
  .pushsection .text
  .type \name, @function
\name:
  .cfi_startproc
  .irp register, rdi, rsi, rdx, rcx, r8, r9, r10
  push %\register
  .cfi_adjust_cfa_offset 8
  .endr
  sub $512, %rsp
  .cfi_adjust_cfa_offset 512
  .irp n, 0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15
  \move %\vector\n, 32 * \n(%rsp)
  .endr
  \before_call
  call plait_signal_host
  .irp n, 0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15
  \move 32 * \n(%rsp), %\vector\n
  .endr
  add $512, %rsp
  .cfi_adjust_cfa_offset -512
  .irp register, r10, r9, r8, rcx, rdx, rsi, rdi
  pop %\register
  .cfi_adjust_cfa_offset -8
  .endr
  ret
  .cfi_endproc
  .popsection
  .endm
  plait_gateway plait_sse_gateway, movups, xmm, nop
  plait_gateway plait_avx_gateway, vmovups, ymm, vzeroupper
)");

#pragma GCC visibility push(hidden)
extern "C" {
void plait_sse_gateway();
void plait_avx_gateway();
[[gnu::used]] int32_t plait_signal_host(plait::cpu::Invocation* invocation,
                                        const plait::cpu::Message* message) {
  return plait::cpu::signal_host(invocation, message);
}
}
#pragma GCC visibility pop

namespace plait::cpu {
namespace {

constexpr char kSseGateway[] = "plait_sse_gateway", kAvxGateway[] = "plait_avx_gateway";

template <typename Signature>
LibraryFunction function(const char* name, Signature* address) {
  return {name, reinterpret_cast<const void*>(address)};
}

bool is_set(int64_t& flag) { return std::atomic_ref(flag).load(std::memory_order_relaxed) != 0; }

struct Stack {
  uintptr_t low = 0, high = 0;
};

Stack this_threads_stack() {
  // A process with no limit would let endless recursion take all the memory there is.
  constexpr size_t kMostBytes = size_t{256} << 20;
  pthread_attr_t attributes;
  if (pthread_getattr_np(pthread_self(), &attributes) != 0) return {};
  void* low = nullptr;
  size_t bytes = 0;
  pthread_attr_getstack(&attributes, &low, &bytes);
  pthread_attr_destroy(&attributes);
  const uintptr_t high = reinterpret_cast<uintptr_t>(low) + bytes;
  return {high - std::min(bytes, kMostBytes), high};
}

}  // namespace

bool is_stopped(const Invocation& invocation) {
  return invocation.signals != nullptr && is_set(invocation.signals->stopped);
}

int32_t signal_host(Invocation* invocation, const Message* message) noexcept {
  PlaitSignals* signals = invocation->signals;
  if (signals == nullptr) return 0;
  if (message == nullptr) {
    signals->poll(signals);
  } else if (message->once == 0 || !is_set(signals->warned)) {
    signals->report(signals, message->site, reinterpret_cast<const uint64_t*>(message + 1),
                    message->count);
  }
  return is_set(signals->stopped) ? 1 : 0;
}

const char* gateway_name(const Target& target) {
  return target.has("avx") ? kAvxGateway : kSseGateway;
}

uintptr_t stack_limit() {
  // The host's handlers run on this stack, and may be an interpreter's.
  constexpr uintptr_t kForHost = uintptr_t{256} << 10;
  // All that is counted on where the caller has switched to a stack of its own making.
  constexpr uintptr_t kOfUnknownStack = uintptr_t{32} << 10;
  thread_local const Stack stack = this_threads_stack();
  const auto here = reinterpret_cast<uintptr_t>(__builtin_frame_address(0));
  if (here <= stack.low || here > stack.high) return here - kOfUnknownStack;
  return stack.low + std::min(kForHost, (stack.high - stack.low) / 2);
}

Dim scratch_bytes(const loops::Buffer& buffer) {
  return ceil_div(buffer.elements * buffer.dtype.bytes(), kAlignment) * kAlignment;
}

bool Target::has(std::string_view feature) const {
  return (features + ",").find(cat("+", feature, ",")) != std::string::npos;
}

#define PLAIT_UNARY(name) function<double(double)>(#name, ::name), function(#name "f", ::name##f)
#define PLAIT_BINARY(name) \
  function<double(double, double)>(#name, ::name), function(#name "f", ::name##f)

const std::vector<LibraryFunction>& library_functions() {
  static const auto& functions = *new std::vector<LibraryFunction>{
      PLAIT_UNARY(exp), PLAIT_UNARY(expm1), PLAIT_UNARY(log), PLAIT_UNARY(log1p), PLAIT_UNARY(log2),
      PLAIT_UNARY(log10), PLAIT_UNARY(sin), PLAIT_UNARY(cos), PLAIT_UNARY(tan), PLAIT_UNARY(asin),
      PLAIT_UNARY(acos), PLAIT_UNARY(atan), PLAIT_UNARY(sinh), PLAIT_UNARY(cosh), PLAIT_UNARY(tanh),
      PLAIT_UNARY(asinh), PLAIT_UNARY(acosh), PLAIT_UNARY(atanh), PLAIT_UNARY(erf),
      PLAIT_BINARY(fmod), PLAIT_BINARY(pow), PLAIT_BINARY(atan2),
      // LLVM calls these by itself where the processor has no instruction.
      PLAIT_UNARY(floor), PLAIT_UNARY(ceil), PLAIT_UNARY(trunc), PLAIT_UNARY(roundeven),
      function("memcpy", ::memcpy), function("memset", ::memset),
      function(kSseGateway, plait_sse_gateway), function(kAvxGateway, plait_avx_gateway)};
  return functions;
}

}  // namespace plait::cpu
