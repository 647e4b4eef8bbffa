// The templates, one for each form of `Tiling`. Each fills in a kernel that has only its sizes.
#pragma once

#include "plait/codegen/tiles/hooks.h"
#include "plait/codegen/tiles/templates.h"
#include "plait/graph/tiling.h"

namespace plait::codegen {

// For a contraction whose columns share the left operand's elements.
void tile_product(const Anchored& anchored, const Contraction& contraction,
                  const Processor& processor, TiledKernel& result);
// For such a contraction that is a convolution with a small window and fixed weights.
bool suits_winograd(const Anchored& anchored, const Contraction& contraction);
void tile_winograd(const Anchored& anchored, const Contraction& contraction,
                   const Processor& processor, TiledKernel& result);
// For one in which each column has its own.
void tile_depthwise(const Anchored& anchored, const Contraction& contraction,
                    const Processor& processor, TiledKernel& result);
void tile_attention(const Anchored& anchored, const Attending& attending,
                    const Processor& processor, TiledKernel& result);

// Has `hook` store a contraction's result, whose sum is in `buffer`. `at` gives the contraction's
// indices their values for that element.
void store_sum(Hook& hook, const Contraction& contraction,
               const std::function<Index(const Index&)>& at, int buffer, const Dim& address);

}  // namespace plait::codegen
