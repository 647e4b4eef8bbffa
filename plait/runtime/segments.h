// Running a plan that measures sizes.
//
// The plan is cut wherever the host must read a size. The steps between two cuts are a *segment*:
// all their sizes are known when the first starts, so at that point they become a routine with an
// arena of its own. A temporary that lives across a cut is *held* in an allocation of its own.
// Control flow whose bodies measure is a segment alone, and the host runs those bodies segment by
// segment in their turn. All other control flow stays within a routine.
//
// A segment at particular sizes is a *stage*. It depends on only the sizes that the segment
// mentions, so a new size costs nothing to the segments that do not.
#pragma once

#include <deque>
#include <memory>
#include <mutex>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "plait/runtime/requirements.h"
#include "plait/runtime/routine.h"

namespace plait {

struct Stage;

// The stages that a segment has had most lately. Thread-safe.
class StageCache {
 public:
  // The one whose sizes are those at `positions` of `sizes`. If there is none, `fill` is given a
  // stage to overwrite, whose lists may have their memory already. It runs unlocked.
  template <typename Fill>
  std::shared_ptr<const Stage> find_or_fill(std::span<const size_t> positions,
                                            std::span<const int64_t> sizes, const Fill& fill);

 private:
  struct Entry {
    uint64_t hash = 0;
    std::shared_ptr<Stage> stage;  // Null while it is being replaced.
  };

  std::mutex mutex_;
  std::vector<Entry> entries_;
  size_t oldest_ = 0;
};

struct Segment {
  // A buffer that its steps touch.
  struct Use {
    int buffer;
    Location location;
    // Of a temporary of this plan, the steps during which it is live, counted from the first here.
    int first = 0, last = 0;
    bool temporary = false;
    Formula bytes{};
  };

  struct Check {
    Condition condition;
    const Requirement* requirement;
    const Node* node;  // Null for one of the plan's own.
  };

  struct Type {
    const TensorType* type;
    std::vector<Formula> extents;
  };

  struct Result {
    size_t position;
    Type type;
  };

  // The position in `uses`.
  size_t find(int buffer) const;

  const passes::Plan* plan = nullptr;
  std::span<const passes::Step> steps;
  size_t number = 0;  // Among all segments, at any depth.

  std::vector<Use> uses;            // In order of buffer.
  std::vector<size_t> arena;        // Uses, each after all that lie below it.
  std::vector<size_t> born, dying;  // Uses that are held.
  std::vector<Result> results;      // Those of the graph that get their memory on entry.

  // What it checks on entry, having just come to know their sizes.
  std::vector<Check> checks;
  std::vector<Type> types;

  // Positions among a run's sizes: of those that it mentions, and of the one that it ends with.
  std::vector<size_t> sizes;
  std::optional<size_t> measures;

  // Of control flow that the host runs, the segments of each body.
  std::vector<std::vector<const Segment*>> bodies;
  Location decider;  // Its count or its condition.

  mutable StageCache stages;
};

struct Stage {
  // What the segment's own temporaries take during each step. A body counts at its peak.
  std::vector<int64_t> live_bytes() const;

  const Segment* segment = nullptr;
  Ints sizes;
  std::vector<int64_t> bytes;                  // By use.
  passes::Arena arena;                         // Its offsets are by use too.
  std::vector<std::vector<Footprint>> bodies;  // By step.
  std::vector<TensorType> result_types;        // As `Segment::results`.
  Routine routine;
};

// What a run did in each segment. One in a loop is shown on the turn that took the most memory.
struct Trace {
  struct Visit {
    std::shared_ptr<const Stage> stage;  // Null if the run did not come here.
    int64_t held_bytes = 0;              // In all, at any depth.
    int64_t measured = 0;
  };

  std::vector<Visit> visits;  // By the segment's number.
  // Once a run has ended, even of a plan that measures nothing: between the steps, on every turn.
  std::optional<int64_t> transferred_bytes{};
  Profiler* profiler = nullptr;  // If the caller sets this, each step is waited for and timed.
};

// Thread-safe.
class SegmentedPlan {
 public:
  SegmentedPlan(std::shared_ptr<const Executable> executable,
                std::shared_ptr<const SourceRequirements> requirements, Checks checks);

  const Executable& executable() const { return *executable_; }

  // `sizes` has a value for each symbol. A result that is undefined gets memory of its own.
  void run(RunState& state, std::span<const int64_t> sizes, Trace* trace) const;

 private:
  class Cutter;
  class Run;

  // A result that steps fill before its shape is known, or that none fills.
  struct LateResult {
    size_t position;
    std::optional<size_t> held;
  };

  // `sizes` are all those of a run, and are negative where they are not known.
  std::shared_ptr<const Stage> stage_of(const Segment& segment,
                                        std::span<const int64_t> sizes) const;
  void fill_stage(const Segment& segment, std::span<const int64_t> sizes, Stage& stage) const;

  std::shared_ptr<const Executable> executable_;
  std::shared_ptr<const SourceRequirements> requirements_;
  Checks checks_;
  std::deque<Segment> segments_;
  std::vector<const Segment*> outermost_;
  std::vector<LateResult> late_results_;
  size_t held_count_ = 0;
};

}  // namespace plait
