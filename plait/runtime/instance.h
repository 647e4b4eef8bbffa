// An executable made ready for the sizes of particular inputs.
//
// A plan that measures nothing becomes one routine. Any other is made ready a segment at a time, as
// each run finds its sizes.
#pragma once

#include <memory>
#include <optional>
#include <span>
#include <vector>

#include "plait/runtime/routine.h"

namespace plait {

class SegmentedPlan;
struct Trace;

// Any number of threads may run one at once.
class Instance {
 public:
  // `sizes` has a value for each of the executable's symbols.
  Instance(std::shared_ptr<const Executable> executable, const Ints& sizes,
           std::vector<TensorType> result_types, Checks checks);
  Instance(std::shared_ptr<const SegmentedPlan> segments, Ints sizes,
           std::vector<TensorType> result_types, Checks checks);

  const Executable& executable() const { return *executable_; }
  // These are null and empty if the plan measures.
  const Footprint* footprint() const { return footprint_ ? &*footprint_ : nullptr; }
  const Routine& routine() const { return routine_; }
  // An extent that depends on data is not static.
  const std::vector<TensorType>& result_types() const { return result_types_; }

  // Every tensor is contiguous, and none that is written overlaps another. Each is of the right
  // type, but for extents that depend on data, which this checks. A result that is undefined gets
  // memory of its own. Returns the bytes of the forced copies that it made.
  int64_t run(std::span<const Tensor> inputs, std::span<const VariableState> variables,
              std::span<Tensor> results, Trace* trace = nullptr) const;

 private:
  std::shared_ptr<const Executable> executable_;
  std::vector<TensorType> result_types_;
  Checks checks_;
  std::optional<Footprint> footprint_;
  Routine routine_;
  std::shared_ptr<const SegmentedPlan> segments_;
  Ints sizes_;
};

}  // namespace plait
