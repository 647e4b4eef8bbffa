// Catches a kernel that writes where it should not, by giving it copies of its buffers, each
// between two bands of poison.
#pragma once

#include <cstddef>
#include <deque>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "plait/core/storage.h"
#include "plait/devices/device.h"
#include "plait/runtime/memory.h"

namespace plait {

inline constexpr auto kPoison = std::byte{0xFF};  // NaN in every float dtype.

class GuardedLaunch {
 public:
  GuardedLaunch(const Memory& memory, size_t workspace_bytes)
      : memory_(memory), workspace_(memory, nullptr, workspace_bytes) {}

  // In the launch's order. Those that are the same memory share one copy. An output starts as
  // poison, unless it `overwrites`.
  void add_input(const PlaitBufferView& view, size_t bytes);
  void add_output(const PlaitBufferView& view, size_t bytes, bool overwrites);

  const std::vector<PlaitBufferView>& views() const { return views_; }
  std::byte* workspace() const { return workspace_.data(); }

  // After the launch: says what the kernel did wrong, or else stores its outputs.
  std::optional<std::string> finish() const;

 private:
  struct Copy {
    static constexpr size_t kBand = 4 * kAlignment;

    Copy(const Memory& memory, std::byte* original, size_t bytes);
    std::byte* data() const { return storage->data() + kBand; }

    std::byte* original;
    size_t bytes;
    std::shared_ptr<Storage> storage;
    size_t position = 0;  // Of the first buffer that it stands for.
    bool written = false;
  };

  Copy& add(const PlaitBufferView& view, size_t bytes, bool with_contents);
  std::vector<std::byte> contents(const std::byte* data, size_t bytes) const;
  bool are_bands_intact(const Copy& copy) const;

  const Memory& memory_;
  Copy workspace_;
  std::deque<Copy> copies_;
  std::vector<PlaitBufferView> views_;
};

}  // namespace plait
