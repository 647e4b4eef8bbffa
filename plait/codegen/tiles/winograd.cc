// The template for convolutions with a 3×3 window that steps by one: Winograd's F(2×2, 3×3), which
// finds a *square* of four results with 16 multiplications a channel rather than 36.
//
// The 4×4 elements under a square, and the weights, are each combined into 16 *terms*. Each term is
// a product over the channels, and the results are sums of those. Larger squares would save more,
// but only with this one does a result depend on its own window alone, and every factor is 1 or
// 1/2.
#include <algorithm>
#include <array>
#include <utility>

#include "plait/codegen/loop_facts.h"
#include "plait/codegen/tiles/forms.h"
#include "plait/codegen/tiles/panels.h"
#include "plait/codegen/tiles/product_plan.h"

namespace plait::codegen {
namespace {

using loops::Register;
using loops::ScalarOp;

constexpr int kWindow = 3, kSide = 2, kSpan = kWindow + kSide - 1, kTerms = kSpan * kSpan;

using Line = std::vector<Register>;
using Transform = Line (*)(loops::Emitter&, const Line&);

Register add(loops::Emitter& out, Register a, Register b) {
  return out.apply(ScalarOp::kAdd, {a, b});
}
Register sub(loops::Emitter& out, Register a, Register b) {
  return out.apply(ScalarOp::kSub, {a, b});
}

Line terms_of_elements(loops::Emitter& out, const Line& x) {
  return {sub(out, x[0], x[2]), add(out, x[1], x[2]), sub(out, x[2], x[1]), sub(out, x[1], x[3])};
}

// Halved first, so that no sum of finite weights overflows sooner than it must.
Line terms_of_weights(loops::Emitter& out, const Line& w) {
  const auto half = [&](Register x) {
    return out.apply(ScalarOp::kMul, {x, out.constant(0.5, x)});
  };
  const Register ends = add(out, half(w[0]), half(w[2])), middle = half(w[1]);
  return {w[0], add(out, ends, middle), sub(out, ends, middle), w[2]};
}

Line results_of_terms(loops::Emitter& out, const Line& t) {
  return {add(out, add(out, t[0], t[1]), t[2]), sub(out, sub(out, t[1], t[2]), t[3])};
}

// Applies `transform` along both axes of `size` × `size` elements. The result is row-major.
Line transform_square(loops::Emitter& out, Transform transform, int size,
                      const std::function<Register(int, int)>& element) {
  std::vector<Line> columns(size);
  for (int j = 0; j < size; ++j) {
    for (int i = 0; i < size; ++i) columns[j].push_back(element(i, j));
    columns[j] = transform(out, columns[j]);
  }
  Line all;
  for (size_t i = 0; i < columns.front().size(); ++i) {
    Line row;
    for (const Line& column : columns) row.push_back(column[i]);
    std::ranges::copy(transform(out, row), std::back_inserter(all));
  }
  return all;
}

// The rows' variables for the two axes of the window: its last two.
Index places_of(const Contraction& contraction) {
  return contraction.rows.slice(contraction.rows.rank() - 2, contraction.rows.rank());
}

// The axis of the left operand along which the window's axis `i` runs.
size_t axis_of(const Contraction& contraction, int i) {
  const auto holds = [&](const Dim& dim) { return dim.contains(contraction.depth[i]); };
  return std::ranges::find_if(contraction.left, holds) - contraction.left.begin();
}

class Winograd {
 public:
  Winograd(const Anchored& anchored, const Contraction& contraction, const Processor& processor,
           TiledKernel& result)
      : anchored_(anchored),
        contraction_(contraction),
        out_(result.loops, processor, anchored.anchor().output()->dtype()),
        buffers_(add_input_buffers(result.loops, anchored.region())),
        extents_(extents_of_variables(contraction.rows)),
        squares_(extents_),
        batches_(extents_of_variables(contraction.batch).numel()),
        channels_(extent_of_variable(contraction.depth.back())),
        columns_(extent_of_variable(contraction.column)),
        tile_(choose_tile(out_, columns_)),
        width_(int64_t{tile_.vectors} * out_.lanes()),
        panels_(ceil_div(columns_, width_)) {
    for (size_t axis = squares_.size() - 2; axis < squares_.size(); ++axis)
      squares_[axis] = ceil_div(squares_[axis], kSide);
    weights_ = add_packing(result, pack_weights());
    add_output_buffers(result.loops, anchored.region(), buffers_);
  }

  void emit() {
    // The terms of a task's squares and their products should stay in the second cache. But each
    // task reads all its weights, which takes many squares to repay.
    constexpr int64_t kFewestSquares = 54;
    const int64_t room = out_.processor().cache_bytes / out_.dtype().bytes() / 2;
    const int64_t stride = out_.spread_stride(channels_);
    most_squares_ =
        rounded_up(std::max(room / kTerms / (stride + width_), kFewestSquares), tile_.rows);
    terms_ = {-1, 0, stride};
    term_apart_ = out_.spread_stride(most_squares_ * stride);
    product_apart_ = out_.spread_stride(most_squares_ * width_);
    terms_.buffer = out_.scratch(kTerms * term_apart_);
    products_ = {out_.scratch(kTerms * product_apart_), 0, width_};
    results_ = {out_.scratch(width_ * kSide * kSide), 0, width_};
    out_.kernel().body = out_.collect([&] { emit_task(); });
  }

 private:
  // Which term of the contraction: `row` has a value for each of the rows' variables.
  struct Point {
    Dim batch;
    Index row;
    Dim tap_down = 0, tap_across = 0, channel = 0, column = 0;
  };

  Index at(const Index& index, const Point& point) const {
    const Index variables = contraction_.batch.append(contraction_.rows).append(contraction_.depth);
    const Index values = unflatten_index(point.batch, extents_of_variables(contraction_.batch))
                             .append(point.row.empty() ? contraction_.rows : point.row)
                             .append({point.tap_down, point.tap_across, point.channel});
    return substituted(index, variables.append({contraction_.column}),
                       values.append({point.column}));
  }

  // As [batch, panel, term, channel, width].
  Packing pack_weights() const {
    Packing packing{.inputs = anchored_.fixed_inputs_of(1)};
    const std::vector<int> buffers = add_packing_inputs(packing, anchored_);
    const Dim size = kTerms * channels_ * width_;
    const int packed = add_buffer(
        packing.loops, {loops::Buffer::Role::kOutput, out_.dtype(), batches_ * panels_ * size});
    TileEmitter out(packing.loops, out_.processor(), out_.dtype());
    const auto pack_panel = [&](const Dim& batch, const Dim& panel) {
      const Rows to{packed, (batch * panels_ + panel) * size, width_};
      const Interval columns = out.part_of(columns_, panel * width_, width_);
      out.if_less(columns.size(), width_,
                  [&] { BlockFiller(out, anchored_, buffers).clear(packed, to.start, size); });
      emit_hook(out, anchored_, buffers, [&](Hook& hook) {
        hook.loop({0, channels_}, channels_, [&](const Dim& channel) {
          hook.loop(columns, columns_, [&](const Dim& column) {
            const Line terms =
                transform_square(hook.out(), terms_of_weights, kWindow, [&](int i, int j) {
                  return hook.load(1, at(contraction_.right, {batch, {}, i, j, channel, column}));
                });
            for (int term = 0; term < kTerms; ++term)
              hook.out().store(packed, to.at(term * channels_ + channel, column - columns.begin),
                               terms[term]);
          });
        });
      });
    };
    packing.loops.body = out.collect([&] {
      const TileEmitter::Task task =
          out.start_grid({batches_, {{{.cells = 1}, {.cells = panels_}}}, size});
      out.loop("panel", task.cells[1], panels_, 1,
               [&](const Dim& panel) { pack_panel(task.copy, panel); });
    });
    return packing;
  }

  void emit_task() {
    const Dim count = squares_.numel(), depth = kTerms * channels_;
    const TileEmitter::Task task = out_.start_grid(
        {.copies = batches_,
         .axes = {{{.cells = ceil_div(count, tile_.rows),
                    .most_in_part = most_squares_ / tile_.rows,
                    .overhead =
                        depth * tile_.rows * (kCostOfActivations / 4 + kCostOfCopy) / out_.lanes()},
                   {.cells = panels_, .overhead = depth * tile_.vectors * kCostOfWeights}}},
         .cell_work = depth * tile_.rows * tile_.vectors});
    batch_ = task.copy;
    const Interval squares = {task.cells[0].begin * tile_.rows,
                              out_.let("end", min(task.cells[0].end * tile_.rows, count), count)};
    for_each_square(squares,
                    [&](const Dim& square, const Index& corner) { find_terms(square, corner); });
    out_.loop("panel", task.cells[1], panels_, 1, [&](const Dim& panel) {
      out_.loop("term", kTerms, [&](const Dim& term) { multiply(squares, panel, term); });
      const Interval columns = out_.part_of(columns_, panel * width_, width_);
      for_each_square(squares, [&](const Dim& square, const Index& corner) {
        store_results(square, corner, columns);
      });
    });
  }

  // `visit` is given a square's position within the task, and the row of its first result.
  void for_each_square(const Interval& squares,
                       const std::function<void(const Dim&, const Index&)>& visit) {
    out_.loop("square", squares, squares_.numel(), 1, [&](const Dim& square) {
      Index corner = unflatten_index(square, squares_);
      for (size_t axis = 0; axis < corner.size(); ++axis) {
        const int side = axis + 2 < corner.size() ? 1 : kSide;
        corner[axis] = out_.let("corner", corner[axis] * side, extents_[axis] - 1);
      }
      visit(square - squares.begin, corner);
    });
  }

  // A load from padding goes to the nearest element instead, so the loop has no branch.
  void find_terms(const Dim& square, const Index& corner) {
    const Shape& shape = anchored_.anchor().inputs[0]->shape();
    const std::array axes = {axis_of(contraction_, 0), axis_of(contraction_, 1)};
    std::array<std::array<Dim, kSpan>, 2> nearest;
    std::array<std::array<Register, kSpan>, 2> within;
    for (int i = 0; i < kSpan; ++i) {
      const Index source = at(contraction_.left, {batch_, corner, i, i});
      for (size_t side = 0; side < 2; ++side) {
        const Dim &wanted = source[axes[side]], &extent = shape[axes[side]];
        nearest[side][i] = out_.let("near", max(min(wanted, extent - 1), 0), max(extent - 1, 0));
        within[side][i] = out_.within(wanted, extent);
      }
    }
    emit_hook(out_, anchored_, buffers_, [&](Hook& hook) {
      NestEmitter& code = hook.out();
      hook.loop({0, channels_}, channels_, [&](const Dim& channel) {
        const Index source =
            at(contraction_.left, {.batch = batch_, .row = corner, .channel = channel});
        const Line terms = transform_square(code, terms_of_elements, kSpan, [&](int i, int j) {
          Index index = source;
          index[axes[0]] = nearest[0][i];
          index[axes[1]] = nearest[1][j];
          return code.select(code.apply(ScalarOp::kAnd, {within[0][i], within[1][j]}),
                             hook.load(0, index), code.constant(0, out_.dtype()));
        });
        for (int term = 0; term < kTerms; ++term)
          code.store(terms_.buffer, terms_.at(square, channel) + term * term_apart_, terms[term]);
      });
    });
  }

  void multiply(const Interval& squares, const Dim& panel, const Dim& term) {
    const Dim size = channels_ * width_;
    const Rows right{weights_, ((batch_ * panels_ + panel) * kTerms + term) * size, width_};
    const int64_t line = std::min<int64_t>(kLineBytes / out_.dtype().bytes(), width_);
    const auto emit_tile = [&](const Interval& cell, const Dim& first, int height) {
      // The first tiles share the next term's weights between them, and ask for those.
      const Dim share =
          min((cell.begin - squares.begin) / tile_.rows, ceil_div(Dim(width_), line) - 1);
      const Dim ahead = out_.let("ahead", right.start + size + share * channels_ * line, kMaxBytes);
      const Dim square = first - squares.begin;
      RegisterTile tile(out_, {height, tile_.vectors});
      out_.loop("k", channels_, [&](const Dim& k) {
        out_.prefetch(weights_, ahead + k * line, /*later=*/true);
        tile.add_product(
            [&](int row) {
              return out_.load_splat(terms_.buffer,
                                     terms_.at(square + row, k) + term * term_apart_);
            },
            [&](int vector) {
              return out_.load_vector(weights_, right.at(k, vector * out_.lanes()));
            });
      });
      tile.store_to(products_.buffer, products_.at(square, 0) + term * product_apart_, width_);
    };
    cover_rows(out_, squares, squares_.numel(), tile_.rows, emit_tile);
  }

  void store_results(const Dim& square, const Index& corner, const Interval& columns) {
    out_.loop("column", {0, width_}, width_, out_.lanes(), [&](const Dim& column) {
      const Line results = transform_square(out_, results_of_terms, kSpan, [&](int i, int j) {
        return out_.load_vector(products_.buffer,
                                products_.at(square, column) + (i * kSpan + j) * product_apart_);
      });
      for (int i = 0; i < kSide * kSide; ++i)
        out_.store_vector(results_.buffer, results_.at(i, column), results[i]);
    });
    const size_t down = corner.size() - 2, across = down + 1;
    const Interval lines = out_.part_of(extents_[down], corner[down], kSide);
    const Interval places = out_.part_of(extents_[across], corner[across], kSide);
    emit_hook(out_, anchored_, buffers_, [&](Hook& hook) {
      hook.loop(lines, extents_[down], [&](const Dim& line) {
        hook.loop(places, extents_[across], [&](const Dim& place) {
          hook.loop(columns, columns_, [&](const Dim& column) {
            Point point{.batch = batch_, .row = corner, .column = column};
            point.row[down] = line;
            point.row[across] = place;
            store_sum(
                hook, contraction_, [&](const Index& index) { return at(index, point); },
                results_.buffer,
                results_.at((line - lines.begin) * kSide + place - places.begin,
                            column - columns.begin));
          });
        });
      });
    });
  }

  const Anchored& anchored_;
  const Contraction& contraction_;
  TileEmitter out_;
  std::vector<int> buffers_;
  Shape extents_, squares_;  // Along each of the rows' variables.
  Dim batches_, channels_, columns_;
  TileShape tile_;
  int64_t width_;
  Dim panels_;
  int weights_ = -1;
  // Scratch. The first two have a row for each square, and then the same for the next term.
  Rows terms_{}, products_{}, results_{};
  int64_t most_squares_ = 0, term_apart_ = 0, product_apart_ = 0;
  Dim batch_;  // The task's.
};

}  // namespace

bool suits_winograd(const Anchored& anchored, const Contraction& contraction) {
  // With fewer channels, finding the terms takes longer than the multiplications that they save.
  constexpr int64_t kFewestChannels = 32, kMostChannels = 1024;
  // The weights grow by 16/9, which a small image does not repay.
  constexpr int64_t kFewestPlaces = 100;
  const DType dtype = anchored.anchor().output()->dtype();
  if (extents_of_variables(contraction.taps()) != Shape{kWindow, kWindow} ||
      dtype != dtype.arithmetic() || anchored.fixed_inputs_of(1).empty())
    return false;
  const Index places = places_of(contraction);
  for (int i = 0; i < 2; ++i) {
    const size_t axis = axis_of(contraction, i);
    const Dim& source = contraction.left[axis];
    // An empty image, which padding alone makes large enough, has no nearest element.
    if (places[i].is_static() || !(source - places[i] - contraction.depth[i]).is_static() ||
        !provably_at_most(extent_of_variable(places[i]),
                          anchored.anchor().inputs[0]->shape()[axis]))
      return false;
  }
  const Dim channels = extent_of_variable(contraction.depth.back());
  return channels >= kFewestChannels && channels <= kMostChannels &&
         extent_of_variable(contraction.column) >= kFewestChannels &&
         !provably_at_most(extents_of_variables(places).numel() + 1, kFewestPlaces);
}

void tile_winograd(const Anchored& anchored, const Contraction& contraction,
                   const Processor& processor, TiledKernel& result) {
  Winograd(anchored, contraction, processor, result).emit();
}

}  // namespace plait::codegen
