// Attention for many rows. Queries, scores and sums are all kept turned, with a lane for each row.
// Both products then take keys and values as they lie, and the softmax never crosses lanes.
#include <algorithm>
#include <functional>
#include <map>
#include <optional>
#include <utility>
#include <vector>

#include "plait/codegen/lane_values.h"
#include "plait/codegen/loop_facts.h"
#include "plait/codegen/tiles/attention_forms.h"

namespace plait::codegen {
namespace {

using formula::Number;
using loops::Register;
using Operand = AttentionPlan::Operand;
using enum AttentionPlan::Operand;

// A lone vector needs this many sums to keep the multipliers busy. Every tile's height divides it.
constexpr int kTallest = 8;

class Panels {
 public:
  Panels(AttentionEmitter& out, Interval cells)
      : out_(out),
        plan_(out.plan()),
        lanes_(out.lanes()),
        cells_(std::move(cells)),
        count_(ceil_div(plan_.rows, plan_.panel)),
        padded_features_(rounded_up(plan_.features, lanes_)),
        padded_width_(rounded_up(plan_.width, std::max(lanes_, kTallest))),
        states_(turned(min(count_, plan_.most_panels) * state_rows())),
        scores_(turned(plan_.block)),
        keys_(out.lines_for(kKey, min(plan_.keys, plan_.block))),
        values_(out.lines_for(kValue, min(plan_.keys, plan_.block))),
        results_(out.lines_for(kResult, lanes_)) {
    for (const Operand mask : plan_.masks) {
      masks_[mask] =
          plan_.is_full(mask) ? turned(plan_.block) : Rows{out.scratch(plan_.block), 0, 0};
    }
  }

  void emit() {
    for_each_panel([&](const Panel& panel) { prepare(panel); });
    const Dim seen = out_.let("seen", plan_.keys_seen(end_of_rows()), plan_.keys);
    out_.loop("block", {0, seen}, plan_.keys, plan_.block, [&](const Dim& first) {
      const Stretch block{out_.part_of(seen, first, plan_.block), plan_.keys, plan_.block};
      out_.copy(kKey, block, {0, plan_.features}, keys_);
      out_.copy(kValue, block, {0, plan_.width}, values_);
      for (const auto& [mask, to] : masks_) {
        if (!plan_.is_full(mask)) out_.copy(mask, {{0, 1}, 1, 1}, block.part, to);
      }
      for_each_panel([&](const Panel& panel) { attend(panel, block.part); });
    });
    for_each_panel([&](const Panel& panel) { finish(panel); });
  }

 private:
  struct Panel {
    // The same, without the first rows.
    Panel from(const Dim& lane) const {
      return {{rows.begin + lane, rows.end},
              queries.from(0, lane),
              sums.from(0, lane),
              peak.from(0, lane),
              total.from(0, lane),
              first_lane + lane};
    }

    Interval rows;
    Rows queries, sums, peak, total;
    Dim first_lane = 0;
  };

  // Scratch with a column for each row of a panel. A tile may reach past the end of a block, a
  // value or the rows. What it finds there is anything, and what it makes of that goes unused.
  Rows turned(const Dim& rows) { return {out_.scratch(rows * plan_.panel), 0, plan_.panel}; }
  Dim state_rows() const { return padded_features_ + padded_width_ + 2; }

  // Under `causal` the cells take panels from either end in turn, so equal tasks have equal work.
  Dim panel_in(const Dim& cell) {
    if (!plan_.attending.causal) return cell;
    return out_.let("panel", cell / 2 + cell % 2 * (count_ - cell), count_ - 1);
  }
  // None of the task's rows lies past it.
  Dim end_of_rows() const { return min((count_ - cells_.begin / 2) * plan_.panel, plan_.rows); }

  void for_each_panel(const std::function<void(const Panel&)>& visit) {
    out_.loop("cell", cells_, count_, 1, [&](const Dim& cell) {
      const Rows queries = states_.from((cell - cells_.begin) * state_rows(), 0);
      const Rows sums = queries.from(padded_features_, 0), peak = sums.from(padded_width_, 0);
      visit({out_.part_of(plan_.rows, panel_in(cell) * plan_.panel, plan_.panel), queries, sums,
             peak, peak.from(1, 0)});
    });
  }

  void for_each_vector(const Panel& panel, const std::function<void(const Panel&)>& visit) {
    out_.loop("lane", {0, panel.rows.size()}, plan_.panel, lanes_,
              [&](const Dim& lane) { visit(panel.from(lane)); });
  }

  void prepare(const Panel& panel) {
    out_.copy(kQuery, {panel.rows, plan_.rows, plan_.panel}, {0, plan_.features}, panel.queries,
              /*turned=*/true);
    for_each_vector(panel, [&](const Panel& part) {
      out_.store_number(part.peak, 0, 0, out_.softmax().first_peak());
      out_.store_number(part.total, 0, 0, out_.softmax().first_total());
      out_.loop("zero", {0, padded_width_}, padded_width_, kTallest, [&](const Dim& first) {
        for (int row = 0; row < kTallest; ++row)
          out_.store_vector(part.sums.buffer, part.sums.at(first + row, 0), out_.vector_of(0));
      });
    });
  }

  void attend(const Panel& panel, Interval keys) {
    const auto attend_to_all = [&] {
      const auto at_once = [&] { attend(panel, keys, plan_.tile); };
      const Dim rest = plan_.rows % plan_.panel;
      const int64_t short_rows = plan_.panel - lanes_;
      if (rest.is_static() && (rest == 0 || rest > short_rows)) return at_once();
      out_.if_less(short_rows, panel.rows.size(), at_once);
      out_.if_at_most(panel.rows.size(), short_rows, [&] {
        for_each_vector(panel, [&](const Panel& part) { attend(part, keys, {kTallest, 1}); });
      });
    };
    const auto attend_to_some = [&] {
      for (const Operand mask : plan_.full_masks) {
        out_.copy(mask, {panel.rows, plan_.rows, plan_.panel}, keys, masks_.at(mask),
                  /*turned=*/true);
      }
      if (plan_.full_masks.empty() || provably_at_most(plan_.keys, plan_.block))
        return attend_to_all();
      emit_if(out_, may_have_weight(panel, keys.size()), attend_to_all);
    };
    if (!plan_.attending.causal) return attend_to_some();
    const Dim seen = min(plan_.keys_seen(panel.rows.end), keys.end) - keys.begin;
    keys.end = keys.begin + out_.let("seen", max(seen, 0), plan_.block);
    out_.if_less(0, keys.size(), attend_to_some);
  }

  // For one key of the block, and the first vector of the panel's rows.
  Softmax::MaskLoader masks_at(const Panel& panel, const Dim& key) {
    return [this, key, lane = panel.first_lane](Operand mask) {
      const Rows& from = masks_.at(mask);
      return plan_.is_full(mask) ? out_.load_number(from, key, lane)
                                 : out_.number(out_.load_splat(from.buffer, key));
    };
  }

  // Whether any of the block's keys may count for any row. It finds what lies outside a window, or
  // past a diagonal that is shifted or is filled with a finite number.
  Register may_have_weight(const Panel& panel, const Dim& count) {
    const Number no = out_.number(out_.vector_of(0)), yes = no.like(1);
    const Register any = out_.local(no.reg);
    for_each_vector(panel, [&](const Panel& part) {
      const Number peak = out_.load_number(part.peak, 0, 0);
      const Register own = out_.local(no.reg);
      out_.loop("key", {0, count}, plan_.block, 1, [&](const Dim& key) {
        const Number is_weightless = out_.softmax().is_weightless(peak, masks_at(part, key));
        out_.assign(own, formula::select(is_weightless, out_.number(out_.read(own)), yes).reg);
      });
      const Number found = out_.number(out_.read(own));
      out_.accumulate(loops::ScalarOp::kAdd, any,
                      formula::select(out_.lanes_below(part.rows.size()), found, no).reg);
    });
    const Number total = out_.number(reduce_lanes(out_, loops::ScalarOp::kAdd, out_.read(any)));
    return (total.like(0) < total).reg;
  }

  void attend(const Panel& panel, const Interval& keys, TileShape shape) {
    std::vector<Register> peaks;
    for (int vector = 0; vector < shape.vectors; ++vector)
      peaks.push_back(out_.local(out_.load_number(panel.peak, 0, vector * lanes_).reg));
    out_.loop("key", {0, keys.size()}, plan_.block, shape.rows,
              [&](const Dim& key) { score(panel, keys, key, shape, peaks); });
    const std::vector<Number> decays = weigh(panel, keys.size(), peaks);
    const std::optional<Rows> next_values = next_block(kValue, keys);
    out_.loop("column", {0, plan_.width}, plan_.width, shape.rows, [&](const Dim& column) {
      RegisterTile tile(out_, shape);
      add_products(tile, keys.size(), scores_, [&](int row, const Dim& key) {
        if (row == 0) prefetch(next_values, key, column);
        return out_.load_splat(values_.buffer, values_.at(key, column + row));
      });
      tile.for_each([&](int row, int vector) {
        const Number before = out_.load_number(panel.sums, column + row, vector * lanes_);
        out_.store_number(panel.sums, column + row, vector * lanes_,
                          mul_add(before, decays[vector], out_.number(tile.get(row, vector))));
      });
    });
  }

  // Where the next copy will read, or else the last one did. Each turn of a tile asks for a part of
  // it, which then arrives while the multipliers are busy.
  std::optional<Rows> next_block(Operand operand, const Interval& keys) {
    const std::optional<Rows> all = out_.find_in_place(operand);
    if (!all || provably_at_most(plan_.keys, plan_.block)) return std::nullopt;
    const Dim first = max(min(keys.begin, plan_.keys - 2 * plan_.block) + plan_.block, 0);
    return all->from(out_.let("next", first, plan_.keys), 0);
  }

  void prefetch(const std::optional<Rows>& block, const Dim& key, const Dim& column) {
    if (block) out_.prefetch(block->buffer, block->at(key, column), /*later=*/true);
  }

  void add_products(RegisterTile& tile, const Dim& count, const Rows& right,
                    const std::function<Register(int, const Dim&)>& left) {
    out_.loop("k", count, [&](const Dim& k) {
      tile.add_product([&](int row) { return left(row, k); },
                       [&](int vector) { return out_.load_number(right, k, vector * lanes_).reg; });
    });
  }

  // One tile of scores, from `key` keys into the block. It raises the locals `peaks`.
  void score(const Panel& panel, const Interval& keys, const Dim& key, TileShape shape,
             const std::vector<Register>& peaks) {
    RegisterTile tile(out_, shape);
    const std::optional<Rows> next_keys = next_block(kKey, keys);
    add_products(tile, plan_.features, panel.queries, [&](int row, const Dim& feature) {
      if (row == 0) prefetch(next_keys, key + feature % shape.rows, feature);
      return out_.load_splat(keys_.buffer, keys_.at(key + row, feature));
    });
    const auto score_at = [&](int row, int vector) { return out_.number(tile.get(row, vector)); };
    tile.for_each([&](int row, int vector) {
      const auto masks = masks_at(panel.from(vector * lanes_), key + row);
      tile.set(row, vector, out_.softmax().score_of(score_at(row, vector), masks).reg);
    });
    tile.store_to(scores_.buffer, scores_.at(key, 0), scores_.stride);
    const auto raise_peaks = [&] {
      for (int vector = 0; vector < shape.vectors; ++vector) {
        Number peak = out_.number(out_.read(peaks[vector]));
        for (int row = 0; row < shape.rows; ++row)
          peak = Softmax::raise(peak, score_at(row, vector));
        out_.assign(peaks[vector], peak.reg);
      }
    };
    if (!plan_.attending.causal && plan_.keys % shape.rows == 0) return raise_peaks();
    const Dim seen_by_all = min(keys.size(), plan_.keys_seen(panel.rows.begin + 1) - keys.begin);
    out_.if_at_most(key + shape.rows, seen_by_all, raise_peaks);
    out_.if_less(seen_by_all, key + shape.rows, [&] {
      out_.loop("edge", {key, min(key + shape.rows, keys.size())}, plan_.block, 1,
                [&](const Dim& own) { score_at_edge(panel, keys, own, peaks); });
    });
  }

  // For a key of a tile that the end of the block or the diagonal cuts. It is hidden from any rows
  // that come before it, and raises the others' peaks.
  void score_at_edge(const Panel& panel, const Interval& keys, const Dim& key,
                     const std::vector<Register>& peaks) {
    for (size_t vector = 0; vector < peaks.size(); ++vector) {
      const Dim lane = vector * lanes_;
      Number score = out_.load_number(scores_, key, lane);
      if (plan_.attending.causal) {
        const Dim earlier = (keys.begin + key) * plan_.group - panel.rows.begin - lane;
        score = formula::select(out_.lanes_below(earlier), out_.softmax().never(), score);
        out_.store_number(scores_, key, lane, score);
      }
      const Number peak = out_.number(out_.read(peaks[vector]));
      out_.assign(peaks[vector], Softmax::raise(peak, score).reg);
    }
  }

  // Makes weights of the scores, and gives the decay of each vector.
  std::vector<Number> weigh(const Panel& panel, const Dim& count,
                            const std::vector<Register>& peaks) {
    const int vectors = static_cast<int>(peaks.size());
    RegisterTile totals(out_, {1, vectors});
    const auto peak_of = [&](int vector) { return out_.number(out_.read(peaks[vector])); };
    const auto total_of = [&](int vector) { return out_.number(totals.get(0, vector)); };
    out_.loop("key", {0, count}, plan_.block, 1, [&](const Dim& key) {
      for (int vector = 0; vector < vectors; ++vector) {
        const Number score = out_.load_number(scores_, key, vector * lanes_);
        const Number weight = out_.softmax().weigh(score, peak_of(vector));
        out_.store_number(scores_, key, vector * lanes_, weight);
        totals.set(0, vector, (total_of(vector) + weight).reg);
      }
    });
    std::vector<Number> decays;
    for (int vector = 0; vector < vectors; ++vector) {
      const int lane = vector * lanes_;
      const Number before = out_.load_number(panel.peak, 0, lane);
      const Number decay = decays.emplace_back(out_.softmax().decay(before, peak_of(vector)));
      out_.store_number(panel.peak, 0, lane, peak_of(vector));
      out_.store_number(panel.total, 0, lane,
                        mul_add(out_.load_number(panel.total, 0, lane), decay, total_of(vector)));
    }
    return decays;
  }

  void finish(const Panel& panel) {
    for_each_vector(panel, [&](const Panel& part) {
      out_.store_number(part.total, 0, 0,
                        out_.softmax().factor_for(out_.load_number(part.total, 0, 0)));
      out_.loop("column", {0, plan_.width}, plan_.width, lanes_, [&](const Dim& column) {
        transpose_square(out_, part.sums.from(column, 0), results_.from(0, column));
      });
      out_.finish(out_.part_of(plan_.rows, part.rows.begin, lanes_), results_,
                  {part.total.buffer, part.total.start, 1});
    });
  }

  AttentionEmitter& out_;
  const AttentionPlan& plan_;
  int lanes_;
  Interval cells_;
  Dim count_;  // Of all the panels.
  Dim padded_features_, padded_width_;
  Rows states_, scores_;
  std::map<Operand, Rows> masks_;
  // A block is copied even if it could be read in place: all the task's panels share the cost, and
  // its lines would crowd into a few sets of the caches where heads lie side by side.
  Rows keys_, values_;
  Rows results_;
};

}  // namespace

void attend_in_panels(AttentionEmitter& out, const Interval& panels) { Panels(out, panels).emit(); }

}  // namespace plait::codegen
