#include "plait/devices/cpu/onednn_weights.h"

#include <algorithm>

namespace plait::cpu::onednn {
namespace {

// Nothing says when a variable is gone, so only the latest copies are kept.
constexpr size_t kMostVariableCopies = 4;

PackedWeights pack(const Format& from, const std::byte* data, const Format& to, int threads) {
  PackedWeights packed{to, Storage::allocate(to.get_size())};
  reorder(from, data, to, packed.storage->data(), threads);
  return packed;
}

}  // namespace

ConstantWeights::ConstantWeights(const Format& plain, const std::byte* data, const Format& packed,
                                 int threads)
    : copies_{pack(plain, data, packed, threads)} {}

const std::byte* ConstantWeights::in(const Format& format, int threads) {
  const std::lock_guard lock(mutex_);
  for (const PackedWeights& copy : copies_) {
    if (copy.format == format) return copy.storage->data();
  }
  const PackedWeights& first = copies_.front();
  copies_.push_back(pack(first.format, first.storage->data(), format, threads));
  return copies_.back().storage->data();
}

std::shared_ptr<Storage> VariableWeights::in(const Format& format, const Format& plain,
                                             const std::byte* data, uint64_t version, int threads) {
  const std::lock_guard lock(mutex_);
  std::erase_if(copies_,
                [&](const Copy& copy) { return copy.data == data && copy.version != version; });
  const auto found = std::ranges::find_if(copies_, [&](const Copy& copy) {
    return copy.data == data && copy.plain == plain && copy.packed.format == format;
  });
  if (found != copies_.end()) {
    std::rotate(found, found + 1, copies_.end());
  } else {
    if (copies_.size() == kMostVariableCopies) copies_.erase(copies_.begin());
    copies_.push_back({data, version, plain, pack(plain, data, format, threads)});
  }
  return copies_.back().packed.storage;
}

}  // namespace plait::cpu::onednn
