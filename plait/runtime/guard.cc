#include "plait/runtime/guard.h"

#include <algorithm>
#include <utility>

namespace plait {

GuardedLaunch::Copy::Copy(std::byte* original, size_t bytes)
    : original(original), bytes(bytes), storage(Storage::allocate(bytes + 2 * kBand)) {
  std::fill_n(storage->data(), storage->bytes(), kPoison);
}

bool GuardedLaunch::Copy::bands_intact() const {
  const auto untouched = [](const std::byte* band) {
    return std::cmp_equal(std::count(band, band + kBand, kPoison), kBand);
  };
  return untouched(storage->data()) && untouched(data() + bytes);
}

GuardedLaunch::Copy& GuardedLaunch::add(const PlaitBufferView& view, size_t bytes,
                                        bool with_contents) {
  auto copy = std::ranges::find_if(copies_, [&](const Copy& other) {
    return other.original == address_of(view) && other.bytes == bytes;
  });
  if (copy == copies_.end()) {
    copy = copies_.emplace(copies_.end(), address_of(view), bytes);
    copy->position = views_.size();
    if (with_contents) std::copy_n(copy->original, bytes, copy->data());
  }
  views_.push_back({copy->data(), 0, view.version});
  return *copy;
}

void GuardedLaunch::add_input(const PlaitBufferView& view, size_t bytes) { add(view, bytes, true); }

void GuardedLaunch::add_output(const PlaitBufferView& view, size_t bytes, bool overwrites) {
  add(view, bytes, overwrites).written = true;
}

std::optional<std::string> GuardedLaunch::finish() const {
  if (!workspace_.bands_intact()) return "wrote outside its workspace";
  for (const Copy& copy : copies_) {
    if (!copy.bands_intact()) return cat("wrote outside buffer ", copy.position);
    if (!copy.written && !std::equal(copy.data(), copy.data() + copy.bytes, copy.original))
      return cat("wrote to input ", copy.position);
  }
  for (const Copy& copy : copies_) {
    if (copy.written) std::copy_n(copy.data(), copy.bytes, copy.original);
  }
  return std::nullopt;
}

}  // namespace plait
