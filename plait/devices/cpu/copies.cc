#include "plait/devices/cpu/copies.h"

#include <algorithm>
#include <cmath>
#include <cstring>
#include <type_traits>

#include "plait/core/thread_pool.h"
#include "plait/devices/device.h"

namespace plait::cpu {
namespace {

using loops::ScalarOp;

// A thread merges this many elements at a time.
constexpr int64_t kPiece = 8192;

size_t room_for(const CopiedOutput& output) {
  return (output.elements * output.dtype.bytes() + kAlignment - 1) / kAlignment * kAlignment;
}

// Calls `function` with a value of the C++ type.
template <typename Function>
void with_type(DType dtype, const Function& function) {
  const auto try_each = [&](auto... values) {
    ((dtype == DType::of<decltype(values)>() ? function(values) : void()), ...);
  };
  try_each(float{}, double{}, int8_t{}, int16_t{}, int32_t{}, int64_t{}, uint8_t{}, uint16_t{},
           uint32_t{}, uint64_t{});
}

// An element that no turn updated is not written: it may be a gap in a view, and someone else's.
// Runs of a fixed length become vectors. A lambda would lose the `__restrict` that this needs.
template <typename T, typename Function>
[[gnu::noinline]] void update_each(T* __restrict into, const T* __restrict from, int64_t count,
                                   T identity, Function function) {
  constexpr int kRun = 16;
  for (int64_t i = 0; i < count; i += kRun) {
    if (i + kRun <= count) {
      int updated = 0;
      for (int j = 0; j < kRun; ++j) updated += from[i + j] != identity ? 1 : 0;
      if (updated == 0) continue;
      if (updated == kRun) {
        for (int j = 0; j < kRun; ++j)
          into[i + j] = static_cast<T>(function(into[i + j], from[i + j]));
        continue;
      }
    }
    for (int64_t j = i; j < std::min(i + kRun, count); ++j) {
      if (from[j] != identity) into[j] = static_cast<T>(function(into[j], from[j]));
    }
  }
}

template <typename T>
T identity_for(ScalarOp op) {
  T identity{};
  loops::identity_of(op, DType::of<T>()).store(DType::of<T>(), &identity);
  return identity;
}

template <typename T>
void combine(ScalarOp op, T* into, const T* from, int64_t count) {
  const auto each = [&](auto function) {
    update_each(into, from, count, identity_for<T>(op), function);
  };
  if (op == ScalarOp::kMax) return each([](T a, T b) { return a > b || std::isnan(a) ? a : b; });
  if (op == ScalarOp::kMin) return each([](T a, T b) { return a < b || std::isnan(a) ? a : b; });
  // Integers wrap.
  using Wide = std::conditional_t<std::is_integral_v<T>, uint64_t, T>;
  if (op == ScalarOp::kAdd) return each([](Wide a, Wide b) { return a + b; });
  if (op == ScalarOp::kMul) return each([](Wide a, Wide b) { return a * b; });
  if constexpr (std::is_integral_v<T>) {
    if (op == ScalarOp::kAnd) return each([](T a, T b) { return a & b; });
    if (op == ScalarOp::kOr) return each([](T a, T b) { return a | b; });
    each([](T a, T b) { return a ^ b; });
  }
}

void fill_with_identity(const CopiedOutput& output, std::byte* data) {
  with_type(output.dtype, [&]<typename T>(T) {
    const T identity = identity_for<T>(output.op);
    if (identity == 0) {
      std::memset(data, 0, room_for(output));
    } else {
      std::fill_n(reinterpret_cast<T*>(data), output.elements, identity);
    }
  });
}

}  // namespace

Copies::Copies(const PlaitLaunch& launch, std::span<const CopiedOutput> outputs, int64_t count)
    : outputs_(outputs), buffer_count_(launch.buffer_count), used_(count) {
  size_t bytes = 0;
  for (const CopiedOutput& output : outputs) bytes += room_for(output);
  storage_ = Storage::allocate(bytes * (count - 1));
  std::byte* next = storage_->data();
  views_.reserve(count * buffer_count_);
  for (int64_t set = 0; set < count; ++set) {
    views_.insert(views_.end(), launch.buffers, launch.buffers + buffer_count_);
    if (set == 0) continue;
    for (const CopiedOutput& output : outputs) {
      views_[set * buffer_count_ + output.buffer] = {.buffer = next};
      next += room_for(output);
    }
  }
}

std::byte* Copies::address(int64_t set, const CopiedOutput& output) const {
  return address_of(views_[set * buffer_count_ + output.buffer]);
}

const PlaitBufferView* Copies::buffers(int64_t set) {
  if (set > 0 && used_[set] == 0) {
    used_[set] = 1;
    for (const CopiedOutput& output : outputs_) fill_with_identity(output, address(set, output));
  }
  return &views_[set * buffer_count_];
}

void Copies::merge(int threads) const {
  int64_t longest = 0;
  for (const CopiedOutput& output : outputs_) longest = std::max(longest, output.elements);
  // Each piece takes the same fraction of every output, as a later loop's threads will.
  const int64_t pieces = longest / kPiece + 1;
  parallel_for(threads, pieces, [&](int64_t piece, int /*worker*/) {
    for (const CopiedOutput& output : outputs_) {
      const int64_t length = output.elements / pieces + 1;
      const int64_t begin = std::min(piece * length, output.elements);
      const int64_t count = std::min(length, output.elements - begin);
      with_type(output.dtype, [&]<typename T>(T) {
        const auto start = [&](int64_t set) {
          return reinterpret_cast<T*>(address(set, output)) + begin;
        };
        for (int64_t set = 1; set < std::ssize(used_); ++set) {
          if (used_[set] != 0) combine(output.op, start(0), start(set), count);
        }
      });
    }
  });
}

}  // namespace plait::cpu
