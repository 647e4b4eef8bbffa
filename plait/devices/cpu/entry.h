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

// Runs the tasks from `begin` up to `end`. `scratch` is the calling worker's own, and `shared` is
// the launch's.
using Entry = void (*)(const PlaitBufferView* buffers, const int64_t* sizes, std::byte* scratch,
                       int64_t* fault, int64_t begin, int64_t end, std::byte* shared);

// Every kernel has this one name, so nothing of a user's reaches a symbol.
inline constexpr char kEntryName[] = "plait_kernel";

// The room that a scratch buffer takes. A worker's lie end to end, in the kernel's order, and so do
// the shared ones.
Dim scratch_bytes(const loops::Buffer& buffer);

struct Target {
  bool has(std::string_view feature) const;

  // In LLVM's names: "znver3", and "+avx2,-avx512f".
  std::string cpu;
  std::string features;
};

struct LibraryFunction {
  std::string name;
  const void* address;
};

// All that generated code may call. Nothing is looked up in the process, whose symbols depend on
// what else the host has loaded.
const std::vector<LibraryFunction>& library_functions();

}  // namespace plait::cpu
