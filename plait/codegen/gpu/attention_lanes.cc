// The form of attention for an emulated GPU, whose threads are the lanes of vectors. They share
// nothing but the addresses of their loads.
#include <algorithm>

#include "plait/codegen/gpu/attention.h"

namespace plait::codegen::gpu {
namespace {

using enum AttentionAxes::Operand;

constexpr int kRun = Spread::kRun;

class LaneAttention {
 public:
  LaneAttention(TemplateEmitter& out, const AttentionAxes& axes, const AttentionTile& tile,
                AttentionTask& task)
      : out_(out),
        axes_(axes),
        tile_(tile),
        task_(task),
        queries_(task.lines_of(kQuery)),
        keys_(task.lines_of(kKey)),
        values_(task.lines_of(kValue)),
        row_(out.let(min(tile.rows.at(task.row_tile, task.down, 0), axes.rows - 1), axes.rows)),
        columns_(out.nearest_run(task.column_tile, tile.columns.each, axes.width)) {}

  void emit() {
    // A short query stays in registers, and a longer one is loaded again for each block.
    constexpr int kMostHeld = 64;
    const Dim& features = axes_.features;
    const int count = provably_at_most(features, kMostHeld) && features.is_static()
                          ? static_cast<int>(features.value())
                          : 0;
    held_ = load_query(0, count);
    // Keys that do not fill a block go one by one.
    const int size = tile_.keys.each;
    const Interval& blocks = task_.blocks;
    const Dim whole = axes_.keys / size;
    if (whole != 0) {
      out_.loop(blocks.begin, min(blocks.end, whole), whole, 1,
                [&](const Dim& block) { attend(block, size); });
    }
    if (axes_.keys % size != 0) {
      out_.loop(max(blocks.begin, whole) * size, min(blocks.end * size, axes_.keys), axes_.keys, 1,
                [&](const Dim& key) { attend(key, 1); });
    }
  }

 private:
  void attend(const Dim& block, int size) {
    Index keys;
    for (int i = 0; i < size; ++i) keys.push_back(block * size + i);
    ThreadTile scores(out_, 1, size);
    if (held_.empty()) {
      const Dim& features = axes_.features;
      const auto add = [&](const Dim& first, int length) {
        multiply(scores, load_query(first, length), keys, first);
      };
      out_.loop(features / kRun, [&](const Dim& run) { add(run * kRun, kRun); });
      if (features % kRun != 0) {
        out_.loop(features / kRun * kRun, features, features, 1,
                  [&](const Dim& feature) { add(feature, 1); });
      }
    } else {
      multiply(scores, held_, keys, 0);
    }
    task_.weigh(scores, block);
    add_values(scores, keys);
  }

  Registers load_query(const Dim& first, int count) {
    Registers query;
    out_.hook([&](Hook& hook) {
      for (int i = 0; i < count; ++i) query.push_back(queries_.element(hook, {row_}, {first + i}));
    });
    return query;
  }

  // A few neighbouring elements for each of `keys`.
  template <typename Element>
  std::vector<Registers> load_runs(const Index& keys, int length, const Element& element) {
    std::vector<Registers> runs(keys.size());
    out_.hook([&](Hook& hook) {
      for (size_t key = 0; key < keys.size(); ++key) {
        for (int i = 0; i < length; ++i) runs[key].push_back(element(hook, keys[key], i));
      }
    });
    return runs;
  }

  void multiply(ThreadTile& scores, const Registers& query, const Index& keys, const Dim& first) {
    const int count = static_cast<int>(query.size());
    for (int done = 0; done < count; done += kRun) {
      const int length = std::min(kRun, count - done);
      const std::vector<Registers> runs =
          load_runs(keys, length, [&](Hook& hook, const Dim& key, int i) {
            return keys_.element(hook, {key}, {first + done + i});
          });
      for (int key = 0; key < scores.columns(); ++key) {
        for (int i = 0; i < length; ++i)
          scores.add_products({&query[done + i], 1}, {&runs[key][i], 1}, key);
      }
    }
  }

  void add_values(const ThreadTile& weights, const Index& keys) {
    for (int done = 0; done < tile_.columns.each; done += kRun) {
      const std::vector<Registers> runs =
          load_runs(keys, kRun, [&](Hook& hook, const Dim& key, int i) {
            return values_.element(hook, {columns_[done + i]}, {key});
          });
      for (int key = 0; key < weights.columns(); ++key)
        task_.sums.add_products(Registers{weights.get(0, key)}, runs[key], done);
    }
  }

  TemplateEmitter& out_;
  const AttentionAxes& axes_;
  const AttentionTile& tile_;
  AttentionTask& task_;
  Lines queries_, keys_, values_;
  Dim row_;
  Index columns_;
  Registers held_;
};

}  // namespace

AttentionForm lane_attention(const Attention& attention) {
  constexpr int kWidest = 64, kUsual = 32, kKeys = 8;
  const Dim& width = attention.axes.width;
  const int columns =
      width.is_static() ? static_cast<int>(rounded_up(even_part(width, kWidest), kRun)) : kUsual;
  const int lanes = std::min(attention.gpu.subgroup_threads, attention.gpu.most_threads);
  const AttentionTile tile{{lanes, 1}, {1, columns > kUsual ? kKeys / 2 : kKeys}, {1, columns}};
  return {.name = "a row for each thread",
          .tile = tile,
          .emit = [&attention, tile](TemplateEmitter& out, AttentionTask& task) {
            LaneAttention(out, attention.axes, tile, task).emit();
          }};
}

}  // namespace plait::codegen::gpu
