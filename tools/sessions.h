// What the commands that compile a graph share.
#pragma once

#include <string>
#include <vector>

#include "plait/runtime/session.h"
#include "tools/commands.h"

namespace plait::tool {

// Prints each on stderr.
void warn(const std::vector<std::string>& warnings);

// For a command that runs the graph for the sake of its own report, and perhaps many times.
void quieten_kernels();

// Prints the session's warnings.
Session open_session(const Ir& ir, const Options& options);

// Whether the command line gives inputs or sizes, or asks for random ones.
bool asks_for_run(const Options& options);

// A session to be described. Sizes of memory are known only from a run, so if the options ask for
// one it has made it, on random values for the inputs that are not given.
Session open_sized_session(const Ir& ir, const Options& options);

}  // namespace plait::tool
