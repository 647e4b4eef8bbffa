// A program from a function that adds its ops.
#pragma once

#include "plait/graph/builder.h"
#include "plait/graph/ir.h"

namespace plait {

template <typename Build>
Ir built(const Build& build) {
  Ir ir;
  const GraphScope scope(ir.main_graph());
  build();
  return ir;
}

}  // namespace plait
