// Between a graph and the messages of a `.plait` file. Ops and attributes go by the names in their
// `OpDef`s, so a new op needs nothing here.
#pragma once

#include "plait/formats/io.h"
#include "plait/graph/ir.h"

namespace plait {

void write_plait_file(const Ir& ir, OutputFile& file);
// The graph is built through `Graph`, which checks it as it would a user's.
Ir read_plait_file(const InputFile& file, bool map);

}  // namespace plait
