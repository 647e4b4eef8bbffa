// Shows on a terminal what a slow job is doing. docs/tool.md says when.
#pragma once

#include <string>

#include "plait/graph/ir.h"

namespace plait::tool {

// From now on, a job that takes long has a line on stderr, which goes when the job ends. It does
// nothing unless that is a terminal.
void watch_progress();

// `load`, as such a job.
Ir load_graph(const std::string& path);

}  // namespace plait::tool
