#include "plait/devices/cpu/sharing.h"

#include <algorithm>

namespace plait::cpu {
namespace {

// In instructions. Less than this, a few microseconds' worth, is not worth handing to a thread.
constexpr double kGrain = 16384;
// Each thread gets several chunks, so that one that starts late or runs slowly can be relieved.
constexpr int64_t kChunksPerThread = 16;
// Tasks whose work depends on data may differ a thousandfold, and the heavy ones may be neighbours.
constexpr int64_t kUnevenChunksPerThread = 256;
// An atomic takes about as long as filling and merging this many elements of a copy.
constexpr double kElementsForAtomic = 8;
constexpr double kMostBytesOfCopies = 256 << 20;

}  // namespace

Sharing::Sharing(const loops::Kernel& kernel, std::span<const Dim> symbols)
    : tasks_(kernel.tasks, symbols),
      work_(kernel.work, symbols),
      chunks_per_thread_(kernel.uneven ? kUnevenChunksPerThread : kChunksPerThread),
      last_task_waits_(kernel.last_task_waits),
      uneven_(kernel.uneven) {
  loops::walk(kernel.body, [&](const loops::Instruction& instruction) {
    if (instruction.typical) chunks_per_thread_ = kUnevenChunksPerThread;
  });
  if (kernel.grid) grid_.emplace(*kernel.grid, symbols);
  if (!kernel.span_end.is_static()) chunks_per_thread_ = 1;
  for (const loops::Merge& merge : kernel.merges) {
    const loops::Buffer& buffer = kernel.buffers[merge.buffer];
    const auto size = std::ranges::find(symbols, merge.contended);
    targets_.push_back(
        {.output = {merge.buffer, merge.op, buffer.dtype, 0},
         .elements = Formula(buffer.elements, symbols),
         .updates = Formula(merge.updates, symbols),
         .contended = size == symbols.end() ? -1 : static_cast<int>(size - symbols.begin())});
  }
}

Shares Sharing::share(std::span<int64_t> sizes, int threads) const {
  const int64_t task_work = grid_ ? grid_->cut(sizes, threads) : work_(sizes);
  Shares shares{.tasks = std::max<int64_t>(tasks_(sizes), 0), .work = task_work};
  shares.together = shares.tasks - (last_task_waits_ ? 1 : 0);
  // Where the work is a guess, any task may be a long one.
  const double work = std::max(static_cast<double>(shares.work), uneven_ ? kGrain : 0);
  const double grains = static_cast<double>(shares.tasks) * work / kGrain;
  const int64_t most =
      std::max<int64_t>(std::min(shares.together, threads * chunks_per_thread_), 1);
  shares.chunks = static_cast<int64_t>(std::clamp(grains, 1.0, static_cast<double>(most)));
  shares.threads = static_cast<int>(std::clamp<int64_t>(threads, 1, shares.chunks));
  if (shares.threads > 1 && !targets_.empty()) choose_copies(shares, sizes);
  if (shares.chunks < shares.together) shares.chunks -= shares.chunks % shares.threads;
  return shares;
}

void Sharing::choose_copies(Shares& shares, std::span<int64_t> sizes) const {
  const double work = static_cast<double>(shares.tasks) * static_cast<double>(shares.work);
  double elements = 1, bytes = 0;  // Of one set of copies.
  bool rounds = false;
  for (const Target& target : targets_) {
    CopiedOutput output = target.output;
    output.elements = target.elements(sizes);
    const auto count = static_cast<double>(output.elements);
    if (target.contended >= 0 &&
        (count * shares.threads > kElementsForAtomic * static_cast<double>(target.updates(sizes)) ||
         (bytes + count * output.dtype.bytes()) * shares.threads > kMostBytesOfCopies)) {
      sizes[target.contended] = 1;
      continue;
    }
    shares.copied.push_back(output);
    elements += count;
    bytes += count * output.dtype.bytes();
    rounds = rounds || (output.dtype.is_float() && output.op != loops::ScalarOp::kMax &&
                        output.op != loops::ScalarOp::kMin);
  }
  if (shares.copied.empty()) return;
  // A thread is worth having if it does more than see to its copies.
  const double most =
      std::min(work * kElementsForAtomic / elements, kMostBytesOfCopies / (bytes + 1));
  shares.threads = static_cast<int>(std::clamp<double>(most, 1, shares.threads));
  shares.chunks_have_copies = rounds && !uneven_;
  if (!shares.chunks_have_copies) return;
  constexpr double kWorkForElement = 256;  // So much that more copies hardly show.
  const double each =
      std::clamp<double>(work / elements / shares.threads / kWorkForElement, 1, kChunksPerThread);
  const double affordable = std::max(std::min(each, most / shares.threads), 1.0);
  shares.chunks = std::min(shares.chunks, static_cast<int64_t>(affordable) * shares.threads);
}

}  // namespace plait::cpu
