// The softmax of one workgroup's rows, from block to block.
#include <algorithm>
#include <map>
#include <utility>

#include "plait/codegen/gpu/attention.h"
#include "plait/codegen/tiles/contraction.h"

namespace plait::codegen::gpu {

using formula::Number;
using loops::Register;
using loops::ScalarOp;
using enum AttentionAxes::Operand;

AttentionTask::AttentionTask(TemplateEmitter& out, const Attention& attention,
                             const AttentionTile& tile, std::optional<Parts> parts)
    : sums(out, tile.rows.each, tile.columns.each),
      out_(out),
      attention_(attention),
      axes_(attention.axes),
      tile_(tile),
      parts_(std::move(parts)),
      softmax_(out, axes_, 1) {
  const Dim row_tiles = ceil_div(axes_.rows, tile.rows.side());
  const Index group = out.start_groups({axes_.batches, parts_ ? parts_->count : Dim(1), row_tiles,
                                        ceil_div(axes_.width, tile.columns.side())});
  batch_ = group[0];
  part_ = group[1];
  // The last rows see the most keys, so they should start first.
  row_tile = axes_.attending.causal ? out.let(row_tiles - 1 - group[2], row_tiles) : group[2];
  column_tile = group[3];
  const Index own = out.unflatten(out.thread(), {tile.rows.threads, tile.keys.threads});
  down = own[0];
  across = own[1];
  seen = axes_.keys_seen(min((row_tile + 1) * tile.rows.side(), axes_.rows));
  if (axes_.attending.causal) seen = out.let(seen, axes_.keys + 1);
  const Dim all = ceil_div(axes_.keys, tile.keys.side());
  blocks = {0, ceil_div(seen, tile.keys.side())};
  if (parts_) {
    const Dim each = out.let(ceil_div(blocks.end, parts_->count), all + 1);
    blocks = {out.let(min(part_ * each, blocks.end), all + 1),
              out.let(min((part_ + 1) * each, blocks.end), all + 1)};
  }

  softmax_.start();
  for (int i = 0; i < tile.rows.each; ++i) {
    rows_.push_back(out.let(min(row_at(i), axes_.rows - 1), axes_.rows));
    peaks_.push_back(out.local(softmax_.first_peak().reg));
    totals_.push_back(out.local(softmax_.first_total().reg));
  }
}

Lines AttentionTask::lines_of(Operand operand) const {
  const Dim lines = axes_.lines_of(operand), columns = axes_.columns_of(operand);
  const Dim line = Dim::index("line", lines), column = Dim::index("column", columns);
  const Index index = axes_.index_of(operand, batch_, line, column);
  const bool is_turned = lies_along(attention_.anchored, operand, index, line) &&
                         !lies_along(attention_.anchored, operand, index, column);
  const bool sums_lines = operand == kValue;
  return {.lines = {sums_lines ? columns : lines},
          .terms = {sums_lines ? lines : columns},
          .along_terms = is_turned == sums_lines,
          .longest_run = longest_run_of(axes_.anchor.inputs[operand]->dtype()),
          .element = [this, operand, sums_lines](Hook& hook, const Index& own, const Index& term) {
            const Index at = sums_lines ? term.append(own) : own.append(term);
            return softmax_.element_of(hook, operand,
                                       axes_.index_of(operand, batch_, at[0], at[1]));
          }};
}

int64_t AttentionTask::bytes_for(const AttentionTile& tile, DType dtype) {
  if (tile.keys.threads == 1) return 0;
  if (tile.rows.threads == 1) return int64_t{tile.threads()} * sizeof(double);
  return int64_t{tile.rows.side()} * tile.keys.threads * dtype.bytes();
}

Registers AttentionTask::combine(ScalarOp op, Registers by_row) {
  const int threads = tile_.keys.threads;
  if (threads == 1) return by_row;
  if (tile_.rows.threads == 1) {
    for (Register& value : by_row) value = out_.reduce_group(op, value);
    return by_row;
  }
  if (shared_ < 0) shared_ = out_.group_array(out_.dtype(), int64_t{tile_.rows.side()} * threads);
  const auto start = [&](int row) { return (row * tile_.rows.threads + down) * threads; };
  for (int row = 0; row < sums.rows(); ++row) out_.store(shared_, start(row) + across, by_row[row]);
  out_.barrier();
  for (int row = 0; row < sums.rows(); ++row) {
    Number all{&out_, out_.load(shared_, start(row))};
    for (int i = 1; i < threads; ++i) {
      const Number next{&out_, out_.load(shared_, start(row) + i)};
      all = op == ScalarOp::kMax ? Softmax::raise(all, next) : all + next;
    }
    by_row[row] = all.reg;
  }
  return by_row;
}

// By row, and then by key.
std::vector<Registers> AttentionTask::load_mask(Operand mask, const Spread& spread,
                                                const Dim& block) {
  Index keys;
  for (int run = 0; run < spread.runs(); ++run)
    keys =
        keys.append(out_.nearest_run(spread.run_at(block, across, run), spread.run(), axes_.keys));
  std::vector<Registers> elements;
  out_.hook([&](Hook& hook) {
    for (const Dim& row : rows_) {
      Registers& own = elements.emplace_back();
      for (const Dim& key : keys)
        own.push_back(softmax_.element_of(hook, mask, axes_.index_of(mask, batch_, row, key)));
    }
  });
  return elements;
}

void AttentionTask::weigh(ThreadTile& scores, const Dim& block) {
  const Spread spread{tile_.keys.threads, scores.columns()};
  std::map<Operand, std::vector<Registers>> masks;
  for (const Operand mask : axes_.masks) masks[mask] = load_mask(mask, spread, block);
  const auto number = [&](Register value) { return Number{&out_, value}; };

  Registers peaks;
  for (int row = 0; row < scores.rows(); ++row) {
    const Dim end = axes_.keys_seen(rows_[row] + 1);
    Number peak = number(out_.read(peaks_[row]));
    for (int i = 0; i < scores.columns(); ++i) {
      Number score = softmax_.score_of(number(scores.get(row, i)),
                                       [&](Operand mask) { return number(masks[mask][row][i]); });
      if (const Dim key = spread.at(block, across, i); !provably_at_most(key + 1, end))
        score = formula::select(number(out_.within(key, end)), score, softmax_.never());
      scores.set(row, i, score.reg);
      peak = Softmax::raise(peak, score);
    }
    peaks.push_back(peak.reg);
  }
  peaks = combine(ScalarOp::kMax, std::move(peaks));

  for (int row = 0; row < scores.rows(); ++row) {
    const Number peak = number(peaks[row]);
    const Number decay = softmax_.decay(number(out_.read(peaks_[row])), peak);
    Number added = number(out_.zero());
    for (int i = 0; i < scores.columns(); ++i) {
      const Number weight = softmax_.weigh(number(scores.get(row, i)), peak);
      scores.set(row, i, weight.reg);
      added = i == 0 ? weight : added + weight;
    }
    out_.assign(peaks_[row], peak.reg);
    out_.assign(totals_[row], mul_add(number(out_.read(totals_[row])), decay, added).reg);
    sums.scale_row(row, decay.reg);
  }
}

void AttentionTask::finish() {
  constexpr int kDrained = 8;
  Registers totals;
  for (const Register total : totals_) totals.push_back(out_.read(total));
  totals = combine(ScalarOp::kAdd, std::move(totals));
  const Dim first_row = (part_ * axes_.batches + batch_) * axes_.rows;
  for (int i = 0; i < sums.rows(); ++i) {
    if (!parts_) {
      sums.scale_row(i, softmax_.factor_for({&out_, totals[i]}).reg);
      continue;
    }
    out_.if_below(column_tile + across, 1, [&] {
      out_.if_below(row_at(i), axes_.rows, [&] {
        out_.store(parts_->peaks, (first_row + rows_[i]) * 2, out_.read(peaks_[i]));
        out_.store(parts_->peaks, (first_row + rows_[i]) * 2 + 1, totals[i]);
      });
    });
  }
  const int length = tile_.columns.run();
  sums.drain(length, kDrained, [&](const Dim& own, const Dim& run, std::span<const Register> some) {
    out_.if_below(row_at(own), axes_.rows, [&] {
      const Dim row = out_.let(row_at(own), axes_.rows);
      out_.hook_run(
          tile_.columns.run_at(column_tile, across, run), length, axes_.width,
          [&](Hook& hook, const Dim& column, int i) {
            if (parts_)
              hook.out().store(parts_->sums, (first_row + row) * axes_.width + column, some[i]);
            else
              hook.store(axes_.index_of(kResult, batch_, row, column), [&] { return some[i]; });
          });
    });
  });
}

}  // namespace plait::codegen::gpu
