// What a session checks of a graph before it compiles it.
#pragma once

#include <string>
#include <vector>

#include "plait/runtime/session.h"

namespace plait {

// Throws if a session with `options` may not take `graph`. Returns the warnings that it draws.
std::vector<std::string> admit(const Graph& graph, const SessionOptions& options);

// Whether the environment asks for `SessionOptions::debug_memory`.
bool debug_memory_is_set();

}  // namespace plait
