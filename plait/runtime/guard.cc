#include "plait/runtime/guard.h"

#include <algorithm>
#include <utility>

namespace plait {

GuardedLaunch::Copy::Copy(const Memory& memory, std::byte* original, size_t bytes)
    : original(original), bytes(bytes), storage(memory.allocate(bytes + 2 * kBand)) {
  memory.fill(storage->data(), storage->bytes(), kPoison);
}

std::vector<std::byte> GuardedLaunch::contents(const std::byte* data, size_t bytes) const {
  std::vector<std::byte> read(bytes);
  memory_.read(read.data(), data, bytes);
  return read;
}

bool GuardedLaunch::are_bands_intact(const Copy& copy) const {
  const auto untouched = [&](const std::byte* band) {
    return std::cmp_equal(std::ranges::count(contents(band, Copy::kBand), kPoison), Copy::kBand);
  };
  return untouched(copy.storage->data()) && untouched(copy.data() + copy.bytes);
}

GuardedLaunch::Copy& GuardedLaunch::add(const PlaitBufferView& view, size_t bytes,
                                        bool with_contents) {
  auto copy = std::ranges::find_if(copies_, [&](const Copy& other) {
    return other.original == address_of(view) && other.bytes == bytes;
  });
  if (copy == copies_.end()) {
    copy = copies_.emplace(copies_.end(), memory_, address_of(view), bytes);
    copy->position = views_.size();
    if (with_contents) memory_.copy(copy->data(), copy->original, bytes);
  }
  views_.push_back({copy->data(), 0, view.version});
  return *copy;
}

void GuardedLaunch::add_input(const PlaitBufferView& view, size_t bytes) { add(view, bytes, true); }

void GuardedLaunch::add_output(const PlaitBufferView& view, size_t bytes, bool overwrites) {
  add(view, bytes, overwrites).written = true;
}

std::optional<std::string> GuardedLaunch::finish() const {
  if (!are_bands_intact(workspace_)) return "wrote outside its workspace";
  for (const Copy& copy : copies_) {
    if (!are_bands_intact(copy)) return cat("wrote outside buffer ", copy.position);
    if (!copy.written && contents(copy.data(), copy.bytes) != contents(copy.original, copy.bytes))
      return cat("wrote to input ", copy.position);
  }
  for (const Copy& copy : copies_) {
    if (copy.written) memory_.copy(copy.original, copy.data(), copy.bytes);
  }
  memory_.wait();
  return std::nullopt;
}

}  // namespace plait
