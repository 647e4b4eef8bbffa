#include "plait/devices/cuda/stream.h"

#include <algorithm>
#include <chrono>
#include <cstring>
#include <optional>
#include <thread>
#include <utility>

#include "plait/codegen/gpu/mailbox.h"
#include "plait/core/error.h"
#include "plait/devices/common/liveness.h"
#include "plait/devices/cuda/source.h"
#include "plait/devices/host.h"

namespace plait::cuda {
namespace {

using Clock = std::chrono::steady_clock;
using std::chrono::microseconds;

// The device should not idle while the host gathers more, and the driver queues about as many.
constexpr size_t kMostInBatch = 1024;
constexpr size_t kPieceBytes = 4 << 20, kCopyAlignment = 256;
// Of the first GPUs that multiply 16 by 8 by 16, and have `bfloat16`.
constexpr int kAmpere = 80;

// Its words are the target, the source and the bytes.
class Copy final : public Work {
 public:
  explicit Copy(Context& context) : context_(context) {}
  void issue(CUstream stream, std::span<const uint64_t> words) const override {
    context_.check(driver().cuMemcpyDtoDAsync(words[0], words[1], words[2], stream), "copy");
  }

 private:
  Context& context_;
};

// Its words are the target, the value and the bytes.
class Fill final : public Work {
 public:
  explicit Fill(Context& context) : context_(context) {}
  void issue(CUstream stream, std::span<const uint64_t> words) const override {
    context_.check(driver().cuMemsetD8Async(words[0], words[1], words[2], stream), "fill memory");
  }

 private:
  Context& context_;
};

Gpu gpu_of(const Adapter& adapter) {
  // More shared memory than this would have to be asked for at each launch.
  Gpu gpu{.most_threads = 1024,
          .group_bytes = 48 << 10,
          .subgroup_threads = kWarpThreads,
          .busy_threads = int64_t{adapter.multiprocessors} * adapter.threads_in_multiprocessor / 2};
  if (adapter.architecture >= kAmpere) {
    gpu.matrix = {16, 16, 16};
    gpu.matrix_bfloat16 = true;
  }
  return gpu;
}

}  // namespace

Resources::Resources(const Adapter& adapter, bool replays)
    : context(adapter),
      gpu(gpu_of(adapter)),
      features{.storage8 = true,
               .storage16 = true,
               .float64 = true,
               .atomics64 = true,
               .float_atomics = true,
               .double_atomics = true,
               .subgroups = true,
               .exact_division = true,
               .subnormals = true,
               .half_casts = adapter.architecture >= kAmpere,
               .usual_maths = true},
      replays(replays),
      compiler(adapter.architecture),
      pool(context),
      exchange(context),
      copy(std::make_shared<Copy>(context)),
      fill(std::make_shared<Fill>(context)),
      streams([this] { return std::make_unique<Stream>(*this); }) {}

Stream& Resources::stream() {
  context.require_working();
  return static_cast<Stream&>(streams.own());
}

Stream* Resources::find_stream() const { return static_cast<Stream*>(streams.find()); }

Allocation::Allocation(Resources& resources, size_t bytes) : resources_(resources) {
  Stream& stream = resources.stream();
  stream.finish_speakers();
  std::optional<uint64_t> address = resources.pool.take(bytes);
  if (!address && bytes <= resources.context.adapter().bytes) {
    stream.wait();
    resources.context.release([&] { stream.replays_.clear(); });
    address = resources.pool.take(bytes);
  }
  if (!address) {
    fail(ErrorKind::kMemory, "the GPU has no room for ", format_bytes(static_cast<int64_t>(bytes)),
         " more, of its ", format_bytes(static_cast<int64_t>(resources.context.adapter().bytes)));
  }
  address_ = *address;
}

Allocation::~Allocation() {
  if (!common::driver_is_alive()) return;
  if (Stream* stream = resources_.find_stream(); stream != nullptr && !stream->is_idle()) {
    stream->freed_.push_back(address_);
  } else {
    resources_.pool.give_back(address_);
  }
}

Stream::Stream(Resources& resources)
    : resources_(resources),
      context_(resources.context),
      handle_(context_.make_stream()),
      replays_(context_, handle_),
      messages_([this](size_t bytes) { return context_.allocate_pinned(bytes); },
                alignof(codegen::gpu::FaultWords)) {}

void Stream::leave() noexcept {
  messages_.forget();
  catch_errors([&] { synchronize(); });
}

void Stream::start_launch() {
  if (messages_.can_take_launch()) return;
  wait();
  messages_.settle();
}

void Stream::add(std::shared_ptr<const Work> work, std::span<const uint64_t> words,
                 size_t first_address, size_t end_address) {
  batch_.add(std::move(work), words, first_address, end_address);
  if (batch_.size() >= kMostInBatch) send();
}

void Stream::will_need(const std::shared_ptr<Module>& module, int threads) {
  if (module->is_built()) return;
  unbuilt_.push_back(module);
  threads_ = threads;
}

void Stream::copy(uint64_t to, uint64_t from, size_t bytes) {
  if (to == from) return;
  if (to + bytes <= from || from + bytes <= to)
    return add(resources_.copy, std::array<uint64_t, 3>{to, from, bytes}, 0, 2);
  const Allocation between(resources_, bytes);
  copy(between.address(), from, bytes);
  copy(to, between.address(), bytes);
}

void Stream::fill(uint64_t to, size_t bytes, std::byte value) {
  add(resources_.fill, std::array<uint64_t, 3>{to, std::to_integer<uint64_t>(value), bytes}, 0, 1);
}

Stream::Piece& Stream::made(Piece& piece) {
  if (piece.done == nullptr) piece.done = context_.make_event();
  if (piece.memory == nullptr) piece.memory = context_.allocate_pinned(kPieceBytes);
  return piece;
}

Stream::Piece& Stream::piece_for(size_t bytes) {
  if (Piece& full = pieces_[present_]; full.used + bytes > kPieceBytes) {
    context_.check(driver().cuEventRecord(full.done, handle_), "copy to the GPU");
    full.is_closed = true;
    present_ = 1 - present_;
  }
  Piece& piece = made(pieces_[present_]);
  if (std::exchange(piece.is_closed, false)) {
    context_.check(driver().cuEventSynchronize(piece.done), "copy to the GPU");
    piece.used = 0;
  }
  return piece;
}

void Stream::upload(uint64_t to, const std::byte* from, size_t bytes) {
  send();
  const Context::Current current(context_);
  start_call();
  for (size_t done = 0; done < bytes; done += kPieceBytes) {
    const size_t size = std::min(kPieceBytes, bytes - done);
    Piece& piece = piece_for(size);
    std::byte* staged = piece.memory + piece.used;
    piece.used += (size + kCopyAlignment - 1) / kCopyAlignment * kCopyAlignment;
    std::memcpy(staged, from + done, size);
    context_.check(driver().cuMemcpyHtoDAsync(to + done, staged, size, handle_), "copy to the GPU");
  }
}

// Pending uploads have read their pieces by the time that these copies write them.
void Stream::download(std::byte* to, uint64_t from, size_t bytes) {
  send();
  const Context::Current current(context_);
  start_call();
  const auto piece_at = [&](size_t done) -> Piece& {
    return made(pieces_[done / kPieceBytes % 2]);
  };
  const auto size_at = [&](size_t done) { return std::min(kPieceBytes, bytes - done); };
  const auto fetch = [&](size_t done) {
    context_.check(
        driver().cuMemcpyDtoHAsync(piece_at(done).memory, from + done, size_at(done), handle_),
        "copy from the GPU");
  };
  fetch(0);
  size_t done = 0;
  for (; done + kPieceBytes < bytes; done += kPieceBytes) {
    const Piece& piece = piece_at(done);
    context_.check(driver().cuEventRecord(piece.done, handle_), "copy from the GPU");
    fetch(done + kPieceBytes);
    context_.check(driver().cuEventSynchronize(piece.done), "copy from the GPU");
    std::memcpy(to + done, piece.memory, kPieceBytes);
  }
  context_.check(driver().cuStreamSynchronize(handle_), "copy from the GPU");
  std::memcpy(to + done, piece_at(done).memory, size_at(done));
  note_idle();
}

void Stream::start_call() {
  is_running_ = true;
  resources_.exchange.catch_up(handle_, received_);
}

void Stream::finish_speakers() {
  if (is_running_ && messages_.has_listeners()) attend();
}

void Stream::issue() {
  if (!unbuilt_.empty()) finish_speakers();
  if (batch_.size() == 0) return;
  // If this fails, the commands are dropped. They would fail again, and stop all later work.
  Batch batch = std::exchange(batch_, {});
  common::build_all(std::exchange(unbuilt_, {}), threads_);
  const Context::Current current(context_);
  start_call();
  if (!resources_.replays) return batch.issue(handle_, 0, batch.size());
  replays_.issue(std::move(batch));
}

void Stream::send() { messages_.has_listeners() ? wait() : issue(); }

void Stream::flush() {
  if (!messages_.has_listeners()) issue();
}

void Stream::wait() {
  issue();
  if (is_running_ && messages_.has_listeners()) {
    attend();
  } else if (is_running_) {
    const Context::Current current(context_);
    context_.check(driver().cuStreamSynchronize(handle_), "wait for the GPU");
  }
  note_idle();
}

void Stream::note_idle() {
  is_running_ = false;
  for (Piece& piece : pieces_) piece = {piece.memory, piece.done};
  present_ = 0;
  // A handler may have queued more.
  if (!is_idle()) return;
  for (const uint64_t address : std::exchange(freed_, {})) resources_.pool.give_back(address);
}

// The handlers may use another context, or this very stream.
void Stream::attend() {
  // Sleeping takes some 60 microseconds more than is asked, which a short kernel would feel.
  constexpr microseconds kSpinning(1000), kNap(50), kBetweenPolls(1000);
  const auto is_running = [&] {
    const Context::Current current(context_);
    const CUresult state = driver().cuStreamQuery(handle_);
    if (state != CUDA_ERROR_NOT_READY) context_.check(state, "wait for the GPU");
    return state == CUDA_ERROR_NOT_READY;
  };
  Clock::time_point heard = Clock::now(), polled = heard;
  std::optional<Clock::time_point> deadline;
  while (is_running()) {
    const Clock::time_point now = Clock::now();
    if (messages_.deliver()) heard = now;
    if (now - heard > kSpinning) std::this_thread::sleep_for(kNap);
    if (now - polled < kBetweenPolls) continue;
    polled = now;
    if (!messages_.poll()) continue;
    if (!deadline) deadline = now + common::Messages::kGrace;
    if (now < *deadline) continue;
    context_.abandon(handle_);
    fail(ErrorKind::kDevice, "a kernel did not end when it was told to stop");
  }
}

void Stream::synchronize() {
  try {
    context_.require_working();
    wait();
    messages_.settle();
  } catch (...) {
    messages_.forget();
    batch_ = {};
    // The caller is about to free what the commands before the failure use.
    if (is_running_ && !messages_.has_listeners())
      context_.release([&] { driver().cuStreamSynchronize(handle_); });
    throw;
  }
}

}  // namespace plait::cuda
