// An array that stays off the heap while it is short.
#pragma once

#include <array>
#include <cstddef>
#include <span>
#include <vector>

namespace plait {

template <typename T, size_t kFew>
class ShortArray {
 public:
  explicit ShortArray(size_t size) : many_(size > kFew ? size : 0), size_(size) {}

  std::span<T> span() { return {many_.empty() ? few_.data() : many_.data(), size_}; }

 private:
  std::array<T, kFew> few_{};
  std::vector<T> many_;
  size_t size_;
};

}  // namespace plait
