// The form of attention for real GPUs. Keys and values pass through the workgroup's memory a step
// at a time, so no head is too large, and so do the weights between the two products.
#include <algorithm>

#include "plait/codegen/gpu/attention.h"
#include "plait/core/error.h"

namespace plait::codegen::gpu {
namespace {

using enum AttentionAxes::Operand;

constexpr int kRun = Spread::kRun, kShortestStep = 4;

struct StagedPlan {
  BlockLayout queries() const {
    return BlockLayout::for_spread(dtype, tile.rows, features, std::max(held_steps, 1));
  }
  BlockLayout keys() const { return BlockLayout::for_spread(dtype, tile.keys, features); }
  BlockLayout values() const { return BlockLayout::for_spread(dtype, tile.columns, key_step); }
  BlockLayout weights() const { return {dtype, tile.rows.side(), tile.keys.side(), kRun, 1, true}; }
  int64_t bytes() const {
    return queries().bytes() + keys().bytes() + values().bytes() + weights().bytes() +
           AttentionTask::bytes_for(tile, dtype);
  }

  DType dtype;
  AttentionTile tile;
  int features, key_step;  // The terms of a step, in each product.
  int held_steps = 0;      // Unless it is 0, the queries are staged only once, in so many steps.
};

Spread spread_columns(const Dim& width, int threads) {
  constexpr int kWidest = 128, kUsual = 64, kMostEach = 16;
  const int most = std::min(width.is_static() ? kWidest : kUsual, threads * kMostEach);
  return {threads, std::max(side_for(width, threads, most) / threads, 1)};
}

// Shortens the steps and narrows the tile, as far as the workgroup's memory demands.
bool fit(StagedPlan& plan, const Attention& attention, int shortest_step) {
  // Any more would leave a multiprocessor with a single workgroup.
  constexpr int64_t kMostBytes = 48 << 10;
  const int64_t room = std::min(attention.gpu.group_bytes, kMostBytes);
  while (plan.bytes() > room && std::max(plan.features, plan.key_step) > shortest_step)
    (plan.features > plan.key_step ? plan.features : plan.key_step) /= 2;
  if (plan.bytes() > room || plan.tile.threads() > attention.gpu.most_threads) return false;
  if (const Dim steps = ceil_div(attention.axes.features, plan.features);
      steps.is_static() && steps <= room / plan.queries().bytes()) {
    plan.held_steps = static_cast<int>(steps.value());
    if (plan.bytes() > room) plan.held_steps = 0;
  }
  return true;
}

StagedPlan choose_plan(const Attention& attention, bool few) {
  constexpr int kSide = 64, kStep = 16;
  const AttentionAxes& axes = attention.axes;
  for (int side = kSide;; side /= 2) {
    const Spread keys = few ? Spread{side, 1} : Spread{side / kRun, kRun};
    const Spread rows = few ? Spread{1, side_for(axes.rows, 1, kRun)}
                            : Spread{side_for(axes.rows, kRun, side) / kRun, kRun};
    // Few rows only wait for memory, so many loads should be in flight.
    StagedPlan plan{.dtype = attention.dtype,
                    .tile = {rows, keys, spread_columns(axes.width, keys.threads)},
                    .features = side_for(axes.features, kShortestStep, few ? 2 * kStep : kStep),
                    .key_step = std::min(kStep, side)};
    if (fit(plan, attention, side == kSide ? kStep / 2 : kShortestStep) || side == kRun)
      return plan;
  }
}

class StagedAttention {
 public:
  StagedAttention(TemplateEmitter& out, const AttentionAxes& axes, const StagedPlan& plan,
                  AttentionTask& task)
      : out_(out),
        axes_(axes),
        plan_(plan),
        tile_(plan.tile),
        task_(task),
        queries_(out, plan.queries()),
        keys_(out, plan.keys()),
        values_(out, plan.values()),
        weights_(out, plan.weights()),
        query_stager_(out, task.lines_of(kQuery), queries_, task.row_tile) {}

  void emit() {
    if (plan_.held_steps > 0) {
      out_.loop(plan_.held_steps, [&](const Dim& step) {
        query_stager_.fetch(step);
        query_stager_.stash(step);
      });
    }
    const Dim all = ceil_div(axes_.keys, tile_.keys.side());
    out_.loop(task_.blocks.begin, task_.blocks.end, all, 1, [&](const Dim& block) {
      ThreadTile scores(out_, tile_.rows.each, tile_.keys.each);
      multiply_keys(scores, block);
      task_.weigh(scores, block);
      for (int row = 0; row < scores.rows(); ++row) {
        for (int i = 0; i < scores.columns(); ++i) {
          const Dim at = weights_.layout.at(0, tile_.rows.at(0, task_.down, row),
                                            tile_.keys.at(0, task_.across, i));
          out_.store(weights_.buffer, at, scores.get(row, i));
        }
      }
      add_values(block);
    });
  }

 private:
  void multiply_keys(ThreadTile& scores, const Dim& block) {
    Stager keys(out_, task_.lines_of(kKey), keys_, block);
    std::vector<Stager*> stagers = {&keys};
    if (plan_.held_steps == 0) stagers.push_back(&query_stager_);
    const Dim steps = ceil_div(axes_.features, plan_.features);
    stage_steps(out_, stagers, {0, steps}, steps, /*doubled=*/false, [&](const Dim& step) {
      for (int term = 0; term < plan_.features; ++term) {
        const Registers left = queries_.read(out_, tile_.rows, task_.down, step, term);
        scores.add_products(left, keys_.read(out_, tile_.keys, task_.across, 0, term));
      }
    });
  }

  // A block has at least one step, whose barriers also guard the weights.
  void add_values(const Dim& block) {
    Stager values(out_, task_.lines_of(kValue), values_, task_.column_tile);
    const int size = plan_.key_step, in_block = tile_.keys.side() / size;
    const Dim first = block * in_block, all = ceil_div(axes_.keys, size);
    const Dim end = out_.let(min(first + in_block, ceil_div(task_.seen, size)), all + 1);
    stage_steps(out_, {&values}, {first, end}, all, /*doubled=*/false, [&](const Dim& step) {
      const Dim key = out_.let(step - first, in_block) * size;
      for (int term = 0; term < size; ++term) {
        const Registers left = weights_.read(out_, tile_.rows, task_.down, 0, key + term);
        task_.sums.add_products(left, values_.read(out_, tile_.columns, task_.across, 0, term));
      }
    });
  }

  TemplateEmitter& out_;
  const AttentionAxes& axes_;
  const StagedPlan& plan_;
  const AttentionTile& tile_;
  AttentionTask& task_;
  GroupBlock queries_, keys_, values_, weights_;
  Stager query_stager_;
};

}  // namespace

AttentionForm staged_attention(const Attention& attention, bool few) {
  const StagedPlan plan = choose_plan(attention, few);
  return {.name = few ? "a key for each thread"
                      : cat("tiles of ", plan.tile.rows.side(), " rows by ", plan.tile.keys.side(),
                            " keys"),
          .tile = plan.tile,
          .emit = [&attention, plan](TemplateEmitter& out, AttentionTask& task) {
            StagedAttention(out, attention.axes, plan, task).emit();
          }};
}

}  // namespace plait::codegen::gpu
