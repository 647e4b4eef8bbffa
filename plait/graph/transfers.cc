#include "plait/graph/transfers.h"

#include <algorithm>
#include <cstring>
#include <memory>
#include <mutex>
#include <utility>
#include <vector>

#include "plait/core/codes.h"
#include "plait/core/device_reservation.h"
#include "plait/core/error.h"
#include "plait/graph/builder.h"
#include "plait/graph/op.h"
#include "plait/graph/reserved.h"

namespace plait {
namespace {

// So many more bytes cost less to move than a launch that would leave them out.
constexpr size_t kSpareBytes = size_t{16} << 10;
constexpr size_t kPageBytes = 4096;
constexpr size_t kBytesAtOnce = size_t{4} << 20;

Tensor tensor_of(TensorData data) {
  if (data.storage == nullptr) data.storage = Storage::borrow(data.origin, 0);
  return Tensor(std::make_shared<const TensorData>(std::move(data)));
}

const DeviceMemory& memory_of(const Tensor& tensor) { return *DeviceMemory::of(tensor.device()); }
size_t bytes_in(const Tensor& tensor) { return tensor.nbytes().value(); }

// Writes only the pages that change, so that zeros take no memory.
void download_sparingly(const DeviceMemory& memory, std::byte* to, const std::byte* from,
                        size_t bytes) {
  const std::shared_ptr<Storage> room = Storage::allocate(std::min(bytes, kBytesAtOnce));
  for (size_t done = 0; done < bytes; done += kBytesAtOnce) {
    const size_t some = std::min(kBytesAtOnce, bytes - done);
    memory.download(room->data(), from + done, some);
    for (size_t page = 0; page < some; page += kPageBytes) {
      const size_t length = std::min(kPageBytes, some - page);
      if (std::memcmp(to + done + page, room->data() + page, length) != 0)
        std::memcpy(to + done + page, room->data() + page, length);
    }
  }
}

void copy_within(const Tensor& from, const Tensor& to) {
  if (!from.is_contiguous() || !to.is_contiguous())
    return Executor::installed().copy_strided(from, to);
  const DeviceMemory& memory = memory_of(to);
  memory.copy(to.address(), from.address(), bytes_in(to));
  memory.wait();
}

void upload(const Tensor& from, const Tensor& to) {
  if (!to.is_contiguous()) {
    const Tensor staged = Tensor::empty(to.type(), to.device());
    upload(from, staged);
    return copy_within(staged, to);
  }
  const DeviceMemory& memory = memory_of(to);
  memory.upload(to.address(), from.contiguous().raw_data(), bytes_in(to));
  memory.wait();
}

void download(const Tensor& from, const Tensor& to) {
  const DeviceMemory& memory = memory_of(from);
  if (from.is_contiguous() && to.is_contiguous()) {
    if (!to.storage()->is_reserved())
      return memory.download(to.raw_data(), from.address(), bytes_in(to));
    return download_sparingly(memory, to.raw_data(), from.address(), bytes_in(to));
  }
  const auto [first, last] = bytes_under(from.held());
  const auto span = static_cast<size_t>(last + 1 - first);
  if (span > bytes_in(from) + kSpareBytes) return download(from.copy(), to);
  TensorData mirror = from.held();
  mirror.storage = Storage::allocate(span);
  mirror.origin = mirror.storage->data() + (mirror.origin - first);
  memory.download(mirror.storage->data(), first, span);
  copy_elements(mirror, to.held());
}

// Both are contiguous, and either reserved or on the host. It commits no more than is in use.
void copy_in_use(const Tensor& from, const Tensor& to) {
  const std::vector<ByteSpan> spans = spans_in_use(from);
  if (DeviceReservation* target = reservation_of(to)) {
    target->memory().clear(target->committed()->data(), target->committed()->bytes());
    target->memory().wait();
    if (!spans.empty()) target->commit(target->extended(spans.back().offset + spans.back().bytes));
  } else if (is_reserved(to)) {
    clear_reserved(*to.storage());
  } else {
    std::memset(to.raw_data(), 0, bytes_in(to));
  }
  for (const auto& [offset, bytes] : spans) {
    const auto part_of = [&](const Tensor& whole) {
      const int64_t start = whole.held().origin + offset - whole.storage()->data();
      return committed(Tensor::from_storage(whole.storage(), {DType::kUInt8, {bytes}}, start));
    };
    if (bytes > 0) copy_across(part_of(from).held(), part_of(to).held());
  }
}

}  // namespace

DeviceReservation* reservation_of(const Tensor& tensor) {
  return is_reserved(tensor) ? DeviceReservation::of(*tensor.storage()) : nullptr;
}

const std::string& device_of(const OpDef& op, std::span<const Tensor> operands) {
  if (const std::string* pin = OnDevice::current()) return *pin;
  const std::string* found = nullptr;
  for (const Tensor& tensor : operands) {
    if (tensor.is_on_host()) continue;
    if (found != nullptr && *found != tensor.device()) {
      fail(ErrorKind::kValue, op.function_name(), ": the operands lie on two devices, ", *found,
           " and ", tensor.device(), "; move one with `to`");
    }
    found = &tensor.device();
  }
  return found != nullptr ? *found : DeviceMemory::host_name();
}

Tensor committed(const Tensor& tensor) {
  DeviceReservation* reservation = DeviceReservation::of(*tensor.storage());
  if (reservation == nullptr) return tensor;
  PLAIT_CHECK(tensor.held().joint == nullptr);
  const auto lock = reservation->lock();
  TensorData data = tensor.held();
  reservation->commit(reservation->extended(bytes_under(data).second + 1 - reservation->data()));
  data.storage = reservation->committed();
  data.origin = data.storage->data() + (data.origin - reservation->data());
  return tensor_of(std::move(data));
}

std::vector<ByteSpan> spans_in_use(const Tensor& whole) {
  if (const DeviceReservation* reservation = reservation_of(whole))
    return {{0, reservation->committed()->bytes()}};
  if (is_reserved(whole)) return written_spans(*whole.storage());
  const std::byte* data = whole.raw_data();
  size_t bytes = bytes_in(whole);
  while (bytes > 0 && data[bytes - 1] == std::byte{0}) --bytes;
  return {{0, bytes}};
}

void copy_across(const TensorData& from_data, const TensorData& to_data) {
  if (to_data.type.shape.numel() == 0) return;
  Tensor from = tensor_of(from_data), to = tensor_of(to_data);
  const auto locks = DeviceReservation::lock_all({from.storage().get(), to.storage().get()});
  if (reservation_of(to) != nullptr)
    return copy_in_use(is_reserved(from) ? from : from.to("cpu").contiguous(), to);
  if (reservation_of(from) != nullptr) {
    if (to.is_on_host() && to.is_contiguous()) return copy_in_use(from, to);
    return copy_elements(from.to("cpu").held(), to.held());
  }
  from = committed(from);
  to = committed(to);
  if (from.is_on_host()) return upload(from, to);
  if (to.is_on_host()) return download(from, to);
  if (from.device() == to.device()) return copy_within(from, to);
  upload(from.to("cpu"), to);
}

void copy_by_list(const TensorData& joined, const TensorData& plain, bool into_joined) {
  // Bytes that are within one allocation, and the elements that lie there.
  struct Extent {
    std::byte *first, *last;
    std::vector<int64_t> pairs{};
  };
  std::vector<std::pair<std::byte*, std::byte*>> spans;
  for (const TensorData* leaf : leaves_of(joined)) spans.push_back(bytes_under(*leaf));
  std::ranges::sort(spans);
  std::vector<Extent> extents;
  for (const auto& [first, last] : spans) {
    if (extents.empty() || first > extents.back().last) extents.push_back({first, last});
    extents.back().last = std::max(extents.back().last, last);
  }

  const DType dtype = joined.type.dtype;
  const auto elements_in = [&](int64_t bytes) {
    return bytes / dtype.word_bytes() * dtype.per_word();
  };
  const int64_t count = joined.type.shape.numel().value();
  for (int64_t i = 0; i < count; ++i) {
    const Cell cell = cell_of(joined, i);
    Extent& extent = *std::ranges::lower_bound(extents, cell.word, {}, &Extent::last);
    const int64_t place = elements_in(cell.word - extent.first) + cell.slot;
    extent.pairs.insert(extent.pairs.end(), {into_joined ? i : place, into_joined ? place : i});
  }

  TensorData flat = plain;
  flat.type.shape = {count};
  const Tensor others = tensor_of(std::move(flat));
  for (const auto& [first, last, pairs] : extents) {
    if (pairs.empty()) continue;
    const int64_t bytes = last + 1 - first;
    const Tensor own = Tensor::from_storage(
        Storage::borrow(first, bytes, nullptr, /*writable=*/true, others.device()),
        {dtype, {elements_in(bytes)}});
    Executor::installed().copy_listed(into_joined ? others : own, into_joined ? own : others,
                                      borrow(pairs.data(), {pairs.size() / 2, 2}));
  }
}

}  // namespace plait
