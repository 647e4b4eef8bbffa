#include "plait/devices/cuda/pool.h"

#include <algorithm>
#include <bit>
#include <utility>

#include "plait/devices/common/liveness.h"

namespace plait::cuda {
namespace {

constexpr size_t kFinestStep = 512, kCoarsestStep = 32 << 20;
// Spare blocks take at most this share of the device's memory, which other libraries need too.
constexpr size_t kSpareShare = 4;
// Waiting for other libraries is worth that much memory. A small block counts as more than it is,
// so that they do not pile up.
constexpr size_t kWorthAWait = 64 << 20, kLeastReturned = 1 << 20;

// Eight sizes to each doubling, so that sizes which change a little share blocks.
size_t rounded(size_t bytes) {
  const size_t step = std::clamp(std::bit_floor(bytes) / 8, kFinestStep, kCoarsestStep);
  return std::max((bytes + step - 1) / step * step, step);
}

}  // namespace

std::optional<uint64_t> Pool::take(size_t bytes) {
  if (bytes > context_.adapter().bytes) return std::nullopt;
  bytes = rounded(bytes);
  std::optional<uint64_t> address = reuse(bytes);
  if (!address && reclaim(kWorthAWait)) address = reuse(bytes);
  if (!address) address = allocate(bytes);
  if (address) return address;
  reclaim(1);
  trim(0, 0);
  return allocate(bytes);
}

std::optional<uint64_t> Pool::reuse(size_t bytes) {
  const std::lock_guard lock(mutex_);
  const auto found = spare_.lower_bound({bytes, 0});
  if (found == spare_.end() || found->first.first != bytes) return std::nullopt;
  spare_bytes_ -= bytes;
  return spare_.extract(found).key().second;
}

std::optional<uint64_t> Pool::allocate(size_t bytes) {
  const Context::Current current(context_);
  CUdeviceptr address = 0;
  const CUresult result = driver().cuMemAlloc(&address, bytes);
  if (result == CUDA_ERROR_OUT_OF_MEMORY) return std::nullopt;
  context_.check(result, "allocate memory");
  const std::lock_guard lock(mutex_);
  blocks_[address] = {bytes};
  return address;
}

bool Pool::reclaim(size_t least_bytes) noexcept {
  std::unique_lock lock(mutex_);
  if (returned_bytes_ < least_bytes) return false;
  const std::vector<uint64_t> returned = std::exchange(returned_, {});
  const size_t bytes = std::exchange(returned_bytes_, 0);
  lock.unlock();
  const bool is_idle = context_.synchronize();
  lock.lock();
  if (is_idle) {
    for (const uint64_t address : returned) keep(address);
  } else {
    returned_.insert(returned_.end(), returned.begin(), returned.end());
    returned_bytes_ += bytes;
  }
  return is_idle;
}

void Pool::keep(uint64_t address) {
  Block& block = blocks_.at(address);
  block.lent = false;
  spare_.emplace(std::pair(block.bytes, address), ++frees_);
  spare_bytes_ += block.bytes;
}

void Pool::give_back(uint64_t address) noexcept {
  if (!common::driver_is_alive()) return;
  {
    const std::lock_guard lock(mutex_);
    if (const Block& block = blocks_.at(address); block.lent) {
      returned_.push_back(address);
      returned_bytes_ += std::max(block.bytes, kLeastReturned);
    } else {
      keep(address);
    }
  }
  const size_t share = context_.adapter().bytes / kSpareShare;
  reclaim(share);
  // A run's arena and its result may be that large, and are needed again at once.
  trim(share, 2);
}

void Pool::trim(size_t most_bytes, size_t least_blocks) {
  std::unique_lock lock(mutex_);
  while (spare_bytes_ > most_bytes && spare_.size() > least_blocks) {
    const auto oldest =
        std::ranges::min_element(spare_, {}, [](const auto& one) { return one.second; });
    const uint64_t address = oldest->first.second;
    spare_bytes_ -= oldest->first.first;
    spare_.erase(oldest);
    blocks_.erase(address);
    lock.unlock();
    context_.release([&] { driver().cuMemFree(address); });
    lock.lock();
  }
}

void Pool::note_lent(uint64_t address) {
  const std::lock_guard lock(mutex_);
  auto found = blocks_.upper_bound(address);
  if (found == blocks_.begin()) return;
  --found;
  if (address - found->first < found->second.bytes) found->second.lent = true;
}

}  // namespace plait::cuda
