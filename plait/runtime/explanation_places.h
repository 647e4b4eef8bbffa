// Where a run put its intermediate values, with the arenas of bodies opened up.
#pragma once

#include <cstdint>
#include <optional>
#include <unordered_map>

#include "plait/runtime/report.h"

namespace plait {

struct BufferPlace {
  std::optional<int64_t> offset;  // From the start of the outermost arena. None if it is held.
  int64_t bytes = 0;
};

// Of each temporary, at any depth, whose size is known.
using BufferPlaces = std::unordered_map<const passes::Buffer*, BufferPlace>;
BufferPlaces places_of(const LastRun& last);

}  // namespace plait
