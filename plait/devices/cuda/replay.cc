#include "plait/devices/cuda/replay.h"

#include <algorithm>
#include <utility>

#include "plait/core/error.h"

namespace plait::cuda {
namespace {

// Launching a graph costs about as much as launching two kernels.
constexpr size_t kFewestCommands = 3;
constexpr size_t kMostShapes = 128;
constexpr uint32_t kMostPatience = 1 << 12;

}  // namespace

void Replays::History::lose_graph() {
  repeats = 0;
  patience = std::min(4 * patience, kMostPatience);
}

Replays::Shape& Replays::remember(Batch batch) {
  const auto found = shapes_.find(batch.shape());
  if (found == shapes_.end() || found->second.last.size() != batch.size()) {
    if (shapes_.size() >= kMostShapes)
      shapes_.erase(std::ranges::min_element(shapes_, {},
                                             [](const auto& one) { return one.second.last_use; }));
    Shape& shape = shapes_[batch.shape()];
    std::vector<History> histories(batch.size());
    return shape = {std::move(batch), std::move(histories)};
  }
  Shape& shape = found->second;
  for (size_t i = 0; i < batch.size(); ++i) {
    History& history = shape.histories[i];
    if (&batch.work(i) == &shape.last.work(i) &&
        std::ranges::equal(batch.words(i), shape.last.words(i))) {
      history.repeats = std::min(history.repeats + 1, kMostPatience);
      continue;
    }
    history.repeats = 0;
    const auto after = shape.stretches.upper_bound(i);
    if (after == shape.stretches.begin() || std::prev(after)->second.end <= i) continue;
    shape.stretches.erase(std::prev(after));
    history.lose_graph();
  }
  shape.last = std::move(batch);
  return shape;
}

Replays::Graph Replays::capture(const Batch& batch, size_t begin, size_t end) {
  const Driver& api = driver();
  const std::shared_lock lock(context_.capturing(), std::try_to_lock);
  // In this mode, other threads may go on allocating and waiting for their own streams.
  if (!lock ||
      api.cuStreamBeginCapture(stream_, CU_STREAM_CAPTURE_MODE_THREAD_LOCAL) != CUDA_SUCCESS)
    return nullptr;
  bool is_whole = true;
  try {
    batch.issue(stream_, begin, end);
  } catch (const std::exception&) {
    is_whole = false;  // If it is not capturing that was at fault, issuing will fail too.
  }
  CUgraph graph = nullptr;
  CUgraphExec ready = nullptr;
  if (api.cuStreamEndCapture(stream_, &graph) == CUDA_SUCCESS && is_whole &&
      api.cuGraphInstantiateWithFlags(&ready, graph, 0) != CUDA_SUCCESS)
    ready = nullptr;
  if (graph != nullptr) api.cuGraphDestroy(graph);
  return Graph(ready);
}

void Replays::issue(Batch batch) {
  if (batch.size() < kFewestCommands) return batch.issue(stream_, 0, batch.size());
  Shape& shape = remember(std::move(batch));
  shape.last_use = ++uses_;
  const Batch& commands = shape.last;
  for (size_t begin = 0, end = 0; begin < commands.size(); begin = end) {
    auto stretch = shape.stretches.lower_bound(begin);
    const size_t limit = stretch == shape.stretches.end() ? commands.size() : stretch->first;
    while (end < limit && shape.histories[end].repeats >= shape.histories[end].patience) ++end;
    if (end - begin >= kFewestCommands) {
      if (Graph graph = capture(commands, begin, end)) {
        stretch = shape.stretches.emplace(begin, Stretch{end, std::move(graph)}).first;
      } else {
        for (size_t i = begin; i < end; ++i) shape.histories[i].lose_graph();
      }
    }
    if (stretch != shape.stretches.end() && stretch->first == begin) {
      end = stretch->second.end;
      context_.check(driver().cuGraphLaunch(stretch->second.graph.get(), stream_),
                     "launch a graph");
    } else {
      end = std::max(end, begin + 1);
      commands.issue(stream_, begin, end);
    }
  }
}

}  // namespace plait::cuda
