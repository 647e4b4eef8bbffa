// The form of a product for real GPUs: register tiles, fed from the workgroup's memory.
#include <algorithm>

#include "plait/codegen/gpu/product.h"
#include "plait/core/error.h"

namespace plait::codegen::gpu {
namespace {

struct StagedTile {
  int threads() const { return rows.threads * columns.threads; }
  BlockLayout layout(const Spread& side) const {
    return BlockLayout::for_spread(dtype, side, step, copies);
  }
  int64_t bytes() const { return layout(rows).bytes() + layout(columns).bytes(); }

  DType dtype;
  Spread rows{}, columns{};
  int step = 0, copies = 2;
};

StagedTile choose_tile(const Product& product, int rows, int columns) {
  constexpr int kRun = Spread::kRun, kFewestThreads = 64, kLargeSide = 128;
  // Several workgroups should fit in one multiprocessor, so that some run while others wait.
  constexpr int64_t kModestBytes = 24 << 10;
  constexpr int kProductsInStep = 512, kShortestStep = 8, kLongestStep = 32;
  const Gpu& gpu = product.gpu;
  const int each = rows >= kLargeSide ? 2 * kRun : kRun;
  rows = side_for(product.rows.numel(), kRun, rows);
  columns = side_for(product.columns, 2 * kRun, columns);
  const auto spread = [&](int side) {
    const int own = side >= kLargeSide / 2 ? each : kRun;
    return Spread{side / own, own};
  };
  StagedTile tile{product.dtype, spread(rows), spread(columns)};
  while (tile.threads() < kFewestThreads && tile.rows.each > 1)
    tile.rows = {tile.rows.threads * 2, tile.rows.each / 2};
  while (tile.threads() > gpu.most_threads)
    (tile.rows.threads > tile.columns.threads ? tile.rows : tile.columns).threads /= 2;

  const int wanted = kProductsInStep / (tile.rows.each * tile.columns.each);
  tile.step = side_for(product.depth.numel(), kRun, std::min(wanted, kLongestStep));
  while (tile.step > kShortestStep && tile.bytes() > std::min(gpu.group_bytes, kModestBytes))
    tile.step /= 2;
  if (tile.bytes() > gpu.group_bytes) tile.copies = 1;
  while (tile.step > 1 && tile.bytes() > gpu.group_bytes) tile.step /= 2;
  return tile;
}

void multiply(TemplateEmitter& out, const Product& product, const StagedTile& tile,
              const ProductTask& task) {
  const Index own = out.unflatten(out.thread(), {tile.rows.threads, tile.columns.threads});
  const GroupBlock left(out, tile.layout(tile.rows)), right(out, tile.layout(tile.columns));
  Stager rows(out, product.left(task.item), left, task.row_tile);
  Stager columns(out, product.right(task.item), right, task.column_tile);
  ThreadTile sums(out, tile.rows.each, tile.columns.each);
  stage_steps(out, {&rows, &columns}, task.steps, task.step_count, tile.copies == 2,
              [&](const Dim& step) {
                const Dim copy = out.let(step % tile.copies, tile.copies);
                for (int term = 0; term < tile.step; ++term) {
                  const Registers elements = left.read(out, tile.rows, own[0], copy, term);
                  sums.add_products(elements, right.read(out, tile.columns, own[1], copy, term));
                }
              });
  sums.drain(Spread::kRun, tile.columns.each,
             [&](const Dim& row, const Dim& run, std::span<const loops::Register> some) {
               task.take(tile.rows.at(task.row_tile, own[0], row),
                         tile.columns.run_at(task.column_tile, own[1], run), some);
             });
}

}  // namespace

ProductForm staged_form(const Product& product, int rows, int columns) {
  const StagedTile tile = choose_tile(product, rows, columns);
  return {.name = cat("tiles of ", tile.rows.side(), " by ", tile.columns.side()),
          .rows = tile.rows.side(),
          .columns = tile.columns.side(),
          .step = tile.step,
          .threads = tile.threads(),
          .emit = [&product, tile](TemplateEmitter& out, const ProductTask& task) {
            multiply(out, product, tile, task);
          }};
}

}  // namespace plait::codegen::gpu
