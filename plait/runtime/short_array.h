// An array that stays off the heap while it is short.
#pragma once

#include <array>
#include <cstddef>
#include <memory>
#include <span>
#include <vector>

namespace plait {

// Only as many elements as it has are made, since clearing all its room would show in a small run.
template <typename T, size_t kFew>
class ShortArray {
 public:
  // NOLINTNEXTLINE(*-member-init)
  explicit ShortArray(size_t size) : many_(size > kFew ? size : 0), size_(size) {
    if (many_.empty()) std::uninitialized_value_construct_n(few(), size);
  }
  ShortArray(const ShortArray&) = delete;
  ShortArray& operator=(const ShortArray&) = delete;
  ~ShortArray() {
    if (many_.empty()) std::destroy_n(few(), size_);
  }

  std::span<T> span() { return {many_.empty() ? few() : many_.data(), size_}; }

 private:
  T* few() { return reinterpret_cast<T*>(room_.data()); }

  alignas(T) std::array<std::byte, kFew * sizeof(T)> room_;
  std::vector<T> many_;
  size_t size_;
};

}  // namespace plait
