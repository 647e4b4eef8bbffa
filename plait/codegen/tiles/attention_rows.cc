// Attention for a few rows, as in decoding against a long cache. Each key and value is used so few
// times that they are read in place where they can be, a line after another.
#include <algorithm>
#include <bit>
#include <functional>
#include <map>
#include <optional>
#include <vector>

#include "plait/codegen/lane_values.h"
#include "plait/codegen/tiles/attention_forms.h"

namespace plait::codegen {
namespace {

using formula::Number;
using loops::Register;
using loops::ScalarOp;
using Operand = AttentionPlan::Operand;
using enum AttentionPlan::Operand;

// So many rows share each load of a key or a value.
constexpr int kTallest = 4;

class FewRows {
 public:
  explicit FewRows(AttentionEmitter& out)
      : out_(out),
        plan_(out.plan()),
        lanes_(out.lanes()),
        height_(static_cast<int>(std::bit_floor(std::min<uint64_t>(kTallest, plan_.few_rows)))),
        queries_(out.lines_for(kQuery, plan_.few_rows)),
        sums_(out.lines_for(kResult, plan_.few_rows)),
        peaks_(table(plan_.few_rows, lanes_)),
        totals_(table(plan_.few_rows, lanes_)),
        decays_(table(height_, lanes_)),
        products_(table(height_, lanes_ * lanes_)),
        scores_(table(height_, plan_.block)) {
    for (const Operand mask : plan_.masks) {
      masks_[mask] = plan_.is_full(mask) ? table(rounded_up(plan_.few_rows, lanes_), plan_.block)
                                         : Rows{out.scratch(plan_.block), 0, 0};
    }
  }

  void emit() {
    const Stretch rows{{0, plan_.rows}, plan_.rows, plan_.few_rows};
    out_.copy(kQuery, rows, {0, plan_.features}, queries_);
    out_.loop("row", plan_.rows, [&](const Dim& row) {
      out_.store_number(peaks_, row, 0, out_.softmax().first_peak());
      out_.store_number(totals_, row, 0, out_.softmax().first_total());
      out_.loop("zero", {0, plan_.width}, plan_.width, lanes_, [&](const Dim& column) {
        out_.store_vector(sums_.buffer, sums_.at(row, column), out_.vector_of(0));
      });
    });
    const Dim seen = plan_.keys_seen(plan_.rows);
    out_.loop("block", {0, seen}, plan_.keys, plan_.block, [&](const Dim& first) {
      const Interval block = out_.part_of(seen, first, plan_.block);
      const Rows keys = fetch(kKey, block), values = fetch(kValue, block);
      for (const auto& [mask, to] : masks_)
        out_.copy(mask, plan_.is_full(mask) ? rows : Stretch{{0, 1}, 1, 1}, block, to);
      out_.loop("row", rows.part, plan_.rows, height_, [&](const Dim& top) {
        const Interval cell = out_.part_of(plan_.rows, top, height_);
        score(cell, block.size(), keys, values);
        out_.loop("own", cell.size(), [&](const Dim& own) { weigh(top, own, block); });
        for_each_tile(cell, [&](const Dim& own, int height) {
          add_values(top, own, height, block.size(), values, keys.from(plan_.block, 0));
        });
      });
    });
    out_.loop("row", plan_.rows, [&](const Dim& row) {
      out_.store_number(
          totals_, row, 0,
          out_.softmax().factor_for(across(ScalarOp::kAdd, out_.load_number(totals_, row, 0))));
    });
    out_.finish(rows.part, sums_, totals_);
  }

 private:
  Rows table(const Dim& rows, const Dim& columns) {
    return {out_.scratch(rows * columns), 0, columns};
  }

  Number across(ScalarOp op, Number value) {
    return out_.number(splat(out_, reduce_lanes(out_, op, value.reg), lanes_));
  }

  Rows fetch(Operand operand, const Interval& block) {
    if (const std::optional<Rows> all = out_.find_in_place(operand))
      return all->from(block.begin, 0);
    const Rows to = out_.lines_for(operand, min(plan_.keys, plan_.block));
    out_.copy(operand, {block, plan_.keys, plan_.block}, {0, plan_.columns_of(operand)}, to);
    return to;
  }

  // With zeros in the lanes that `mask` leaves out, if it is defined.
  Register load(const Rows& from, const Dim& line, const Dim& column, Register mask) {
    const Register value =
        out_.cast(load_lanes(out_, from.buffer, from.at(line, column), lanes_, mask), out_.dtype());
    return mask.defined() ? out_.select(mask, value, out_.vector_of(0)) : value;
  }

  // Covers [0, extent) in runs of `most` vectors, and then in single ones. The last may have a
  // mask.
  using Run = std::function<void(const Dim& column, int vectors, Register mask)>;
  void cover_columns(const Dim& extent, int most, const Run& run) {
    if (extent.is_static()) most = static_cast<int>(std::clamp<int64_t>(extent / lanes_, 1, most));
    const Dim whole = extent - extent % (most * lanes_);
    out_.loop("column", {0, whole}, extent, most * lanes_,
              [&](const Dim& column) { run(column, most, {}); });
    out_.loop("column", {whole, extent}, extent, lanes_, [&](const Dim& column) {
      run(column, 1, extent % lanes_ == 0 ? Register() : out_.lanes_below(extent - column).reg);
    });
  }

  // `own` is the distance of a tile's first row from the cell's.
  void for_each_tile(const Interval& cell,
                     const std::function<void(const Dim& own, int height)>& tile) {
    const Dim count = cell.size();
    if (count.is_static()) return tile(0, static_cast<int>(count.value()));
    out_.if_equal(count, height_, [&] { tile(0, height_); });
    // Else a tile for each bit that the count may have.
    for (int bit = height_ / 2; plan_.rows % std::max(2 * bit, 1) != 0; bit /= 2)
      out_.if_less(0, count / bit % 2, [&] { tile(count / (2 * bit) * (2 * bit), bit); });
  }

  // Loads a key or a value, and asks for the same place in the lines that are read next. A lone row
  // takes its loads so fast that the processor's own guesses do as well.
  Register load_ahead(const Rows& from, const Rows& next, const Dim& key, const Dim& column,
                      Register mask, int height) {
    if (height > 1 && out_.kernel().buffers[next.buffer].role == loops::Buffer::Role::kInput)
      out_.prefetch(next.buffer, next.at(key, column), /*later=*/true);
    return load(from, key, column, mask);
  }

  // Each row and key gives a vector of products. A square of those is added up at once.
  void score(const Interval& cell, const Dim& count, const Rows& keys, const Rows& next) {
    out_.loop("square", {0, count}, plan_.block, lanes_, [&](const Dim& first) {
      const Interval square = out_.part_of(count, first, lanes_);
      for_each_tile(cell, [&](const Dim& own, int height) {
        out_.loop("key", square, plan_.block, 1, [&](const Dim& key) {
          multiply(cell.begin + own, height, key, keys, next)
              .store_to(products_.buffer, products_.at(own, (key - first) * lanes_),
                        products_.stride);
        });
      });
      out_.loop("own", cell.size(),
                [&](const Dim& own) { out_.store_number(scores_, own, first, add_up(own)); });
    });
  }

  RegisterTile multiply(const Dim& first, int height, const Dim& key, const Rows& keys,
                        const Rows& next) {
    constexpr int kUnrolled = 4;
    RegisterTile tile(out_, {height, 1});
    cover_columns(plan_.features, kUnrolled, [&](const Dim& column, int vectors, Register mask) {
      for (int vector = 0; vector < vectors; ++vector) {
        const Dim at = column + vector * lanes_;
        tile.add_product(
            [&](int row) { return load(queries_, first + row, at, mask); },
            [&](int /*vector*/) { return load_ahead(keys, next, key, at, mask, height); });
      }
    });
    return tile;
  }

  // Lane i of the result is the sum of the row's vector i. This is `transpose_square`, but for
  // adding the two halves that each round makes.
  Number add_up(const Dim& row) {
    std::vector<Register> parts(lanes_);
    for (int i = 0; i < lanes_; ++i) parts[i] = out_.load_number(products_, row, i * lanes_).reg;
    const auto half_of = [&](Register whole, int which) {
      return out_.emit({.opcode = loops::Opcode::kEveryNth,
                        .result = out_.new_register(out_.dtype(), lanes_ / 2),
                        .operands = {whole},
                        .begin = which * lanes_ / 2});
    };
    for (int left = lanes_ / 2; left > 0; left /= 2) {
      for (int i = 0; i < left; ++i) {
        const auto zipped = [&](int which) {
          return interleave(out_, {half_of(parts[i], which), half_of(parts[left + i], which)});
        };
        parts[i] = out_.apply(ScalarOp::kAdd, {zipped(0), zipped(1)});
      }
    }
    return out_.number(parts.front());
  }

  // Makes weights of one row's scores. Its total stays spread over the lanes until the end.
  void weigh(const Dim& top, const Dim& own, const Interval& block) {
    const Dim row = top + own;
    const auto for_each_vector = [&](const TileEmitter::Turn& turn) {
      out_.loop("key", {0, block.size()}, plan_.block, lanes_, turn);
    };
    const Number before = out_.load_number(peaks_, row, 0);
    const Register peaks = out_.local(before.reg);
    for_each_vector([&](const Dim& key) {
      Number score = out_.softmax().score_of(
          out_.load_number(scores_, own, key),
          [&](Operand mask) { return out_.load_number(masks_.at(mask), row, key); });
      const Dim seen = plan_.keys_seen(row + 1) - block.begin - key;
      score = formula::select(out_.lanes_below(seen), score, out_.softmax().never());
      out_.store_number(scores_, own, key, score);
      out_.assign(peaks, Softmax::raise(out_.number(out_.read(peaks)), score).reg);
    });
    const Number peak = across(ScalarOp::kMax, out_.number(out_.read(peaks)));
    const Register total = out_.local(out_.vector_of(0));
    for_each_vector([&](const Dim& key) {
      const Number weight = out_.softmax().weigh(out_.load_number(scores_, own, key), peak);
      out_.store_number(scores_, own, key, weight);
      out_.accumulate(ScalarOp::kAdd, total, weight.reg);
    });
    const Number decay = out_.softmax().decay(before, peak);
    out_.store_number(peaks_, row, 0, peak);
    out_.store_number(decays_, own, 0, decay);
    out_.store_number(
        totals_, row, 0,
        mul_add(out_.load_number(totals_, row, 0), decay, out_.number(out_.read(total))));
  }

  void add_values(const Dim& top, const Dim& own, int height, const Dim& count, const Rows& values,
                  const Rows& next) {
    // A width that is named may be too small for longer runs.
    const int longest = plan_.width.is_static() ? 8 : 4;
    const unsigned fitting = out_.processor().vector_registers / 2 / height;
    const int most = std::min(static_cast<int>(std::bit_floor(fitting)), longest);
    cover_columns(plan_.width, most, [&](const Dim& column, int vectors, Register mask) {
      RegisterTile tile(out_, {height, vectors});
      out_.loop("key", {0, count}, plan_.block, 1, [&](const Dim& key) {
        tile.add_product(
            [&](int row) { return out_.load_splat(scores_.buffer, scores_.at(own + row, key)); },
            [&](int vector) {
              return load_ahead(values, next, key, column + vector * lanes_, mask, height);
            });
      });
      const Rows sums = sums_.from(top + own, column);
      tile.for_each([&](int row, int vector) {
        out_.store_number(
            sums, row, vector * lanes_,
            mul_add(out_.load_number(sums, row, vector * lanes_),
                    out_.load_number(decays_, own + row, 0), out_.number(tile.get(row, vector))));
      });
    });
  }

  AttentionEmitter& out_;
  const AttentionPlan& plan_;
  int lanes_, height_;
  Rows queries_, sums_, peaks_, totals_;
  std::map<Operand, Rows> masks_;
  // These three are for the rows in hand.
  Rows decays_, products_, scores_;
};

}  // namespace

void attend_by_rows(AttentionEmitter& out) { FewRows(out).emit(); }

}  // namespace plait::codegen
