#include "plait/codegen/tiles/attention_plan.h"

#include <algorithm>

namespace plait::codegen {

AttentionPlan::AttentionPlan(const Node& node, const Attending& given, const TileEmitter& out)
    : AttentionAxes(node, given) {
  // Their heights divide the usual lengths and widths, which are powers of two.
  tile = out.processor().vector_registers >= 32 ? TileShape{8, 2} : TileShape{4, 3};
  panel = int64_t{tile.vectors} * out.lanes();
  // A panel's scores then leave room in the first cache for its queries and sums.
  block = 64;
  // The more rows share a copy of a block the better, while they stay in the second cache.
  constexpr int64_t kMostRows = 512;
  constexpr int kUsualColumns = 128;
  const Dim columns = features + width;
  const int64_t bytes =
      (columns.is_static() ? columns.value() : kUsualColumns) * out.dtype().bytes();
  const int64_t fitting = out.processor().cache_bytes / 4 / bytes;
  most_panels = std::clamp(fitting, panel, kMostRows) / panel;
  // Adding across lanes costs the same for each key, so long lines bear it for more rows.
  const bool has_long_lines = provably_at_most(8 * out.lanes(), columns);
  few_rows = has_long_lines ? out.lanes() * 3 / 4 : out.lanes() / 2;
}

}  // namespace plait::codegen
