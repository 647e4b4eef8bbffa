// Weights in the layouts that oneDNN's primitives want, kept for as long as they stay valid.
// Both classes are thread-safe.
#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <mutex>
#include <vector>

#include "plait/core/storage.h"
#include "plait/devices/cpu/onednn_primitive.h"

namespace plait::cpu::onednn {

struct PackedWeights {
  Format format;
  std::shared_ptr<Storage> storage;
};

// A constant, which is held only in packed form.
class ConstantWeights {
 public:
  ConstantWeights(const Format& plain, const std::byte* data, const Format& packed, int threads);

  // Valid for as long as this object. For a few convolutions oneDNN's layout depends on the size
  // of the image; a further one is then made from the first.
  const std::byte* in(const Format& format, int threads);

 private:
  std::mutex mutex_;
  std::vector<PackedWeights> copies_;
};

// Variables, each of which is packed again when its version changes. There are several when forks
// of a session share the kernel.
class VariableWeights {
 public:
  std::shared_ptr<Storage> in(const Format& format, const Format& plain, const std::byte* data,
                              uint64_t version, int threads);

 private:
  struct Copy {
    const std::byte* data;
    uint64_t version;
    Format plain;
    PackedWeights packed;
  };

  std::mutex mutex_;
  std::vector<Copy> copies_;  // The one used longest ago comes first.
};

}  // namespace plait::cpu::onednn
