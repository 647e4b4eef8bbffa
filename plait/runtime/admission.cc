#include "plait/runtime/admission.h"

#include <cstdlib>
#include <string_view>

#include "plait/graph/alias.h"
#include "plait/graph/verifier.h"

namespace plait {

std::vector<std::string> admit(const Graph& graph, const SessionOptions& options) {
  // Inference does not vouch for internal ops: they rely on the passes that make them.
  verify_written_by_user(graph);
  verify_dimensions(graph);
  if (options.strict_aliasing) check_strict_aliasing(graph);
  return unobservable_writes(graph);
}

bool debug_memory_is_set() {
  const char* setting = std::getenv("PLAIT_DEBUG_MEMORY");  // NOLINT(concurrency-mt-unsafe)
  return setting != nullptr && *setting != '\0' && std::string_view(setting) != "0";
}

}  // namespace plait
