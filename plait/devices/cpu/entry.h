// What the device and its generated code agree on: how a kernel is called, and for which processor.
#pragma once

#include <cstddef>
#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "plait/devices/plugin.h"
#include "plait/graph/loops/kernel.h"

namespace plait::cpu {

struct Target {
  bool has(std::string_view feature) const;

  // In LLVM's names: "znver3", and "+avx2,-avx512f".
  std::string cpu;
  std::string features;
};

// One thread's part in a launch. Every generated function is given it.
struct Invocation {
  const PlaitBufferView* buffers;
  const int64_t* sizes;
  std::byte* scratch;  // The thread's own.
  std::byte* shared;   // The launch's.
  int64_t* fault;
  PlaitSignals* signals;      // May be null.
  uintptr_t stack_limit = 0;  // No call takes the stack below this.
  int64_t budget = 0;         // Of the kernel's functions: see pacing.h.
};

// Runs the tasks from `begin` up to `end`.
using Entry = void (*)(Invocation* invocation, int64_t begin, int64_t end);

// A `kReport` on its way to the host. It is one word, and its operands follow it.
struct alignas(uint64_t) Message {
  int32_t site;
  uint32_t count : 31;
  uint32_t once : 1;
};

bool is_stopped(const Invocation& invocation);
// Hands `message` to the host, or with null, polls it. Gives nonzero if the launch is to stop.
int32_t signal_host(Invocation* invocation, const Message* message) noexcept;
// The library function through which generated code calls that. It keeps every register that LLVM's
// `preserve_all` convention does on this target.
const char* gateway_name(const Target& target);

// For `Invocation::stack_limit` on this thread. It leaves room for what the host does on a signal.
uintptr_t stack_limit();

// Every kernel has this one name, so nothing of a user's reaches a symbol.
inline constexpr char kEntryName[] = "plait_kernel";

// The room that a scratch buffer takes. A worker's lie end to end, in the kernel's order, and so do
// the shared ones.
Dim scratch_bytes(const loops::Buffer& buffer);

struct LibraryFunction {
  std::string name;
  const void* address;
};

// All that generated code may call. Nothing is looked up in the process, whose symbols depend on
// what else the host has loaded.
const std::vector<LibraryFunction>& library_functions();

}  // namespace plait::cpu
