#include "plait/devices/vulkan/stream.h"

#include <algorithm>
#include <array>
#include <bit>
#include <cstring>
#include <optional>
#include <utility>

#include "plait/core/error.h"
#include "plait/devices/host.h"

namespace plait::vulkan {
namespace {

using std::chrono::microseconds;
using std::chrono::milliseconds;
using Clock = std::chrono::steady_clock;

constexpr size_t kMostInBatch = 1024, kMostFlights = 4;
// A watchdog times a whole submission, and the device should not idle while the host queues more.
constexpr uint64_t kMostBytesInBatch = 1 << 30;
// Staging goes in pieces, so that the host copies one while the device copies another.
constexpr uint64_t kPieceBytes = 4 << 20, kMostStagedBytes = 64 << 20;
// Pending work holds memory that its owner has freed. After this much, the stream catches up.
constexpr uint64_t kMostAllocatedBytes = 512 << 20;
// Up to this, the host copies or fills mapped memory sooner than it could submit the work.
constexpr uint64_t kMostBytesByHost = 256 << 10;

}  // namespace

Resources::Resources(Adapter adapter)
    : context(std::move(adapter)),
      tensors(context, Heap::Use::kTensors),
      exchange(context, Heap::Use::kExchange),
      uniforms(context, Heap::Use::kUniforms),
      pipelines(context),
      nothing(exchange.allocate(0)),
      streams([this] {
        require_live_driver();
        return std::make_unique<Stream>(*this);
      }) {}

Resources::~Resources() = default;

Stream& Resources::stream() {
  context.require_working();
  return own_stream();
}

Stream& Resources::own_stream() { return static_cast<Stream&>(streams.own()); }

Stream::Stream(Resources& resources)
    : resources_(resources),
      context_(resources.context),
      recordings_(context_, resources.uniforms),
      messages_(
          [this](size_t bytes) {
            return message_places_.emplace_back(resources_.exchange.allocate(bytes)).mapped();
          },
          context_.limits().binding_alignment) {}

Place Stream::place_of_message(const std::byte* mapped) const {
  const Place& whole = *std::ranges::find_if(message_places_, [&](const Place& place) {
    return place.mapped() <= mapped && mapped < place.mapped() + place.room();
  });
  return whole + (mapped - whole.mapped());
}

void Stream::leave() noexcept {
  messages_.forget();
  catch_errors([&] { synchronize(); });
}

Place Stream::allocate(uint64_t bytes) {
  if (allocated_bytes_ > kMostAllocatedBytes) finish();
  Place place = take(resources_.tensors, bytes);
  if (!is_idle()) allocated_bytes_ += bytes;
  return place;
}

Place Stream::take(Heap& heap, uint64_t bytes) {
  try {
    return heap.allocate(bytes);
  } catch (const Error& error) {
    if (error.kind() != ErrorKind::kMemory || bytes > heap.most_bytes()) throw;
  }
  finish();
  release_unused();
  return heap.allocate(bytes);
}

void Stream::start_launch() {
  if (!messages_.can_take_launch()) finish();
}

void Stream::dispatch(const std::shared_ptr<Pipeline>& pipeline, uint32_t groups,
                      std::span<const Range> ranges, std::span<const uint64_t> words, int threads) {
  make_room();
  if (!pipeline->is_built()) {
    unbuilt_.push_back(pipeline);
    threads_ = threads;
  }
  batch_.dispatch(pipeline, groups, ranges, words, context_.limits().uniform_alignment);
}

void Stream::upload(const Place& to, const std::byte* from, uint64_t bytes) {
  if (resources_.tensors.is_mapped() && !is_busy_with({to, bytes, true})) {
    std::memcpy(to.mapped(), from, bytes);
    return;
  }
  for (uint64_t done = 0; done < bytes; done += kPieceBytes) {
    const uint64_t size = std::min(kPieceBytes, bytes - done);
    make_room();
    if (staged_bytes_ >= kMostStagedBytes) finish();
    const Place piece = take(resources_.exchange, size);
    staged_bytes_ += size;
    std::memcpy(piece.mapped(), from + done, size);
    batch_.copy(to + done, piece, size);
    if (done + size < bytes) flush();
  }
}

void Stream::download(std::byte* to, const Place& from, uint64_t bytes) {
  const Access access(from, bytes, false);
  if (resources_.tensors.is_cached()) {
    if (batch_.conflicts_with(access)) submit(batch_);
    const auto last = std::find_if(flights_.rbegin(), flights_.rend(), [&](const Flight& flight) {
      return flight.batch.conflicts_with(access);
    });
    if (last != flights_.rend()) wait(last->ticket);
    // Nothing that talks to the host is left running.
    if (messages_.has_listeners()) wait_for_flights();
    std::memcpy(to, from.mapped(), bytes);
    return;
  }
  const auto fetch = [&](uint64_t done) {
    const uint64_t size = std::min(kPieceBytes, bytes - done);
    Place piece = take(resources_.exchange, size);
    // It goes ahead of the queued commands, unless it needs them.
    Batch alone;
    Batch& batch = batch_.conflicts_with(access) ? batch_ : alone;
    batch.copy(piece, from + done, size);
    return std::pair(std::move(piece), submit(batch));
  };
  auto next = fetch(0);
  for (uint64_t done = 0; done < bytes; done += kPieceBytes) {
    const auto [piece, ticket] = next;
    if (done + kPieceBytes < bytes) next = fetch(done + kPieceBytes);
    wait(ticket);
    std::memcpy(to + done, piece.mapped(), std::min(kPieceBytes, bytes - done));
  }
}

void Stream::copy(const Place& to, const Place& from, uint64_t bytes) {
  const Access target(to, bytes, true), source(from, bytes, false);
  if (target.address == source.address) return;
  if (resources_.tensors.is_cached() && bytes <= kMostBytesByHost && !is_busy_with(target) &&
      !is_busy_with(source)) {
    std::memmove(to.mapped(), from.mapped(), bytes);
    return;
  }
  make_room();
  if (!target.conflicts_with(source)) return batch_.copy(to, from, bytes);
  const Place between = allocate(bytes);
  batch_.copy(between, from, bytes);
  batch_.copy(to, between, bytes);
}

void Stream::fill(const Place& to, uint64_t bytes, std::byte value) {
  if (resources_.tensors.is_mapped() && bytes <= kMostBytesByHost &&
      !is_busy_with({to, bytes, true})) {
    std::memset(to.mapped(), std::to_integer<int>(value), bytes);
    return;
  }
  // Vulkan fills whole words alone.
  const std::array<std::byte, 4> word = {value, value, value, value};
  const uint64_t head = std::min(bytes, -to.offset % word.size());
  const uint64_t tail = (bytes - head) % word.size(), middle = bytes - head - tail;
  if (head > 0) upload(to, word.data(), head);
  if (tail > 0) upload(to + head + middle, word.data(), tail);
  make_room();
  if (middle > 0) batch_.fill(to + head, middle, std::bit_cast<uint32_t>(word));
}

void Stream::flush() {
  // A kernel that reports may wait for the host, so it starts only when the host attends to it.
  if (batch_.size() > 0 && !messages_.has_listeners()) send();
}

void Stream::synchronize() {
  try {
    context_.require_working();
    finish();
  } catch (...) {
    messages_.forget();
    batch_ = {};
    // A lost device touches nothing more.
    if (context_.is_lost()) flights_.clear();
    throw;
  }
  check_validation();
  if (messages_.take_cut_loop()) {
    fail(ErrorKind::kDevice,
         "the driver ended a loop early: this release of llvmpipe gives a thread 65,535 turns in "
         "all, and a later one has no such limit");
  }
}

bool Stream::is_busy_with(const Access& access) const {
  return batch_.conflicts_with(access) || std::ranges::any_of(flights_, [&](const Flight& flight) {
           return flight.batch.conflicts_with(access);
         });
}

void Stream::make_room() {
  if (batch_.size() >= kMostInBatch || batch_.bytes() >= kMostBytesInBatch) send();
}

void Stream::send() {
  submit(batch_);
  if (messages_.has_listeners()) return wait_for_flights();
  if (flights_.size() > kMostFlights) wait(flights_.front().ticket);
}

Ticket Stream::submit(Batch& batch) {
  // If this fails, the commands are dropped. They would fail again, and stop all later work.
  Flight flight = {std::exchange(batch, {}), 0};
  if (&batch == &batch_) common::build_all(std::exchange(unbuilt_, {}), threads_);
  try {
    flight.ticket = recordings_.submit(flight.batch, completed_);
  } catch (const Error& error) {
    if (error.kind() != ErrorKind::kMemory) throw;
    release_unused();
    flight.ticket = recordings_.submit(flight.batch, completed_);
  }
  return flights_.emplace_back(std::move(flight)).ticket;
}

void Stream::release_unused() {
  recordings_.keep(0, completed_);
  for (Heap* heap : {&resources_.tensors, &resources_.exchange, &resources_.uniforms})
    heap->release_unused();
}

void Stream::wait(Ticket ticket) {
  std::optional<Clock::time_point> deadline;
  for (microseconds slice = milliseconds(1); ticket > completed_;) {
    if (context_.wait(ticket, slice)) break;
    // Another thread may have given up on work that lies ahead of this.
    context_.require_working();
    slice =
        messages_.deliver() ? microseconds(0) : milliseconds(messages_.has_listeners() ? 1 : 50);
    if (!messages_.poll()) continue;
    if (!deadline) deadline = Clock::now() + common::Messages::kGrace;
    if (Clock::now() < *deadline) continue;
    context_.abandon(ticket);
    fail(ErrorKind::kDevice, "a kernel did not end when it was told to stop");
  }
  completed_ = std::max(completed_, ticket);
  while (!flights_.empty() && flights_.front().ticket <= completed_) flights_.pop_front();
}

void Stream::wait_for_flights() {
  while (!flights_.empty()) wait(flights_.back().ticket);
}

void Stream::finish() {
  if (batch_.size() > 0) submit(batch_);
  wait_for_flights();
  messages_.settle();
  staged_bytes_ = allocated_bytes_ = 0;
}

}  // namespace plait::vulkan
