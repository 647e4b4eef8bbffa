// The copies that a launch's threads have of the outputs that they scatter into.
#pragma once

#include <cstdint>
#include <memory>
#include <span>
#include <vector>

#include "plait/core/storage.h"
#include "plait/devices/plugin.h"
#include "plait/graph/loops/kernel.h"

namespace plait::cpu {

struct CopiedOutput {
  int buffer;
  loops::ScalarOp op;
  DType dtype;
  int64_t elements;
};

class Copies {
 public:
  // Set 0 of the `count` is the outputs themselves.
  Copies(const PlaitLaunch& launch, std::span<const CopiedOutput> outputs, int64_t count);

  // The launch's buffers, with one set in place of the outputs. Its first user fills it, which
  // brings it into that thread's cache.
  const PlaitBufferView* buffers(int64_t set);
  // Combines the sets that were used with the outputs, in order.
  void merge(int threads) const;

 private:
  std::byte* address(int64_t set, const CopiedOutput& output) const;

  std::span<const CopiedOutput> outputs_;
  size_t buffer_count_;
  std::vector<PlaitBufferView> views_;
  std::vector<uint8_t> used_;
  std::shared_ptr<Storage> storage_;
};

}  // namespace plait::cpu
