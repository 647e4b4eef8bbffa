#include "plait/graph/pools.h"

#include <algorithm>
#include <map>
#include <memory>
#include <ranges>
#include <utility>

#include "plait/core/error.h"
#include "plait/graph/reserved.h"
#include "plait/graph/transfers.h"

namespace plait {
namespace {

// Each step compiles the kernels again, so there are few.
constexpr int64_t kGrowth = 4;

thread_local bool has_grown = false;

int64_t all_rows(const Tensor& pool) { return pool.shape().front().value(); }
TensorType first_rows(const Tensor& pool, int64_t rows) {
  return {pool.dtype(), pool.shape().with(0, rows)};
}
size_t bytes_of(const Tensor& pool, int64_t rows) {
  return first_rows(pool, rows).nbytes().value();
}

using Family = DeviceReservation::Family;

Family weigh(std::span<const Tensor> pools) {
  Family family;
  for (const Tensor& pool : pools) {
    const auto row = static_cast<int64_t>(bytes_of(pool, 1));
    family = {family.row_bytes + row, std::max(family.widest, row)};
  }
  return family;
}

const Family* family_of(const Tensor& pool) {
  const DeviceReservation* reservation = reservation_of(pool);
  return reservation != nullptr ? reservation->family().get() : nullptr;
}

size_t bytes_in_use(const Tensor& pool) {
  if (!pool.is_on_host() && !is_reserved(pool)) return pool.nbytes().value();
  const std::vector<ByteSpan> spans = spans_in_use(pool);
  return spans.empty() ? 0 : spans.back().offset + spans.back().bytes;
}

// At least `rows`. What a device has committed is taken as it is, and the rest goes by steps.
int64_t rows_to_hold(const Tensor& pool, int64_t rows, int64_t most) {
  const size_t used = bytes_in_use(pool);
  const auto is_too_few = [&](int64_t count) { return bytes_of(pool, count) < used; };
  if (!is_too_few(rows)) return rows;
  if (reservation_of(pool) != nullptr)
    return *std::ranges::partition_point(std::views::iota(rows, all_rows(pool) + 1), is_too_few);
  while (is_too_few(rows)) rows = rows < most ? std::min(rows * kGrowth, most) : all_rows(pool);
  return rows;
}

// All or none, since one pool that had grown would oblige the others to.
void commit(std::span<const Tensor> pools, int64_t rows) {
  std::vector<std::pair<DeviceReservation*, std::shared_ptr<Storage>>> longer;
  for (const Tensor& pool : pools) {
    if (DeviceReservation* reservation = reservation_of(pool))
      longer.emplace_back(reservation, reservation->extended(bytes_of(pool, rows)));
  }
  for (auto& [reservation, storage] : longer) reservation->commit(std::move(storage));
}

Tensor alias_of(const Tensor& pool, int64_t rows) {
  return committed(Tensor::from_storage(pool.storage(), first_rows(pool, rows),
                                        pool.held().origin - pool.storage()->data()));
}

}  // namespace

void note_level(std::span<const Tensor> pools) {
  const auto family = std::make_shared<const Family>(weigh(pools));
  for (const Tensor& pool : pools) {
    if (DeviceReservation* reservation = reservation_of(pool)) {
      const auto lock = reservation->lock();
      reservation->join(family);
    }
  }
}

PoolRows::PoolRows(std::vector<Tensor> pools, const DeviceMemory& memory, bool is_written)
    : pools_(std::move(pools)) {
  std::vector<Storage*> storages;
  for (const Tensor& pool : pools_) storages.push_back(pool.storage().get());
  locks_ = DeviceReservation::lock_all(std::move(storages));

  std::map<std::pair<int64_t, const Family*>, size_t> positions;
  for (const Tensor& pool : pools_) {
    const bool is_known = std::ranges::all_of(pools_, [&](const Tensor& other) {
      return all_rows(other) != all_rows(pool) || family_of(other) != nullptr;
    });
    const Family* family = is_known ? family_of(pool) : nullptr;
    const auto [entry, added] = positions.try_emplace({all_rows(pool), family}, levels_.size());
    if (added) levels_.emplace_back();
    levels_[entry->second].pools.push_back(pool);
    level_of_.push_back(entry->second);
  }
  for (const auto& [key, position] : positions) {
    const auto& [all, known] = key;
    Level& level = levels_[position];
    const Family family = known != nullptr ? *known : weigh(level.pools);
    level.most = std::min(all, memory.most_bytes() / family.widest);
    level.rows = std::min(std::max<int64_t>(kFirstPoolBytes / family.row_bytes, 2), level.most);
    for (const Tensor& pool : level.pools) level.rows = rows_to_hold(pool, level.rows, level.most);
    commit(level.pools, level.rows);
    if (is_written) grow_if_crowded(level);
  }
}

// A level's list of owners is a vector with no gaps. No other pool can show it fuller than it is.
bool PoolRows::grow_if_crowded(Level& level) {
  const auto is_half_full = [&](const Tensor& pool) {
    return pool.rank() == 1 && pool.at(level.rows / 2).as<bool>();
  };
  if (level.rows >= level.most || std::ranges::none_of(level.pools, is_half_full)) return false;
  const int64_t rows = std::min(level.rows * kGrowth, level.most);
  try {
    commit(level.pools, rows);
  } catch (const Error& error) {
    // The rows that are left may be enough.
    if (error.kind() == ErrorKind::kMemory) return false;
    throw;
  }
  level.rows = rows;
  return true;
}

Tensor PoolRows::operator[](size_t pool) const {
  return alias_of(pools_[pool], levels_[level_of_[pool]].rows);
}

void PoolRows::note_exhaustion() {
  for (Level& level : levels_) has_grown = grow_if_crowded(level) || has_grown;
}

void repeat_while_pools_grow(const std::function<void()>& run) {
  while (true) {
    has_grown = false;
    try {
      return run();
    } catch (const Error& error) {
      if (error.kind() != ErrorKind::kMemory || !has_grown) throw;
    }
  }
}

}  // namespace plait
