// What a compiled graph does, as figures.
#pragma once

#include <memory>
#include <optional>

#include "plait/runtime/binding.h"
#include "plait/runtime/session.h"

namespace plait {

struct LastRun {
  std::shared_ptr<const Instance> instance;  // Null until the sizes are known.
  std::optional<Copies> copies{};            // Once a run has ended.
  bool op_by_op = false;
};

// `executable` is that of the instance, if there is one. `compilations` is left at 0.
Report make_report(const Executable& executable, const LastRun& last);

}  // namespace plait
