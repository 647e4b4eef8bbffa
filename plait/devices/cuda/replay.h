// Replays batches that come again, as CUDA graphs.
//
// A graph has its addresses built in, and those of a run's inputs and outputs may change every
// time. So for each shape of batch, only the stretches of commands that have stayed the same become
// graphs, and the commands between those are issued one by one. Capturing runs nothing, and each
// command of each batch is done exactly once.
#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <type_traits>
#include <vector>

#include "plait/devices/cuda/driver.h"
#include "plait/devices/cuda/work.h"

namespace plait::cuda {

// Of one stream. The context must be current.
class Replays {
 public:
  Replays(Context& context, CUstream stream) : context_(context), stream_(stream) {}

  void issue(Batch batch);
  // Graphs take some of the device's memory.
  void clear() { shapes_.clear(); }

 private:
  struct DestroyGraph {
    void operator()(CUgraphExec graph) const { driver().cuGraphExecDestroy(graph); }
  };
  using Graph = std::unique_ptr<std::remove_pointer_t<CUgraphExec>, DestroyGraph>;

  struct Stretch {
    size_t end;
    Graph graph;
  };
  struct History {
    void lose_graph();

    uint32_t repeats = 0;  // Since the command last changed.
    // How many it takes to be captured. This grows whenever a change or a failure costs a graph.
    uint32_t patience = 1;
  };
  struct Shape {
    Batch last;
    std::vector<History> histories;
    std::map<size_t, Stretch> stretches{};  // By their first commands.
    uint64_t last_use = 0;
  };

  Shape& remember(Batch batch);
  // Null if that fails, as when another thread waits for the whole device.
  Graph capture(const Batch& batch, size_t begin, size_t end);

  Context& context_;
  CUstream stream_;
  std::map<uint64_t, Shape> shapes_;
  uint64_t uses_ = 0;
};

}  // namespace plait::cuda
