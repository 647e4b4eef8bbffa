// The templates, one for each form of `Tiling`. Each fills in a kernel that has only its sizes.
#pragma once

#include "plait/codegen/tiles/hooks.h"
#include "plait/codegen/tiles/templates.h"
#include "plait/graph/tiling.h"

namespace plait::codegen {

// For a contraction whose columns share the left operand's elements.
void tile_product(const Anchored& anchored, const Contraction& contraction,
                  const Processor& processor, TiledKernel& result);
// For one in which each column has its own.
void tile_depthwise(const Anchored& anchored, const Contraction& contraction,
                    const Processor& processor, TiledKernel& result);
void tile_attention(const Anchored& anchored, const Attending& attending,
                    const Processor& processor, TiledKernel& result);

}  // namespace plait::codegen
