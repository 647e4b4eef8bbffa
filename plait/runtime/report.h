// What a compiled graph does, as figures.
#pragma once

#include <memory>
#include <optional>
#include <unordered_map>

#include "plait/runtime/binding.h"
#include "plait/runtime/segments.h"
#include "plait/runtime/session.h"

namespace plait {

struct LastRun {
  std::shared_ptr<const Instance> instance;  // Null until the sizes are known.
  std::optional<Copies> copies{};            // Once a run has ended.
  bool op_by_op = false;
  Trace trace{};  // Empty unless the plan measures.
};

struct StepFigures {
  int64_t live_bytes = 0;    // Of all intermediate values, those around a body too.
  int64_t forced_bytes = 0;  // What it copies because a write forces it to.
  int64_t transferred_bytes = 0;
  std::optional<int64_t> measured{};
  std::string gpu_method{};
};

// Of each step, at any depth, whose sizes are known.
using Figures = std::unordered_map<const passes::Step*, StepFigures>;
Figures figures_of(const LastRun& last);

// `executable` is that of the instance, if there is one. `compilations` is left at 0.
Report make_report(const Executable& executable, const LastRun& last);

}  // namespace plait
